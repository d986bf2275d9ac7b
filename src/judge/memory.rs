//! How much memory a judge needs, and how to use what is left.

use anyhow::{Result, bail};
use bytesize::ByteSize;
use candle_core::DType;
use imjudge_kernels::{Kernels, free_memory};
use imjudge_models::{DecoderConfig, Model};

use super::Source;
use crate::engine::{LOGIT_ROWS, Limits};

/// The smallest pool worth having: a large picture, a rubric and a reply.
const MIN_SLOTS: usize = 2048;

/// Judges to suggest, largest first, with the number of weights in their matrices.
const SMALLER_JUDGES: [(&str, f64); 4] = [
    ("Qwen/Qwen3-VL-8B-Instruct", 8.2e9),
    ("Qwen/Qwen3-VL-4B-Instruct", 4.5e9),
    ("Qwen/Qwen3-VL-2B-Instruct", 2.2e9),
    ("HuggingFaceTB/SmolVLM-500M-Instruct", 0.5e9),
];

fn bytes_per_slot(config: &DecoderConfig, kernels: &dyn Kernels) -> usize {
    2 * config.layers * config.heads.key_width() * kernels.cache_element_bytes()
}

/// Room for a step's activations and logits.
fn working_bytes(config: &DecoderConfig, kernels: &dyn Kernels) -> usize {
    let per_row = 3 * config.mlp_width + 8 * config.width;
    kernels.batch_rows() * per_row * kernels.dtype().size_in_bytes()
        + 3 * LOGIT_ROWS * config.vocabulary * size_of::<f32>()
}

/// The least memory in which the judge runs. It needs the checkpoint's config alone.
pub fn needed(source: &Source, kernels: &dyn Kernels) -> Result<u64> {
    let (checkpoint, config) = (&source.checkpoint, &source.checkpoint.decoder);
    // Merged weights are no longer exact in the checkpoint's narrow type.
    let stored = if source.has_adapter() { DType::F32 } else { checkpoint.stored_type() };
    let weights = Model::survey(checkpoint)?.matrix_weights as f64 * kernels.bytes_per_weight(stored);
    Ok(weights as u64 + (MIN_SLOTS * bytes_per_slot(config, kernels) + working_bytes(config, kernels)) as u64)
}

pub(super) fn check_fits(name: &str, source: &Source, kernels: &dyn Kernels) -> Result<()> {
    let (needed, free) = (needed(source, kernels)?, free_memory(kernels.device())?);
    if needed <= free {
        return Ok(());
    }
    let fits = |weights: f64| 1.25 * weights * kernels.bytes_per_weight(DType::BF16) < free as f64;
    let fitting: Vec<_> =
        SMALLER_JUDGES.iter().filter(|judge| judge.0 != name && fits(judge.1)).map(|judge| judge.0).collect();
    let others =
        if fitting.is_empty() { String::new() } else { format!(", or a judge that fits: {}", fitting.join(", ")) };
    let narrower = if kernels.bytes_per_weight(DType::F32) >= 4.0 { "--dtype bf16, " } else { "" };
    bail!(
        "{name} needs about {:.2} of memory, but {:.2} is free. Try {narrower}--quantize q8 or q4{others}",
        ByteSize(needed).display().si(),
        ByteSize(free).display().si(),
    )
}

/// Sizes the pool from the memory that the loaded model leaves.
pub(super) fn limits(model: &Model, is_second: bool) -> Result<Limits> {
    let (config, kernels) = (&model.config, &*model.kernels);
    let spare = (free_memory(kernels.device())? as usize).saturating_sub(working_bytes(config, kernels));
    // A CPU gains nothing from more than a few prompts at a time, and shares its memory with everything else.
    let useful = match kernels.device().is_cpu() {
        _ if is_second => 8192,
        true => config.context.clamp(8192, 32_768),
        false => 1 << 17,
    };
    let slots = (spare / 3 * 2 / bytes_per_slot(config, kernels)).clamp(MIN_SLOTS, useful);
    Ok(Limits { slots, rows: kernels.batch_rows().min(slots), sharing: true })
}
