"""Keyword arguments as the command line's options, which the native part checks."""

from collections.abc import Mapping


def words(options: Mapping[str, object]) -> list[str]:
    """True is a bare flag, a list repeats its option, and a mapping gives NAME=VALUE for each entry."""
    found = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            found.append(flag)
        elif isinstance(value, Mapping):
            found += [f"{flag}={key}={own}" for key, own in value.items()]
        elif isinstance(value, list | tuple):
            found += [f"{flag}={own}" for own in value]
        elif value is not None and value is not False:
            found.append(f"{flag}={value}")
    return found
