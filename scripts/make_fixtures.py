"""Writes tests/fixtures: pictures, small random checkpoints and adapters, and what transformers makes of them.

make_fixtures.py tiny              the checkpoints that the tests without a network use
make_fixtures.py text              the same for the models of text alone
make_fixtures.py smolvlm           the answers of the real SmolVLM-500M
make_fixtures.py published FOLDER  the sizes and token ids that the published files in FOLDER give
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers as tf

import tiny_models
from pictures import draw_picture
from reference import Json, answer, encode, request, write_lines

FIXTURES = Path(__file__).parent.parent / "tests" / "fixtures"
PICTURES = {
    "wide.png": (131, 70),
    "tall.png": (45, 100),
    "square.png": (64, 64),
    "small.png": (9, 14),
    "scene.jpg": (640, 427),
}


def draw_pictures() -> None:
    random = np.random.default_rng(0)
    for name, (width, height) in PICTURES.items():
        draw_picture(width, height, random).save(FIXTURES / name)


def requests(max_tokens: int) -> list[Json]:
    choices = [" Yes", " No", " 10", " a blue square"]
    return [
        request("wide", "wide.png", "Is the image red?", choices=choices),
        request("same picture", "wide.png", "Is the image a circle?", choices=choices),
        request("tall", "tall.png", "Is the image red?", choices=choices),
        request("small", "small.png", "Is it blue?", choices=choices),
        request("two images", "wide.png", "tall.png", "Which is higher?", choices=choices),
        request("text first", "Is it 红色 or blue?\n", "square.png", "Which?", choices=choices),
        request("no image", "Is a circle a square?", choices=choices),
        request("greedy", "tall.png", "Describe it.", max_tokens=max_tokens),
        request("greedy, two images", "Describe them.", "square.png", "wide.png", max_tokens=max_tokens),
        request("greedy, no image", "Describe a circle.", max_tokens=max_tokens),
    ]


def write_answers(name: str, model: Any, processor: Any, asked: list[Json]) -> None:
    write_lines(FIXTURES / f"{name}.jsonl", [answer(model.eval(), processor, one, FIXTURES) for one in asked])


def compact_json(folder: Path) -> None:
    for path in folder.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False, separators=(",", ":")) + "\n")


def write_adapter(name: str, base: str, processor: Any, **options: Any) -> None:
    model = tf.AutoModelForImageTextToText.from_pretrained(FIXTURES / base, dtype=torch.float32)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, **options))
    tiny_models.randomize([named for named in adapted.named_parameters() if named[1].requires_grad], spread=0.4)
    adapted.peft_config["default"].base_model_name_or_path = f"tests/fixtures/{base}"
    adapted.save_pretrained(FIXTURES / name)
    (FIXTURES / name / "README.md").unlink()
    write_answers(name, adapted, processor, requests(8))


def tiny() -> None:
    draw_pictures()
    families = tiny_models.families()
    for name, (config, processor) in families.items():
        torch.manual_seed(0)
        folder = FIXTURES / name
        shutil.rmtree(folder, ignore_errors=True)
        model = tf.AutoModelForImageTextToText.from_config(config)
        tiny_models.randomize(model.named_parameters())
        # Between them, the checkpoints are sharded or not, and have the old and the new tensor names.
        options = {"max_shard_size": "60KB"} if name == "qwen2.5-vl" else {"save_original_format": name != "llava-next"}
        model.to(torch.float16 if name == "llava-1.5" else torch.bfloat16).save_pretrained(folder, **options)
        processor.save_pretrained(folder)
        compact_json(folder)
        saved = tf.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        write_answers(name, saved, tf.AutoProcessor.from_pretrained(folder), requests(8))
    write_adapter("lora", "qwen3-vl", families["qwen3-vl"][1], target_modules="all-linear")
    write_adapter(
        "dora",
        "qwen2.5-vl",
        families["qwen2.5-vl"][1],
        target_modules=["q_proj", "v_proj", "down_proj"],
        use_dora=True,
        use_rslora=True,
        rank_pattern={"v_proj": 2},
        alpha_pattern={"down_proj": 3},
        modules_to_save=["lm_head"],
    )


class TextProcessor:
    """Gives a tokenizer the interface of a vision model's processor."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, self.decode = tokenizer, tokenizer.decode

    def apply_chat_template(self, messages: list[Json], **options: Any) -> Any:
        plain = [{**one, "content": "".join(part["text"] for part in one["content"])} for one in messages]
        return self.tokenizer.apply_chat_template(plain, enable_thinking=False, **options)

    def __call__(self, text: list[str], **_: Any) -> Any:
        return self.tokenizer(text, return_tensors="pt")


def text() -> None:
    for name, (config, tokenizer) in tiny_models.text_families().items():
        torch.manual_seed(0)
        model = tf.AutoModelForCausalLM.from_config(config)
        tiny_models.randomize(model.named_parameters())
        model.to(torch.bfloat16).save_pretrained(FIXTURES / name)
        tokenizer.save_pretrained(FIXTURES / name)
        compact_json(FIXTURES / name)
        saved = tf.AutoModelForCausalLM.from_pretrained(FIXTURES / name, dtype=torch.float32)
        write_answers(name, saved, TextProcessor(tokenizer), [one for one in requests(8) if "no image" in one["id"]])


def smolvlm() -> None:
    name = "HuggingFaceTB/SmolVLM-500M-Instruct"
    model = tf.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    processor = tf.AutoProcessor.from_pretrained(name)
    scene = [
        request("jpeg", "scene.jpg", "Is there a green square? Answer Yes or No.", choices=[" Yes", " No"]),
        request("jpeg, greedy", "scene.jpg", "Describe it.", max_tokens=24),
    ]
    write_answers(
        "smolvlm-500m-tiled", model, processor, [*scene, request("tall", "tall.png", "Is it red?", choices=[" Yes"])]
    )
    processor.image_processor.size = tf.image_utils.SizeDict(longest_edge=512)
    write_answers("smolvlm-500m-one-tile", model, processor, scene + requests(24))


def tokens(published: Path) -> None:
    vocabulary = published / "Qwen2.5-VL-7B-Instruct"
    text = 'Rate  "a café sign"\n\nfrom 0 to 10: 把“你好”改成“再见”'
    asked = [
        request("one", "wide.png", text),
        request("two", text, "small.png", "tall.png", " Yes?"),
        request("none", text),
    ]
    lines = []
    for name in ["Qwen2-VL-2B", "Qwen2.5-VL-3B", "Qwen2.5-VL-7B", "Qwen3-VL-4B", "Qwen3-VL-8B", "llava-1.5-7b-hf"]:
        checkpoint = f"{name}-Instruct" if name.startswith("Qwen") else name
        with tempfile.TemporaryDirectory() as scratch:
            files = [vocabulary / "vocab.json", vocabulary / "merges.txt"] if name.startswith("Qwen") else []
            for file in [*files, *(published / checkpoint).iterdir()]:
                shutil.copyfile(file, Path(scratch) / file.name)
            processor = tf.AutoProcessor.from_pretrained(scratch)
        for one in asked:
            ids = encode(processor, one, FIXTURES, " 10")["input_ids"][0]
            runs = zip(*(column.tolist() for column in ids.unique_consecutive(return_counts=True)), strict=True)
            lines.append({"checkpoint": checkpoint, **one, "reply": " 10", "ids_and_counts": list(runs)})
    write_lines(FIXTURES / "published-tokens.jsonl", lines)


def sizes(published: Path) -> None:
    lines = []
    for folder in sorted([*published.glob("Qwen*-VL-*"), *published.glob("llava*")]):
        with torch.device("meta"):
            model = tf.AutoModelForImageTextToText.from_config(tf.AutoConfig.from_pretrained(folder))
        text, attention = model.config.text_config, model.model.language_model.layers[0].self_attn
        decoder = [text.num_hidden_layers, text.hidden_size, text.intermediate_size, text.num_attention_heads]
        # LLaVA reads its tower's last block but one.
        unused = ("encoder.layers.23.", "post_layernorm")
        used = sum(
            weight.numel() for name, weight in model.named_parameters() if not any(part in name for part in unused)
        )
        decoder += [text.num_key_value_heads, attention.head_dim]
        lines.append({"checkpoint": folder.name, "decoder": decoder, "parameters_in_use": used})
    write_lines(FIXTURES / "published-sizes.jsonl", lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["tiny", "text", "smolvlm", "published"])
    parser.add_argument("folder", nargs="?", type=Path)
    arguments = parser.parse_args()
    FIXTURES.mkdir(parents=True, exist_ok=True)
    if arguments.what == "published":
        tokens(arguments.folder)
        sizes(arguments.folder)
    else:
        {"tiny": tiny, "text": text, "smolvlm": smolvlm}[arguments.what]()


if __name__ == "__main__":
    main()
