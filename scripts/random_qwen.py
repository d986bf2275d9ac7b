"""Seeded random weights at Qwen3-VL's published shapes. Speed and memory do not depend on what the weights say."""

from pathlib import Path

import torch
import transformers as tf

import tiny_models
import workloads

# Decoder width, MLP width, layers and heads; tower width, MLP width and depth; the blocks that deepstack taps.
SHAPES = {
    "qwen3-vl-8b": (4096, 12288, 36, 32, 1152, 4304, 27, [8, 16, 24]),
    "qwen3-vl-2b": (2048, 6144, 28, 16, 1024, 4096, 24, [5, 11, 17]),
    "qwen3-vl-tiny": (256, 512, 4, 8, 128, 256, 3, [0, 1, 2]),
}


def write(name: str, folder: Path, device: str) -> None:
    width, mlp_width, layers, heads, tower_width, tower_mlp_width, depth, taps = SHAPES[name]
    rope = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
    text = {
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151_936,
        "max_position_embeddings": 262_144,
        "rope_parameters": rope,
    }
    tower = {
        "hidden_size": tower_width,
        "intermediate_size": tower_mlp_width,
        "depth": depth,
        "num_heads": 16,
        "patch_size": 16,
        "out_hidden_size": width,
        "deepstack_visual_indexes": taps,
    }
    config, processor = tiny_models.qwen("Qwen3VL", text, tower, tied=name == "qwen3-vl-2b", corpus=workloads.TEXTS)
    processor.image_processor = tf.Qwen2VLImageProcessor(
        patch_size=16,
        size={"shortest_edge": 65_536, "longest_edge": 16_777_216},
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = tf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="5GB")
    processor.save_pretrained(folder)
