"""These tests run the installed wheel and its `imjudge` command, with SmolVLM-256M."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import imjudge

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

ROOT = Path(__file__).parents[2]
JUDGE = "HuggingFaceTB/SmolVLM-256M-Instruct"
OPTIONS = ["--judge", JUDGE, "--max-pixels", "262144"]
COMMAND = str(Path(sys.executable).with_name("imjudge"))


def run(*words, status=0):
    finished = subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, timeout=600)
    assert finished.returncode == status, finished.stderr
    return finished.stdout


def records(folder):
    return [json.loads(line) for line in Path(folder, "scores.jsonl").read_text().splitlines()]


def by_key(found):
    return {(record["generator"], record["id"]): record["scores"] for record in found}


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The command line's records of the example pictures."""
    out = tmp_path_factory.mktemp("reference") / "run"
    run("score", ROOT / "examples/shapes", "--metric", "vqascore", "--out", out, *OPTIONS)
    return records(out)


@pytest.fixture(scope="session")
def items(reference):
    return [{name: record[name] for name in ("id", "generator", "image", "prompt")} for record in reference]


@pytest.fixture(scope="session")
def judge():
    return imjudge.Judge(JUDGE, max_pixels=262144)
