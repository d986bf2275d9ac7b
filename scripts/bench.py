"""Times imjudge beside its peers, in one run and on the same requests, and prints a Markdown table."""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from huggingface_hub import snapshot_download

import random_qwen
import systems
import workloads
from reference import Json, encode
from systems import Timing

TITLES = {
    "rubrics": "two 220-token rubrics",
    "questions": "eight questions",
    "question": "one question",
    "tiled": "one question, full tiling",
    "replies": "a 64-token reply",
}
# What transformers computes in beside each of our types. Where a processor has no bf16, f32 is its fastest.
PEER_TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "i16": torch.float32}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--binaries", type=Path, required=True, help="the folder with imjudge and examples/rates")
    add("--llama-cpp", type=Path, help="a built llama.cpp tree; it is timed on SmolVLM only")
    add(
        "--model",
        default="HuggingFaceTB/SmolVLM-500M-Instruct",
        help=f"a SmolVLM, or one of {list(random_qwen.SHAPES)}",
    )
    add("--device", default="cpu", choices=["cpu", "cuda"])
    add("--dtype", choices=list(PEER_TYPES), help="default: bf16 where the device has it, and otherwise i16")
    add("--workloads", nargs="+", default=list(TITLES), choices=list(TITLES))
    add("--sides", nargs="+", type=int, default=[512], help="the pictures' sizes")
    add("--images", type=int, default=16, help="pictures per workload; an eighth of it for full tiling")
    add("--peer-requests", type=int, default=8, help="transformers shares nothing, so it gets only the first so many")
    add("--batch-sizes", nargs="+", type=int, default=[1, 4], help="transformers' time is its best of these")
    add("--variants", nargs="*", default=["--quantize q8"], help="further sets of options to time imjudge with")
    add("--against-f32", action="store_true", help="also print each system's distance from transformers in f32")
    add("--scratch", type=Path, help="where pictures and random weights go; weights that are there are used again")
    return parser.parse_args()


def matrix_rate(arguments: argparse.Namespace, dtype: torch.dtype) -> float:
    """Operations per second in a large product: PyTorch's or ours, whichever is higher."""
    side = 2048 if arguments.device == "cpu" else 8192
    matrix = torch.randn(side, side, dtype=dtype, device=arguments.device)
    seconds = []
    for _ in range(20):
        start = time.perf_counter()
        (matrix @ matrix.T)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    ours = subprocess.check_output(
        [arguments.binaries / "examples/rates", arguments.device, arguments.dtype], text=True
    )
    rates = 2 * side**3 / min(seconds), float(ours.splitlines()[0].split("\t")[1]) * 1e9
    print(f"GFLOP/s: PyTorch {rates[0] / 1e9:.0f} in {dtype}, imjudge {rates[1] / 1e9:.0f} in {arguments.dtype}.\n")
    return max(rates)


def operations(model: Any, inputs: Any, pictures: int, computed_tokens: int) -> float:
    """Those of the blocks' matrix products and the tower's attention, for the work that imjudge does not share."""

    def weights(blocks: Any) -> int:
        return sum(weight.numel() for weight in blocks.parameters())

    inner, pixels = model.model, inputs["pixel_values"]
    if hasattr(inner, "visual"):
        tower, decoder, views, patches = inner.visual.blocks, inner.language_model.layers, 1, len(pixels)
    else:
        tower, decoder, views = inner.vision_model.encoder.layers, inner.text_model.layers, pixels.shape[1]
        patches = inner.vision_model.embeddings.num_patches
    per_view = 2 * patches * weights(tower) + 4 * len(tower) * patches**2 * model.config.vision_config.hidden_size
    return float(pictures * views * per_view + 2 * computed_tokens * weights(decoder[:-1]))


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder, self.seed = arguments, folder, 0
        self.is_smolvlm = arguments.model not in random_qwen.SHAPES
        self.checkpoint = folder / arguments.model
        if self.is_smolvlm:
            self.checkpoint = Path(
                snapshot_download(arguments.model, allow_patterns=["*.json", "*.txt", "*.safetensors"])
            )
        elif not self.checkpoint.exists():
            random_qwen.write(arguments.model, self.checkpoint, arguments.device)
        self.processor = tf.AutoProcessor.from_pretrained(self.checkpoint)
        self.model = self.load(PEER_TYPES[arguments.dtype])
        self.rate = matrix_rate(arguments, self.model.dtype)

    def load(self, dtype: torch.dtype) -> Any:
        options = {"dtype": dtype, "attn_implementation": "sdpa", "device_map": self.arguments.device}
        return tf.AutoModelForImageTextToText.from_pretrained(self.checkpoint, **options)

    def requests(self, workload: str, count: int, side: int) -> list[Json]:
        self.seed += 1
        return workloads.make(workload, count, side, self.folder, self.processor.tokenizer, self.seed)

    def imjudge(self, requests: list[Json], options: str) -> Timing:
        torch.cuda.empty_cache()
        common = ["--judge", str(self.checkpoint), "--device", self.arguments.device, "--dtype", self.arguments.dtype]
        return systems.time_imjudge(
            self.arguments.binaries / "imjudge", common + shlex.split(options), requests, self.folder
        )

    def transformers(self, requests: list[Json], batch_sizes: list[int]) -> Timing:
        timings: list[Timing] = []
        for size in batch_sizes:
            warm_up = [{**one, "max_tokens": 2} for one in requests[: size if self.arguments.device == "cuda" else 1]]
            systems.time_transformers(self.model, self.processor, warm_up, self.folder, size)
            timings.append(systems.time_transformers(self.model, self.processor, requests, self.folder, size))
        return min(timings, key=lambda timing: timing.seconds)

    def llama_cpp(self, requests: list[Json], longest_edge: int) -> Timing:
        timings: list[Timing] = []
        for number_type in ["bf16" if self.arguments.dtype == "bf16" else "f16", "q8_0"]:
            files = systems.convert_to_gguf(self.arguments.llama_cpp, self.checkpoint, number_type, longest_edge)
            slots = 2 if "choices" in requests[0] else len(requests)
            with systems.llama_server(self.arguments.llama_cpp, files, slots) as url:
                warm_up = [{"parts": [{"text": "Hello."}], "max_tokens": 2}]
                systems.time_llama_cpp(url, number_type, warm_up, self.folder)
                timings.append(systems.time_llama_cpp(url, number_type, requests, self.folder))
        return min(timings, key=lambda timing: timing.seconds)

    def compare(self, workload: str, side: int) -> None:
        pictures = max(1, self.arguments.images // 8) if workload == "tiled" else self.arguments.images
        longest_edge = 2048 if workload == "tiled" else 512
        if self.is_smolvlm:
            self.processor.image_processor.size = tf.image_utils.SizeDict(longest_edge=longest_edge)
        limit = f"--max-pixels {longest_edge**2} " if self.is_smolvlm else ""
        requests = self.requests(workload, pictures, side)
        per_picture = len(requests) // pictures
        sample, batch_sizes = requests[: self.arguments.peer_requests], self.arguments.batch_sizes
        if workload in ("replies", "tiled"):
            # Decoding gains from the largest batch. Seventeen tiles are a large batch already.
            sample, batch_sizes = requests, [len(requests) if workload == "replies" else 1]
        peer = self.transformers(sample, batch_sizes)

        def show(system: str, timing: Timing, count: int, share: str = "") -> None:
            seconds = timing.seconds / count * per_picture
            figures = [f"{seconds:.4f}", f"{peer.seconds / len(sample) * per_picture / seconds:.2f}×", share]
            cells = [f"{TITLES[workload]}, {side}²", system, timing.setting, f"{timing.tokens / count:.0f}", *figures]
            print("|", " | ".join(cells), "|", flush=True)

        show("transformers", peer, len(sample))
        if self.is_smolvlm and self.arguments.llama_cpp:
            show("llama.cpp", self.llama_cpp(requests, longest_edge), len(requests))
        ours = self.imjudge(requests, limit)
        work = operations(self.model, encode(self.processor, requests[0], self.folder), pictures, ours.computed_tokens)
        show("**imjudge**", ours, len(requests), f"{work / ours.seconds / self.rate:.0%}")
        for options in self.arguments.variants:
            show(f"imjudge `{options}`", self.imjudge(requests, limit + options), len(requests))

    def accuracy(self, side: int) -> None:
        requests = self.requests("rubrics", 4, side)
        limit = "--max-pixels 262144" if self.is_smolvlm else ""
        narrow = self.transformers(requests, [1])
        ours, again, alone = (self.imjudge(some, limit) for some in [requests, requests, requests[:1]])
        del self.model
        self.model = self.load(torch.float32)
        wide = self.transformers(requests, [1])
        print(f"\nLargest difference in a log-probability, over {len(requests)} rubric requests:\n")
        print(f"- transformers from its own f32: {systems.largest_difference(narrow, wide):.4f}")
        print(f"- imjudge from transformers' f32: {systems.largest_difference(ours, wide):.4f}")
        print(f"- imjudge from itself, run again: {systems.largest_difference(ours, again):.4f}")
        print(f"- imjudge from itself, with one request alone: {systems.largest_difference(ours, alone):.4f}")


def main() -> None:
    arguments = parse_arguments()
    has_bf16 = arguments.device == "cuda" or (
        sys.platform == "linux" and "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    )
    arguments.dtype = arguments.dtype or ("bf16" if has_bf16 else "i16")
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(arguments, arguments.scratch or Path(temporary))
        print("| Workload | System | Setting | Tokens | Seconds a picture | Against transformers | Matrix rate |")
        print("|---|---|---|---|---|---|---|")
        for side in arguments.sides:
            for workload in arguments.workloads:
                if bench.is_smolvlm or workload != "tiled":
                    bench.compare(workload, side)
        if arguments.against_f32:
            bench.accuracy(arguments.sides[0])


if __name__ == "__main__":
    main()
