"""What the feature benchmarks and the soak test share: inputs, timed commands, and a server."""

import base64
import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pictures import draw_picture

Json = dict[str, Any]
THINGS = ["two red kites", "a fox", "a glass violin", "three green boats", "an old tram", "a child", "a tall cactus"]
PLACES = ["in the snow", "on a beach", "under a bridge", "at night", "beside a castle"]


def write_lines(path: Path, objects: Iterable[Json]) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(line) + "\n" for line in objects)
    return path


def show(what: str, ours: float, other: float | None = None, kind: str = "floor", note: str = "") -> None:
    """A line of the table. Against a floor the ratio is the share reached, and against a peer the times faster."""
    ratio = "" if other is None else f"{other / ours:.0%}" if other < 1.5 * ours else f"{other / ours:.0f}×"
    print(
        f"| {what} | {ours:.3g} | {'' if other is None else f'{other:.3g} ({kind})'} | {ratio} | {note} |", flush=True
    )


@dataclass
class Finished:
    seconds: float
    peak_megabytes: float
    messages: str

    def judging(self) -> tuple[float, int]:
        """The seconds without loading, and the tokens that were computed."""
        found = re.search(r"items? in ([\d.]+) s; (\d+) of (\d+) tokens", self.messages)
        assert found, self.messages
        return float(found[1]), int(found[3]) - int(found[2])


@dataclass
class Harness:
    binaries: Path
    folder: Path
    made: int = 0

    def new(self, suffix: str = "") -> Path:
        self.made += 1
        return self.folder / f"{self.made}{suffix}"

    def picture(self, size: tuple[int, int] = (512, 512)) -> str:
        path = self.new(".jpg")
        draw_picture(*size, np.random.default_rng(1000 + self.made)).save(path, quality=90)
        return str(path)

    def items(self, count: int, size: tuple[int, int] = (512, 512), **fields: Any) -> list[Json]:
        """Four generators' new pictures for each prompt."""

        def item(index: int) -> Json:
            prompt = f"{THINGS[index // 4 % 7]} {PLACES[index // 4 % 5]}"
            return {
                "id": index // 4,
                "generator": f"g{index % 4}",
                "image": self.picture(size),
                "prompt": prompt,
                **fields,
            }

        return [item(index) for index in range(count)]

    def run(self, *words: object, program: str = "imjudge") -> Finished:
        with tempfile.TemporaryFile("w+") as messages:
            start = time.perf_counter()
            # A child of this process would inherit its peak of memory.
            command = [str(word) for word in ("time", "--quiet", "--format=%M", self.binaries / program, *words)]
            status = subprocess.call(command, stdout=subprocess.DEVNULL, stderr=messages)
            seconds = time.perf_counter() - start
            messages.seek(0)
            *lines, kilobytes = messages
        finished = Finished(seconds, int(kilobytes) / 1024, "".join(lines))
        if status not in (0, 3):
            sys.exit(f"{words} failed:\n{finished.messages}")
        return finished

    def score(self, items: list[Json], *options: object) -> Finished:
        return self.run("score", write_lines(self.new(".jsonl"), items), "--out", self.new(), *options)

    @contextmanager
    def server(self, *options: object) -> Iterator[tuple[str, int]]:
        """Its address and process id."""
        command = [str(word) for word in (self.binaries / "imjudge", "serve", "--port", 0, *options)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
            assert child.stderr
            try:
                yield next(line.split()[-1] for line in child.stderr if line.startswith("listening")), child.pid
            finally:
                child.terminate()


def data_url(path: str) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(Path(path).read_bytes()).decode()


def post(url: str, body: bytes) -> Any:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body) as response:
        return json.load(response)
