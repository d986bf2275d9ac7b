"""Small seeded checkpoints of every family, with vocabularies and chat templates in each family's style."""

import json
from collections.abc import Sequence
from typing import Any

import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

CORPUS = (
    "Yes No Is the image a red circle or a blue square? Describe it. Which score is higher? "
    '{"score": [10], "reasoning": ""}'
)

SMOL_TEMPLATE = (
    "<|im_start|>{% for m in messages %}{{ m.role | capitalize }}:{% for p in m.content %}"
    "{{ '<image>' if p.type == 'image' else ' ' + p.text }}{% endfor %}<end_of_utterance>\n{% endfor %}Assistant:"
)
QWEN_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for p in m.content %}"
    "{{ p.text if 'text' in p else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
LLAVA_TEMPLATE = (
    "{% for m in messages %}{{ m.role.upper() }}: {% for p in m.content if p.type == 'image' %}<image>{{ '\\n' }}"
    "{% endfor %}{% for p in m.content if p.type == 'text' %}{% generation %}{{ p.text }} {% endgeneration %}"
    "{% endfor %}{% endfor %}ASSISTANT:"
)
TEXT_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% endfor %}"
    "<|im_start|>assistant\n{% if enable_thinking is false %}Now: {% endif %}"
)
ONEVISION_TEMPLATE = QWEN_TEMPLATE.replace("<|vision_start|><|image_pad|><|vision_end|>", "<image>")

DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 4096,
}
TOWER = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 4}
QWEN_TOWER = {"depth": 3, "num_heads": 2, "patch_size": 4}


def train(
    pre_tokenizer: Any, alphabet: list[str], first_tokens: list[str], corpus: Sequence[str] = ()
) -> dict[str, Any]:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), pre_tokenizer])
    trainer = trainers.BpeTrainer(
        vocab_size=2000 if corpus else 420, initial_alphabet=alphabet, special_tokens=first_tokens, show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS, *corpus], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(pair) for pair in model["merges"]]}


def byte_tokenizer(kind: Any, end: str, special: list[str], corpus: Sequence[str] = ()) -> Any:
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = kind(**train(words, words.alphabet(), ["<|endoftext|>"], corpus), eos_token=end)
    tokenizer.add_tokens(["<|im_start|>", *special], special_tokens=True)
    return tokenizer


def llama_tokenizer() -> Any:
    first_tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    learned = train(pre_tokenizers.Metaspace(), [chr(code) for code in range(33, 127)], first_tokens)
    tokenizer = tf.LlamaTokenizer(**learned, add_bos_token=True, pad_token="<unk>")
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    return tokenizer


def decoder(tokenizer: Any, **own: Any) -> dict[str, Any]:
    ends = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "pad_token_id": None}
    return {**DECODER, "vocab_size": len(tokenizer), **ends, **own}


def smolvlm() -> tuple[Any, Any]:
    tags = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    special = ["<image>", "<fake_token_around_image>", "<global-img>", *tags]
    tokenizer = byte_tokenizer(tf.GPT2Tokenizer, "<end_of_utterance>", special)
    config = tf.Idefics3Config(
        text_config=decoder(tokenizer, model_type="llama"),
        vision_config={**TOWER, "image_size": 32},
        scale_factor=4,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=0,
    )
    images = tf.Idefics3ImageProcessor(size={"longest_edge": 96}, max_image_size={"longest_edge": 32})
    return config, tf.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=SMOL_TEMPLATE)


def qwen(
    name: str, text: dict[str, Any], tower: dict[str, Any], tied: bool = False, corpus: Sequence[str] = ()
) -> tuple[Any, Any]:
    special = {
        "vision_start": "<|vision_start|>",
        "vision_end": "<|vision_end|>",
        "image": "<|image_pad|>",
        "video": "<|video_pad|>",
    }
    tokenizer = byte_tokenizer(tf.Qwen2Tokenizer, "<|im_end|>", list(special.values()), corpus)
    ids = {f"{role}_token_id": tokenizer.convert_tokens_to_ids(token) for role, token in special.items()}
    config = getattr(tf, f"{name}Config")(
        text_config=decoder(tokenizer, **text), vision_config={**QWEN_TOWER, **tower}, tie_word_embeddings=tied, **ids
    )
    images = tf.Qwen2VLImageProcessor(patch_size=4, size={"shortest_edge": 32 * 32, "longest_edge": 80 * 80})
    return config, getattr(tf, f"{name}Processor")(
        images, tokenizer, tf.Qwen2VLVideoProcessor(), chat_template=QWEN_TEMPLATE
    )


def llava(name: str, image_processor: Any, **own: Any) -> tuple[Any, Any]:
    tokenizer = llama_tokenizer()
    config = getattr(tf, f"{name}Config")(
        text_config=decoder(tokenizer, model_type="mistral" if own else "llama", num_key_value_heads=2),
        vision_config={**TOWER, "model_type": "clip_vision_model", "image_size": 24},
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        **own,
    )
    images = image_processor(size={"shortest_edge": 24}, crop_size={"height": 24, "width": 24}, **own)
    settings = {"patch_size": 4, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    return config, getattr(tf, f"{name}Processor")(images, tokenizer, chat_template=LLAVA_TEMPLATE, **settings)


def onevision() -> tuple[Any, Any]:
    tokenizer = byte_tokenizer(tf.Qwen2Tokenizer, "<|im_end|>", ["<image>", "<video>"])
    # As in the real model, a tile is not a whole number of patches, and large pictures have their features shrunk.
    canvases = [[26 * rows, 26 * columns] for rows in range(1, 5) for columns in range(1, 5)]
    config = tf.LlavaOnevisionConfig(
        text_config=decoder(tokenizer, model_type="qwen2"),
        vision_config={**TOWER, "model_type": "siglip_vision_model", "image_size": 26, "vision_use_head": False},
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        video_token_index=tokenizer.convert_tokens_to_ids("<video>"),
        image_grid_pinpoints=canvases,
        vision_aspect_ratio="anyres_max_4",
    )
    images = tf.LlavaOnevisionImageProcessor(size={"height": 26, "width": 26}, image_grid_pinpoints=canvases)
    settings = {"num_image_tokens": 36, "vision_feature_select_strategy": "full", "vision_aspect_ratio": "anyres_max_4"}
    videos = tf.LlavaOnevisionVideoProcessor()
    return config, tf.LlavaOnevisionProcessor(images, tokenizer, videos, chat_template=ONEVISION_TEMPLATE, **settings)


def families() -> dict[str, tuple[Any, Any]]:
    """Each family's config and processor."""

    def rope(*sections: int) -> dict[str, Any]:
        return {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": list(sections)}}

    widths = {"hidden_size": 32, "intermediate_size": 44, "out_hidden_size": 32}
    canvases = [[24, 48], [48, 24], [48, 48], [72, 24], [24, 72]]
    return {
        "smolvlm": smolvlm(),
        "qwen2-vl": qwen("Qwen2VL", rope(2, 3, 3), {"embed_dim": 16, "hidden_size": 32, "mlp_ratio": 2}),
        "qwen2.5-vl": qwen("Qwen2_5_VL", rope(2, 3, 3), {**widths, "window_size": 24, "fullatt_block_indexes": [1]}),
        "qwen3-vl": qwen(
            "Qwen3VL",
            {"head_dim": 24, **rope(6, 3, 3)},
            {**widths, "num_position_embeddings": 49, "deepstack_visual_indexes": [0, 1]},
            tied=True,
        ),
        "llava-1.5": llava("Llava", tf.CLIPImageProcessor),
        "llava-next": llava("LlavaNext", tf.LlavaNextImageProcessor, image_grid_pinpoints=canvases),
        "llava-onevision": onevision(),
    }


def text_families() -> dict[str, tuple[Any, Any]]:
    """Each text-only family's config and tokenizer."""
    tokenizer = byte_tokenizer(tf.Qwen2Tokenizer, "<|im_end|>", [])
    tokenizer.chat_template = TEXT_TEMPLATE
    slowed = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
    rope = {"rope_type": "llama3", "rope_theta": 100.0, **slowed}
    return {
        "llama-text": (tf.LlamaConfig(**decoder(tokenizer, rope_parameters=rope)), tokenizer),
        "qwen2-text": (tf.Qwen2Config(**decoder(tokenizer)), tokenizer),
        "qwen3-text": (tf.Qwen3Config(**decoder(tokenizer, head_dim=24, tie_word_embeddings=True)), tokenizer),
    }


@torch.no_grad()
def randomize(named_parameters: Any, spread: float = 1.0) -> None:
    """Weights large enough for every part to matter, and exact in bf16. The library's own start near zero."""
    for name, weight in named_parameters:
        if weight.ndim > 1:
            weight.normal_(0, spread * (0.5 if "embed" in name and "patch" not in name else weight[0].numel() ** -0.5))
        else:
            weight.normal_(0 if name.endswith("bias") else 1, 0.2)
        weight.copy_(weight.bfloat16())
