"""Overloads `imjudge serve` on loopback, with bad requests and callers that leave, and prints its memory each minute.

soak.py BINARIES SECONDS OPTION...      for example: soak.py target/release 600 --judge J --max-queue 32
"""

import json
import random
import re
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError

from harness import Harness, data_url, post

CLIENTS = 96


def client(seed: int, address: str, pictures: list[str], end: float) -> Counter[str]:
    """Any reply but the expected one, or a full queue, is an exception."""
    chance, counts = random.Random(seed), Counter[str]()
    while time.monotonic() < end:
        items = [
            {"image": chance.choice(pictures), "prompt": str(chance.random())} for _ in range(chance.randint(1, 3))
        ]
        message = {
            "role": "user",
            "content": [{"type": "image_url", "image_url": items[0]["image"]}, {"text": "Well?"}],
        }
        kind, route, body, expected = chance.choice(
            [
                ("score", "score", {"metric": chance.choice(["vqascore", "viescore", "dsg"]), "items": items}, 200),
                ("chat", "chat/completions", {"messages": [message], "max_tokens": 8}, 200),
                ("broken picture", "score", {"items": [{**item, "image": item["image"][:400]} for item in items]}, 200),
                ("wrong body", "score", {"items": 3}, 400),
                ("too large", "score", {"items": ["x" * (1 << 20)]}, 413),
                ("leaves", "score", {"items": items}, 0),
            ]
        )
        data = json.dumps(body).encode()
        if kind == "leaves":
            with socket.create_connection(("127.0.0.1", int(address.rsplit(":")[-1]))) as connection:
                connection.sendall(
                    b"POST /v1/score HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(data) + data
                )
                time.sleep(0.02)
            counts[kind] += 1
            continue
        try:
            reply, status = post(f"{address}/v1/{route}", data), 200
            assert "choices" in reply or len(reply["records"]) == len(items)
        except HTTPError as error:
            status = error.code
        assert status in (expected, 429), (kind, status)
        counts["refused as busy" if status == 429 else kind] += 1
        time.sleep(0.5 * (status == 429))
    return counts


def main() -> None:
    binaries, seconds, *options = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(Path(binaries), Path(folder))
        pictures = [data_url(harness.picture((256, 256))) for _ in range(200)]
        with harness.server("--max-body", 1, *options) as (address, process), ThreadPoolExecutor(CLIENTS) as clients:
            end = time.monotonic() + int(seconds)
            running = [clients.submit(client, seed, address, pictures, end) for seed in range(CLIENTS)]
            while (left := end - time.monotonic()) > 0:
                time.sleep(min(60, left))
                memory = re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
                print(
                    f"{int(memory[0]) / 1024:.0f} MB, {len(list(Path(f'/proc/{process}/fd').iterdir()))} files open",
                    flush=True,
                )
            print(dict(sum((own.result() for own in running), Counter[str]())))


if __name__ == "__main__":
    main()
