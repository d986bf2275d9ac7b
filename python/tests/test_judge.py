import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from conftest import OPTIONS, by_key, run
from PIL import Image

import imjudge


def test_every_kind_of_picture_gets_the_command_lines_score(judge, items, reference):
    assert by_key(judge.score(items, metric="vqascore")) == by_key(reference)
    path, prompt = items[0]["image"], items[0]["prompt"]
    image = Image.open(path)
    pixels = np.asarray(image.convert("RGB"))
    turned = image.transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[0x0112] = 6
    kinds = [
        Path(path),
        Path(path).read_bytes(),
        image,
        image.convert("RGBA"),
        turned,
        pixels,
        pixels.transpose(2, 0, 1) / 255,
    ]
    results = judge.score(kinds, prompt, metric="vqascore")
    assert results.scores() == [reference[0]["scores"]["vqascore"]] * len(kinds)
    assert "image" not in results[1]


def test_an_item_that_cannot_be_judged_has_no_score_and_a_wrong_call_raises(judge, items):
    results = judge.score([b"junk", "gone.png", {"picture": "a.png"}, items[0]["image"]], "a circle", metric="vqascore")
    assert [score is None for score in results.scores()] == [True, True, True, False]
    frame = results.to_pandas()
    assert list(frame["vqascore"].isna()) == list(frame["error"].notna()) and "gone.png" in frame["error"][1]
    with pytest.raises(imjudge.Error, match="viescore"):
        judge.score([], metric="beauty")
    with pytest.raises(ValueError, match="max-pixel"):
        imjudge.Judge("a/b", max_pixel=3)
    with pytest.raises(ValueError, match="from 0 to 1"):
        judge.score([np.full((8, 8, 3), -1.0)], "a")
    with pytest.raises(TypeError, match="int"):
        judge.score([3], "a")
    with pytest.raises(FileNotFoundError):
        judge.score([], metric="tifa", questions="gone.json")


def test_saved_results_are_an_ordinary_run_that_agree_takes(judge, items, tmp_path):
    results = judge.score(items, metric="vqascore")
    results.save(tmp_path / "run")
    frame = results.to_pandas()
    frame.assign(rating=frame["vqascore"].rank())[["generator", "id", "rating"]].to_csv(tmp_path / "human.csv")
    rows = imjudge.agree(tmp_path / "run", human=tmp_path / "human.csv", within="none").to_pandas()
    assert rows.query("statistic == 'spearman'")["value"].tolist() == pytest.approx([1, 1])
    assert imjudge.summary(tmp_path / "run")[0]["generator"] == "careful"
    before = (tmp_path / "run/scores.jsonl").read_text()
    run("score", Path(items[0]["image"]).parents[1], "--metric", "vqascore", "--out", tmp_path / "run", *OPTIONS)
    assert (tmp_path / "run/scores.jsonl").read_text() == before


def test_other_threads_run_and_ctrl_c_stops_the_scoring(judge, items, reference):
    noise = np.random.default_rng(0).integers(0, 256, (400, 32, 32, 3), dtype=np.uint8)
    # The timer can fire only if the GIL is free.
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        judge.score(noise, "noise", metric="vqascore")
    assert judge.score(items[:1], metric="vqascore")[0]["scores"] == reference[0]["scores"]
