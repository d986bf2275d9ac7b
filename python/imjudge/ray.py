"""Scoring a Ray dataset into an ordinary run."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import ray

from . import _items, _native
from ._judge import Judge
from ._options import words


class Scorer:
    """For `Dataset.map_batches`. Each batch becomes one row, with its records and their settings as JSON."""

    def __init__(self, judge: Mapping[str, Any], metric: Mapping[str, Any], scored: Any = None) -> None:
        self.judge, self.metric = Judge(**judge), dict(metric)
        self.scored: frozenset[str] = ray.get(scored[0]) if scored else frozenset()

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, list[str]]:
        items = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        if self.scored:
            with _items.manifest(items) as (manifest, _):
                marks = self.judge._scorer.marks(words(self.metric), manifest)
            items = [item for item, mark in zip(items, marks, strict=True) if mark not in self.scored]
        results = self.judge.score(items, **self.metric)
        return {"records": [json.dumps(results)], "settings": [json.dumps(results.settings)]}


def score(
    dataset: Any,
    out: str | os.PathLike[str],
    *,
    judge: str | None = None,
    metric: str = "viescore",
    workers: int = 1,
    batch_size: int = 64,
    judge_options: Mapping[str, Any] | None = None,
    metric_options: Mapping[str, Any] | None = None,
    **resources: Any,
) -> None:
    """Judges each row, an item with a manifest's fields, and saves the records as they come. Call it again to resume.

    `resources` are each worker's, such as num_gpus=1. Ray replaces a worker that dies, and repeats its batch.
    """
    scored = frozenset(_native.scored_marks(out) if Path(out, "run.json").exists() else ())
    # In a list, the reference is not replaced by its value, which every worker's arguments would then hold.
    arguments = [
        {"judge": judge, **(judge_options or {})},
        {"metric": metric, **(metric_options or {})},
        [ray.put(scored)],
    ]
    pool = ray.data.ActorPoolStrategy(size=workers)
    batches = dataset.map_batches(
        Scorer, fn_constructor_args=arguments, batch_size=batch_size, compute=pool, **resources
    )
    with ExitStack() as stack:
        writer = None
        for batch in batches.iter_rows():
            writer = writer or stack.enter_context(closing(_native.RunWriter(out, batch["settings"])))
            writer.save(batch["records"], batch["settings"])
