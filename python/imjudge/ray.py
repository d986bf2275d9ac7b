"""Scoring a Ray dataset into an ordinary run."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import ray

from . import _items, _native
from ._judge import Judge
from ._options import words


class Scorer:
    """For `Dataset.map_batches`. Each batch becomes one row, with its records, settings and questions as JSON."""

    def __init__(self, judge: Mapping[str, Any], metric: Mapping[str, Any], progress: Any = None) -> None:
        self.judge, self.metric = Judge(**judge), dict(metric)
        marks, questions = ray.get(progress[0]) if progress else ([], "[]")
        self.scored = frozenset(marks)
        self.judge._scorer.adopt_questions(words(self.metric), questions)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, list[str]]:
        items = [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        if self.scored:
            with _items.manifest(items) as (manifest, _):
                marks = self.judge._scorer.marks(words(self.metric), manifest)
            items = [item for item, mark in zip(items, marks, strict=True) if mark not in self.scored]
        results = self.judge.score(items, **self.metric)
        return {"results": [json.dumps([results, results.settings, results.questions])]}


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
    options = [{"judge": judge, **(judge_options or {})}, {"metric": metric, **(metric_options or {})}]
    pool, is_done = ray.data.ActorPoolStrategy(size=workers), False
    while not is_done:
        # In a list, the reference is not replaced by its value, which every worker's arguments would then hold.
        progress = [ray.put(_native.progress_of(out))] if Path(out, "run.json").exists() else None
        batches = dataset.map_batches(
            Scorer, fn_constructor_args=[*options, progress], batch_size=batch_size, compute=pool, **resources
        )
        is_done = _save((json.loads(batch["results"]) for batch in batches.iter_rows()), out)


def _save(batches: Iterable[Any], out: str | os.PathLike[str]) -> bool:
    """False if two workers wrote different questions for a prompt. Another pass then asks the first of all."""
    first: dict[tuple[str, str | None], Any] = {}
    writer, have_agreed = None, True
    with ExitStack() as stack:
        for records, settings, sets in batches:
            kept = [first.setdefault((own["prompt"], own.get("failure_mode")), own) for own in sets]
            have_agreed &= kept == sets
            writer = writer or stack.enter_context(closing(_native.RunWriter(out, json.dumps(settings))))
            writer.save(json.dumps([records, settings, kept]))
    return have_agreed
