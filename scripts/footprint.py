"""Measures `imjudge score` on Linux: the time to its first score, and its peak memory without mapped files.

footprint.py BINARY ITEMS [OPTION...]      for example: footprint.py imjudge 100 --judge J --max-pixels 262144
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pictures import draw_picture


def own_memory(process: subprocess.Popen[bytes]) -> float:
    """In GB. Zero once the process has ended."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) * 1024 / 1e9 if found else 0.0


def main() -> None:
    binary, count, *options = sys.argv[1:]
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        manifest, scores = Path(temporary) / "items.jsonl", Path(temporary) / "run" / "scores.jsonl"
        with manifest.open("w") as lines:
            for index in range(int(count)):
                draw_picture(512, 512, random).save(manifest.with_name(f"{index}.jpg"))
                print(json.dumps({"image": f"{index}.jpg", "prompt": f"{index} coloured shapes"}), file=lines)

        start, peak, milestones = time.perf_counter(), 0.0, [1, 100, 1000, 10_000]
        with subprocess.Popen(
            [binary, "score", manifest, "--out", scores.parent, *options], stdout=subprocess.DEVNULL
        ) as process:
            while process.poll() is None:
                peak = max(peak, own_memory(process))
                if milestones and scores.exists() and scores.read_bytes().count(b"\n") >= milestones[0]:
                    seconds, now = time.perf_counter() - start, own_memory(process)
                    print(
                        f"{milestones.pop(0)} items: {seconds:.1f} s, {now:.2f} GB now, {peak:.2f} GB at most",
                        flush=True,
                    )
                time.sleep(0.01 if milestones[:1] == [1] else 0.2)
        print(f"all {count} items: {time.perf_counter() - start:.1f} s, {peak:.2f} GB at most")


if __name__ == "__main__":
    main()
