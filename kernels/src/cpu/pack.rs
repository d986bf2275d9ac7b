//! Weights rearranged once, at load time, into the order in which the product loop reads them.
//!
//! Outputs are cut into panels of `Simd::PANEL` columns, and inputs into chunks. A panel's chunk is a list of lines,
//! each holding one word of every column.

use std::ops::Range;

use anyhow::Result;
use candle_core::{DType, Tensor};
use half::bf16;
use rayon::prelude::*;

use super::buffer::{Elements, Floats, Words};
use super::quantize::{self, NIBBLE_GROUP, NIBBLE_GROUP_WORDS, ROTATION};
use super::simd::Simd;
use super::tile::{Bf16, Float};

/// Inputs multiplied before the sums go back to memory. As integers they also share a scale.
pub const CHUNK: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    Bf16,
    /// A chunk begins with a line of scales, as it does at 8 bits.
    Int16,
    Int8,
    Int4,
}

impl Format {
    /// Lines that a chunk of `inputs` takes.
    pub const fn lines(self, inputs: usize) -> usize {
        match self {
            Self::F32 => inputs,
            Self::Bf16 => inputs / 2,
            Self::Int16 => 1 + inputs / 2,
            Self::Int8 => 1 + inputs / 4,
            Self::Int4 => inputs / NIBBLE_GROUP * NIBBLE_GROUP_WORDS,
        }
    }

    pub fn bytes_per_weight(self) -> f64 {
        (4 * self.lines(CHUNK)) as f64 / CHUNK as f64
    }

    /// One column's words for one chunk.
    #[inline(always)]
    fn encode<S: Simd>(self, s: S, weights: &[f32], words: &mut [f32]) {
        match self {
            Self::F32 => words.copy_from_slice(weights),
            Self::Bf16 => Bf16::encode(weights, words),
            Self::Int16 => words[0] = quantize::to_shorts(weights, bytemuck::cast_slice_mut(&mut words[1..])),
            Self::Int8 => {
                words[0] = quantize::to_bytes(s, weights, S::WEIGHT_OFFSET, bytemuck::cast_slice_mut(&mut words[1..]));
            }
            Self::Int4 => {
                for (group, to) in weights.as_chunks().0.iter().zip(words.as_chunks_mut().0) {
                    *to = quantize::to_nibbles(group);
                }
            }
        }
    }
}

/// The chunks of a row of `inputs`, padded with zeros to whole rotation blocks.
#[inline(always)]
pub fn chunks(inputs: usize) -> impl Iterator<Item = Range<usize>> {
    let padded = inputs.next_multiple_of(ROTATION);
    (0..padded).step_by(CHUNK).map(move |start| start..padded.min(start + CHUNK))
}

/// Which row of the weight matrix each column of each panel holds.
#[derive(Clone, Copy)]
pub struct Columns {
    pub outputs: usize,
    /// A gated panel holds gates in its first half and their partners in the second.
    pub gated: bool,
}

impl Columns {
    #[inline(always)]
    pub fn outputs_per_panel<S: Simd>(self) -> usize {
        if self.gated { S::PANEL / 2 } else { S::PANEL }
    }

    pub fn panels<S: Simd>(self) -> usize {
        self.outputs.div_ceil(self.outputs_per_panel::<S>())
    }

    /// `None` for padding.
    pub fn weight_row<S: Simd>(self, panel: usize, column: usize) -> Option<usize> {
        let width = self.outputs_per_panel::<S>();
        let output = panel * width + column % width;
        (output < self.outputs).then_some(output + column / width * self.outputs)
    }
}

pub struct Panels {
    words: Words,
    words_per_panel: usize,
}

/// Checkpoints are mostly bf16, and a wide copy of a large matrix would raise the peak of memory.
enum Source {
    Narrow(Elements<bf16>),
    Half(Elements<half::f16>),
    Wide(Floats),
}

impl Source {
    #[inline(always)]
    fn read(&self, elements: Range<usize>, to: &mut [f32]) {
        match self {
            Self::Narrow(all) => {
                for (wide, narrow) in to.iter_mut().zip(&all[elements]) {
                    *wide = f32::from_bits(u32::from(narrow.to_bits()) << 16);
                }
            }
            Self::Half(all) => half::slice::HalfFloatSliceExt::convert_to_f32_slice(&all[elements], to),
            Self::Wide(all) => to.copy_from_slice(&all[elements]),
        }
    }
}

impl Panels {
    pub fn new<S: Simd>(s: S, weight: &Tensor, columns: Columns, format: Format) -> Result<Self> {
        let (_, inputs) = weight.dims2()?;
        let source = match weight.dtype() {
            DType::BF16 => Source::Narrow(Elements::of(weight)?),
            DType::F16 => Source::Half(Elements::of(weight)?),
            _ => Source::Wide(Elements::of(weight)?),
        };
        let words_per_panel = chunks(inputs).map(|chunk| format.lines(chunk.len())).sum::<usize>() * S::PANEL;
        let mut words = Words::zeroed(columns.panels::<S>() * words_per_panel);
        words.par_chunks_exact_mut(words_per_panel).enumerate().for_each(|(panel, packed)| {
            s.run(
                #[inline(always)]
                || {
                    let mut lines = packed;
                    for chunk in chunks(inputs) {
                        let count = format.lines(chunk.len());
                        let present = chunk.start..chunk.end.min(inputs);
                        for column in 0..S::PANEL {
                            let Some(row) = columns.weight_row::<S>(panel, column) else { continue };
                            let (mut weights, mut encoded) = ([0.0; CHUNK], [0.0; CHUNK]);
                            let elements = row * inputs + present.start..row * inputs + present.end;
                            source.read(elements, &mut weights[..present.len()]);
                            format.encode(s, &weights[..chunk.len()], &mut encoded[..count]);
                            for (line, &word) in lines.chunks_exact_mut(S::PANEL).zip(&encoded[..count]) {
                                line[column] = word;
                            }
                        }
                        lines = &mut lines[count * S::PANEL..];
                    }
                },
            )
        });
        Ok(Self { words, words_per_panel })
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[f32] {
        &self.words[index * self.words_per_panel..][..self.words_per_panel]
    }
}
