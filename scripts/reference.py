"""Answers the requests of `imjudge ask` with transformers. Expected values in the tests come from here."""

import json
from pathlib import Path
from typing import Any

import torch
from PIL import Image

Json = dict[str, Any]


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_lines(path: Path, objects: list[Json]) -> None:
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in objects))


def request(name: str, *parts: str, **fields: Any) -> Json:
    """A part that ends in .png or .jpg is a picture."""
    kinds = ["image" if part.endswith((".png", ".jpg")) else "text" for part in parts]
    return {"id": name, "parts": [{kind: part} for kind, part in zip(kinds, parts, strict=True)], **fields}


def prompt_of(processor: Any, asked: Json) -> str:
    content = [{"type": "image"} if "image" in part else {"type": "text", **part} for part in asked["parts"]]
    messages = [{"role": "user", "content": content}]
    return str(processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))


def images_of(asked: Json, folder: Path) -> list[Image.Image]:
    return [Image.open(folder / part["image"]).convert("RGB") for part in asked["parts"] if "image" in part]


def encode(processor: Any, asked: Json, folder: Path, reply: str = "") -> Any:
    images = images_of(asked, folder)
    return processor(
        text=[prompt_of(processor, asked) + reply], images=[images] if images else None, return_tensors="pt"
    )


@torch.inference_mode()
def answer(model: Any, processor: Any, asked: Json, folder: Path) -> Json:
    """The request, with each choice's log-probability or with the greedy text."""
    prompt = encode(processor, asked, folder)
    length = prompt["input_ids"].shape[1]
    if "choices" not in asked:
        tokens = model.generate(**prompt, max_new_tokens=asked["max_tokens"], do_sample=False, repetition_penalty=1.0)
        return {**asked, "tokens": length, "text": processor.decode(tokens[0, length:], skip_special_tokens=True)}
    totals = []
    for choice in asked["choices"]:
        whole = encode(processor, asked, folder, choice)
        ids = whole["input_ids"][0]
        assert torch.equal(ids[:length], prompt["input_ids"][0]), f"{choice!r} merges with the prompt"
        predictions = model(**whole).logits[0, length - 1 : -1].float().log_softmax(-1)
        totals.append(round(predictions.gather(1, ids[length:, None]).sum().item(), 5))
    return {**asked, "tokens": length, "log_probs": totals}
