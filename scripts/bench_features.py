"""Times every metric, interface and command on seeded inputs, and prints a Markdown table of seconds."""

import argparse
import json
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image

import bench_records
import imjudge
from harness import PLACES, THINGS, Finished, Harness, Json, data_url, post, show, write_lines

JUDGE = "HuggingFaceTB/SmolVLM-500M-Instruct"
ONE_TILE = ["--judge", JUDGE, "--max-pixels", 262144]
# SmolVLM-500M's operations: the tower's products and attention for a tile, and the decoder's products for a token.
PER_TILE = 2 * 1024 * 12 * 12 * 768**2 + 4 * 12 * 1024**2 * 768
PER_TOKEN = 2 * 31 * 960 * (2 * 960 + 2 * 320 + 3 * 2560)


class Judging:
    def __init__(self, harness: Harness, count: int) -> None:
        self.harness, self.count = harness, count
        rates = subprocess.check_output([harness.binaries / "examples/rates", "cpu"], text=True)
        self.rate = float(rates.splitlines()[0].split("\t")[1]) * 1e9

    def time(self, what: str, items: list[Json], *options: object, tiles: int | None = None) -> Finished:
        """Seconds an item. The floor is the arithmetic that cannot be shared, at the best matrix rate."""
        finished = self.harness.score(items, *ONE_TILE, *options)
        seconds, tokens = finished.judging()
        floor = ((tiles or len(items)) * PER_TILE + tokens * PER_TOKEN) / self.rate
        show(what, seconds / len(items), floor / len(items), note=f"{tokens // len(items)} tokens")
        return finished

    def metrics(self) -> None:
        items, count = self.harness.items, self.count
        for metric in [
            "vqascore",
            "viescore",
            "aesthetics",
            "vnli",
            "vq2",
            "tifa",
            "soft-tifa",
            "dsg",
            "failure-modes",
        ]:
            self.time(f"`{metric}`", items(count), "--metric", metric)
        self.time(
            "`aesbench`", items(count, question="What mood has it?", options=["Calm", "Busy"]), "--metric", "aesbench"
        )
        self.time(
            "`artifacts`, with boxes and words", items(count, explanation="A bent wheel."), "--metric", "artifacts"
        )
        edits = items(count, source=self.harness.picture())
        self.time("`editscore`: long replies", edits, "--metric", "editscore", tiles=count + 1)
        for number in (1, 10):
            asked = [f"Is there {thing} {place}?" for thing in THINGS for place in PLACES][:number]
            questions = [{"question": question} for question in asked]
            own = items(count, prompt="shapes")
            given = write_lines(self.harness.new(".jsonl"), [{"prompt": "shapes", "questions": questions}])
            self.time(f"`dsg`, {number} given", own, "--metric", "dsg", "--questions", given)

    def shapes(self) -> None:
        items, count = self.harness.items, self.count
        for size in [(256, 256), (4096, 4096), (6000, 200)]:
            self.time(f"`vqascore`, {size[0]}×{size[1]}", items(count, size), "--metric", "vqascore")
        edits = items(count, subject_names=["a fox"], subjects=[self.harness.picture()], source=self.harness.picture())
        self.time("`viescore`, three pictures", edits, tiles=count + 2)
        alone = self.time("`vqascore`, one item", items(1), "--metric", "vqascore")
        show("The same, from start to exit", alone.seconds)

    def large(self) -> None:
        self.time("`vqascore`, 1,000 items: ten times the pool", self.harness.items(1000), "--metric", "vqascore")
        marked = self.harness.items(200, explanation="A bent wheel.")
        self.time("`artifacts`, 200 items: seven times the pool", marked, "--metric", "artifacts")

    def interfaces(self) -> None:
        items = self.harness.items(4 * self.count)
        own = self.harness.score(items, *ONE_TILE).judging()[0] / len(items)
        bodies = [json.dumps({"items": [{**item, "image": data_url(item["image"])}]}).encode() for item in items]
        with self.harness.server(*ONE_TILE) as (address, _), ThreadPoolExecutor(32) as clients:
            start = time.perf_counter()
            list(clients.map(lambda body: post(f"{address}/v1/score", body), bodies))
            show("`viescore`, server, 32 clients", (time.perf_counter() - start) / len(items), own, "`score`")
        arrays = [{**item, "image": np.asarray(Image.open(item["image"]))} for item in items]
        for kind, given in [("paths", items), ("arrays", arrays)]:
            judge = imjudge.Judge(JUDGE, max_pixels=262144)
            start = time.perf_counter()
            judge.score(given)
            show(f"`viescore`, Python, {kind}", (time.perf_counter() - start) / len(items), own, "`score`")

    def fitting(self) -> None:
        items, folder = self.harness.items(max(24, self.count)), self.harness.new()
        manifest = write_lines(
            self.harness.new(".jsonl"), [{**item, "rating": index % 5} for index, item in enumerate(items)]
        )
        fit = ["fit", manifest, "--human", manifest, "--metric", "vqascore", "--out", folder, *ONE_TILE]
        self.harness.run(*fit)
        show(f"`fit` again, all {len(items)} items", self.harness.run(*fit).seconds)
        unfitted, fitted = (
            self.harness.score(items, *ONE_TILE, "--metric", metric).judging()[0] for metric in ("vqascore", folder)
        )
        show("A fitted metric", fitted / len(items), unfitted / len(items), "unfitted")

    def hosted(self) -> None:
        wait, concurrency, count = 0.5, 32, 320

        class Service(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                time.sleep(wait)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"choices": [{"message": {"content": "Yes"}}]}')

            def log_message(self, *_: object) -> None:
                pass

        ThreadingHTTPServer.request_queue_size = concurrency
        with ThreadingHTTPServer(("127.0.0.1", 0), Service) as service:
            threading.Thread(target=service.serve_forever, daemon=True).start()
            options = [
                "--judge",
                "m",
                "--endpoint",
                f"http://127.0.0.1:{service.server_port}",
                "--concurrency",
                concurrency,
            ]
            items = self.harness.items(count, (1024, 1024))
            seconds = self.harness.score(items, *options, "--metric", "vqascore", "--readout", "stated").seconds
            show("Hosted, 1024², 32 at once, 0.5 s a reply", seconds / count, wait / concurrency)
            service.shutdown()


def main() -> None:
    judged = ["metrics", "shapes", "interfaces", "fitting", "hosted", "large"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, required=True, help="the folder with imjudge and its examples")
    parser.add_argument("--items", type=int, default=16, help="pictures for each line that needs a judge")
    parser.add_argument(
        "--parts", nargs="+", choices=[*judged, *bench_records.PARTS], default=[*judged, *bench_records.PARTS]
    )
    arguments = parser.parse_args()
    print("| Work | Seconds | Beside | Ratio | |\n|---|---|---|---|---|")
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            harness = Harness(arguments.binaries.absolute(), Path(folder))
            if part in judged:
                getattr(Judging(harness, arguments.items), part)()
            else:
                bench_records.PARTS[part](harness)


if __name__ == "__main__":
    main()
