import os
import signal
from pathlib import Path

import pytest
import ray
from conftest import JUDGE, by_key, records

import imjudge.ray


@pytest.fixture(scope="module")
def cluster():
    # Without usage statistics, the dashboard or a search for its own address, Ray talks only to its own processes.
    ray.init(address="local", num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1")
    yield
    ray.shutdown()


def test_a_worker_that_is_killed_midway_costs_no_item_and_a_rerun_judges_none(
    cluster, items, reference, tmp_path, monkeypatch
):
    class Mortal(imjudge.ray.Scorer):
        def __call__(self, batch):
            scored = super().__call__(batch)
            with open(tmp_path / "log", "a") as log:
                print(os.getpid(), scored["records"][0] != "[]", file=log)
            if "squares" in batch["id"] and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return scored

    monkeypatch.setattr(imjudge.ray, "Scorer", Mortal)
    rows = [{**item, "image": Path(item["image"]).read_bytes()} for item in items]
    options = {"judge": JUDGE, "metric": "vqascore", "workers": 2, "batch_size": 1}

    def score(**judge_options):
        (tmp_path / "log").write_text("")
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        imjudge.ray.score(dataset, tmp_path / "run", judge_options={"threads": 1, **judge_options}, **options)
        return [line.split() for line in (tmp_path / "log").read_text().splitlines()]

    log = score(max_pixels=262144)
    assert (tmp_path / "died").exists() and len(log) > len(rows) and len({process for process, _ in log}) >= 2
    assert len(records(tmp_path / "run")) == len(rows) and by_key(records(tmp_path / "run")) == by_key(reference)
    assert {has_judged for _, has_judged in score(max_pixels=262144)} == {"False"}
    with pytest.raises(imjudge.Error, match="--max-pixels"):
        score(max_pixels=300000)
