"""The systems that the benchmark times. Each goes from picture files to answers, with loading left out."""

import base64
import json
import math
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from reference import Json, images_of, prompt_of, write_lines


@dataclass
class Timing:
    seconds: float
    tokens: int
    """All prompts' tokens, shared or not. Equal counts show that the systems did the same work."""
    setting: str
    answers: list[Any] = field(default_factory=list)
    computed_tokens: int = 0


def time_imjudge(binary: Path, options: list[str], requests: list[Json], folder: Path) -> Timing:
    write_lines(folder / "requests.jsonl", requests)
    done = subprocess.run(
        [binary, "ask", folder / "requests.jsonl", *options], capture_output=True, text=True, check=False
    )
    summary = re.search(
        r"with (.*), in .*requests? in ([\d.]+) s; (\d+) of (\d+) tokens reused", done.stderr, re.DOTALL
    )
    if done.returncode or not summary:
        sys.exit(f"imjudge failed:\n{done.stderr}{done.stdout[:1000]}")
    print(*re.findall("^warning.*\n", done.stderr, re.MULTILINE), end="", file=sys.stderr)
    answers = [line.get("probs", line.get("text")) for line in map(json.loads, done.stdout.splitlines())]
    reused, tokens = int(summary[3]), int(summary[4])
    return Timing(float(summary[2]), tokens, summary[1], answers, tokens - reused)


@torch.inference_mode()
def time_transformers(model: Any, processor: Any, requests: list[Json], folder: Path, batch_size: int) -> Timing:
    def prepare(batch: list[Json]) -> Any:
        texts, images = [prompt_of(processor, one) for one in batch], [images_of(one, folder) for one in batch]
        return processor(text=texts, images=images, padding=True, padding_side="left", return_tensors="pt")

    batches = [requests[first : first + batch_size] for first in range(0, len(requests), batch_size)]
    answers, tokens = [], 0
    start = time.perf_counter()
    # On a GPU, threads prepare the coming batches meanwhile, as a data loader would.
    with ThreadPoolExecutor(4) as threads:
        prepared = (map if model.device.type == "cpu" else threads.map)(prepare, batches)
        for batch, inputs in zip(batches, prepared, strict=True):
            tokens += int(inputs["attention_mask"].sum())
            inputs = inputs.to(model.device, model.dtype)
            if "choices" in batch[0]:
                rows = model(**inputs, logits_to_keep=1, use_cache=False).logits[:, -1].float().softmax(-1)
                ids = [
                    processor.tokenizer.encode(choice, add_special_tokens=False)[0] for choice in batch[0]["choices"]
                ]
                answers += rows[:, ids].tolist()
            else:
                written = model.generate(**inputs, max_new_tokens=batch[0]["max_tokens"], do_sample=False)
                answers += processor.batch_decode(written[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    setting = f"{str(model.dtype).removeprefix('torch.')}, batches of {batch_size}"
    return Timing(time.perf_counter() - start, tokens, setting, answers)


def convert_to_gguf(llama: Path, checkpoint: Path, number_type: str, longest_edge: int) -> list[Path]:
    """SmolVLM's decoder and tower as llama.cpp's files. They are kept beside its build."""
    name = f"{checkpoint.name}-{number_type}"
    files = [llama / f"{name}.gguf", llama / f"mmproj-{name}-{longest_edge}.gguf"]
    copy = llama / "checkpoint"
    for file, options in zip(files, [[], ["--mmproj"]], strict=True):
        if not file.exists():
            shutil.copytree(checkpoint, copy, dirs_exist_ok=True)
            settings = json.loads((copy / "preprocessor_config.json").read_text())
            (copy / "preprocessor_config.json").write_text(
                json.dumps({**settings, "size": {"longest_edge": longest_edge}})
            )
            command = [
                sys.executable,
                llama / "convert_hf_to_gguf.py",
                copy,
                "--outtype",
                number_type,
                "--outfile",
                file,
            ]
            subprocess.run([*map(str, command), *options], check=True, capture_output=True)
    shutil.rmtree(copy, ignore_errors=True)
    return files


@contextmanager
def llama_server(llama: Path, files: list[Path], slots: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -t {torch.get_num_threads()} -np {slots} -c {2048 * slots}"
    command = [llama / "build/bin/llama-server", "--model", files[0], "--mmproj", files[1], *options.split()]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1/chat/completions"
        finally:
            server.terminate()


def time_llama_cpp(url: str, setting: str, requests: list[Json], folder: Path) -> Timing:
    def content(part: Json) -> Json:
        if "text" in part:
            return {"type": "text", **part}
        data = base64.b64encode((folder / part["image"]).read_bytes()).decode()
        return {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{data}"}}

    def ask(numbered: tuple[int, Json]) -> int:
        index, one = numbered
        body = {"messages": [{"role": "user", "content": list(map(content, one["parts"]))}], "temperature": 0}
        reading = (
            {"max_tokens": 1, "logprobs": True, "top_logprobs": 20}
            if "choices" in one
            else {"max_tokens": one["max_tokens"]}
        )
        # Each rubric keeps a slot of its own, so that it stays in the prompt cache.
        slot = {"id_slot": index % 2} if "text" in one["parts"][0] else {}
        data = json.dumps({**body, **reading, **slot}).encode()
        with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as reply:
            return int(json.load(reply)["usage"]["prompt_tokens"])

    start = time.perf_counter()
    # Replies are decoded together. Questions go in turn, so that each finds its picture in the cache.
    with ThreadPoolExecutor(1 if "choices" in requests[0] else len(requests)) as clients:
        tokens = sum(clients.map(ask, enumerate(requests)))
    return Timing(time.perf_counter() - start, tokens, setting)


def largest_difference(first: Timing, second: Timing) -> float:
    """Between two systems' log-probabilities."""
    pairs = zip(first.answers, second.answers, strict=False)
    return max(abs(math.log(a / b)) for one, other in pairs for a, b in zip(one, other, strict=True))
