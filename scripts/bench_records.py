"""The parts of the feature benchmark that need no judge."""

import csv
import json
import os
import shutil
import time
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import sync_playwright
from scipy import stats

from harness import Harness, show, write_lines

SCIPY_RESAMPLES = 5


def scipy_agreement(runs: list[Path], human: Path, scores: list[str]) -> float:
    """Seconds for the three correlations within generators, with 1,000 resamples of ids: a few are timed and scaled."""
    ratings = defaultdict(list)
    for row in csv.DictReader(human.open()):
        ratings[row["task"], row["generator"], row["id"]].append([float(row[name]) for name in scores[:2]])
    ids = {key: index for index, key in enumerate(dict.fromkeys((task, name) for task, _, name in ratings))}
    groups: dict[Any, list[list[float]]] = defaultdict(list)
    for run in runs:
        for record in map(json.loads, (run / "scores.jsonl").open()):
            own = np.array(ratings[record["task"], record["generator"], record["id"]])
            for name, rated in zip(scores, [*own.T, np.sqrt(own.prod(1))], strict=False) if "scores" in record else []:
                cluster = ids[record["task"], record["id"]]
                groups[run, record["task"], record["generator"], name].append(
                    [record["scores"][name], rated.mean(), cluster]
                )
    arrays, random = [np.array(group) for group in groups.values() if len(group) >= 10], np.random.default_rng(0)
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for _ in range(SCIPY_RESAMPLES):
            counts = np.bincount(random.integers(0, len(ids), len(ids)), minlength=len(ids))
            for group in arrays:
                x, y, _clusters = np.repeat(group, counts[group[:, 2].astype(int)], 0).T
                for correlate in (stats.spearmanr, stats.pearsonr, stats.kendalltau) if len(x) > 1 else ():
                    correlate(x, y)
    return (time.perf_counter() - start) * 1000 / SCIPY_RESAMPLES


def imagenhub(harness: Harness) -> None:
    if "IMJUDGE_TEST_DATA" not in os.environ:
        return
    data, runs = Path(os.environ["IMJUDGE_TEST_DATA"], "imagenhub"), []
    for file in sorted(data.glob("judges/*.jsonl")):
        runs.append(harness.new())
        harness.run("import", file, "--out", runs[-1])
    ours = harness.run("agree", *runs, "--human", data / "human.csv").seconds
    show(
        "`agree`, ImagenHub's ten judges",
        ours,
        scipy_agreement(runs, data / "human.csv", ["sc", "pq", "overall"]),
        "scipy",
    )


def records(harness: Harness) -> None:
    count, random = 100_000, np.random.default_rng(0)
    truth, pictures = random.normal(size=count), [harness.picture() for _ in range(10_000)]
    keys = [{"task": "t2i", "generator": f"g{index % 10}", "id": str(index // 10)} for index in range(count)]
    runs, human, report = [harness.new(), harness.new()], harness.new(".csv"), harness.new(".html")
    for run in runs:
        scores = (truth + random.normal(size=count)).tolist()
        rows = (
            {**key, "prompt": f"prompt {key['id']}", "image": pictures[index % 9973], "s": scores[index]}
            for index, key in enumerate(keys)
        )
        imported = harness.run("import", write_lines(harness.new(".jsonl"), rows), "--out", run)
    with human.open("w") as file:
        writer = csv.writer(file)
        writer.writerow([*keys[0], "rater", "s"])
        for rater in range(3):
            ratings = np.clip(np.round(3 + truth + random.normal(size=count)), 1, 5)
            writer.writerows([*key.values(), rater, rating] for key, rating in zip(keys, ratings, strict=True))

    start = time.perf_counter()
    assert len([json.loads(line) for line in (runs[0] / "scores.jsonl").open()]) == count
    reading = time.perf_counter() - start
    show("`import`, 100,000 rows", imported.seconds, reading, "Python only reading them")
    for command in (["summary", runs[0]], ["rank", runs[0]], ["merge", runs[0], "--out", harness.new()]):
        show(f"`{command[0]}`, 100,000 records", harness.run(*command).seconds, reading, "the same")
    show(
        "`agree`, 100,000 items, 3 raters",
        harness.run("agree", runs[0], "--human", human).seconds,
        scipy_agreement(runs[:1], human, ["s"]),
        "scipy, judge only",
    )
    seconds = harness.run("report", *runs, "--human", human, "-o", report).seconds
    show("`report`, two such runs", seconds, note=f"{report.stat().st_size / 1e6:.0f} MB")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector(".card")
        show("Opening it, with 10,000 items shown", time.perf_counter() - start)
        start = time.perf_counter()
        page.select_option("#gallery [name=order]", "disagreement")
        show("Sorting its gallery", time.perf_counter() - start)


def scale(harness: Harness) -> None:
    pictures = [harness.picture((64, 64)) for _ in range(1000)]
    for count in (100_000, 1_000_000):
        rows = (
            {
                "id": index // 4,
                "generator": f"g{index % 4}",
                "image": pictures[index % 1000],
                "prompt": f"a fox on a beach, at night, number {index // 4}",
            }
            for index in range(count)
        )
        finished = harness.run(write_lines(harness.new(".jsonl"), rows), harness.new(), program="examples/scale")
        show(
            f"`score` with a stand-in judge, {count:,} items",
            finished.seconds,
            note=f"{finished.peak_megabytes:.0f} MB at most",
        )

    path, random, jpeg = harness.new(".parquet"), np.random.default_rng(0), Path(pictures[0]).read_bytes()
    schema = pa.schema([("image", pa.struct([("bytes", pa.binary()), ("path", pa.string())])), ("text", pa.string())])
    with pq.ParquetWriter(path, schema) as writer:
        for group in range(15):
            images = [{"bytes": jpeg + random.bytes(1 << 20), "path": f"{group}-{index}.jpg"} for index in range(100)]
            writer.write_table(pa.table({"image": images, "text": ["a fox"] * 100}, schema))
    finished = harness.run(path, harness.new(), program="examples/scale")
    show(
        f"The same, {path.stat().st_size / 1e9:.1f} GB of Parquet",
        finished.seconds,
        note=f"{finished.peak_megabytes:.0f} MB at most",
    )


PARTS = {"imagenhub": imagenhub, "records": records, "scale": scale}
