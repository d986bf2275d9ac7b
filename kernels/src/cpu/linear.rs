//! A linear layer: the norm is fused into packing the input, and bias, activation and residual into writing the output.

use std::ops::Range;

use anyhow::{Result, ensure};
use candle_core::Tensor;
use rayon::prelude::*;

use super::buffer::{Disjoint, Floats, Words, filled_tensor, prefetch};
use super::math::{RowNorm, activate};
use super::pack::{CHUNK, Columns, Format, Panels, chunks};
use super::quantize::{self, ROTATION};
use super::simd::Simd;
use super::tile::{Bf16, Block, Dot, F32, Float, Int8, Int16, Product, Sums, TILE_ROWS, Widened};
use crate::{Activation, Linear, LinearWeights};

/// Most rows that pass through a panel together. Their packed inputs should stay in the second-level cache.
const BLOCK_ROWS: usize = 44 * TILE_ROWS;

/// Rows times panels in the largest share of work that another thread cannot take over.
const SHARE_ROWS: usize = 2 * BLOCK_ROWS;

/// The format of packed input rows.
#[derive(Clone, Copy, PartialEq)]
enum Input {
    F32,
    Bf16,
    /// After a chunk's integers come its scale, and what cancels any offset of the weights. Likewise at 8 bits.
    Int16,
    Int8,
}

impl Input {
    /// Words from one row's chunk to the next row's.
    #[inline(always)]
    const fn stride(self) -> usize {
        match self {
            Self::F32 => CHUNK,
            Self::Bf16 => CHUNK / 2,
            Self::Int16 => CHUNK / 2 + 2,
            Self::Int8 => CHUNK / 4 + 2,
        }
    }
}

pub struct PackedLinear<S> {
    simd: S,
    norm: Option<RowNorm>,
    inputs: usize,
    input: Input,
    format: Format,
    columns: Columns,
    panels: Panels,
    /// In the order of the panels' columns.
    bias: Vec<f32>,
    activation: Option<Activation>,
}

/// Input rows as `[chunk][row][word]`, so that the product loop reads them in one stream.
struct PackedRows {
    words: Tensor,
    rows: usize,
}

impl<S: Simd> PackedLinear<S> {
    pub fn new(simd: S, weights: LinearWeights, format: Format, in_bf16: bool) -> Result<Self> {
        let (inputs, outputs) = weights.widths()?;
        let columns = Columns { outputs, gated: weights.gated };
        let given_bias = weights.bias.as_ref().map(Floats::of).transpose()?;
        let bias = (0..columns.panels::<S>() * S::PANEL).map(|index| {
            let row = columns.weight_row::<S>(index / S::PANEL, index % S::PANEL);
            given_bias.as_ref().zip(row).map_or(0.0, |(bias, row)| bias[row])
        });
        let input = match format {
            Format::Int16 => Input::Int16,
            Format::Int8 => Input::Int8,
            Format::Bf16 | Format::Int4 if in_bf16 => Input::Bf16,
            _ => Input::F32,
        };
        Ok(Self {
            simd,
            norm: weights.norm.as_ref().map(RowNorm::new).transpose()?,
            inputs,
            input,
            format,
            columns,
            panels: Panels::new(simd, &weights.weight, columns, format)?,
            bias: bias.collect(),
            activation: weights.activation,
        })
    }

    fn pack_rows(&self, x: &[f32]) -> Result<PackedRows> {
        let (s, rows, stride) = (self.simd, x.len() / self.inputs, self.input.stride());
        let pack_all = |packed: Disjoint| {
            let new_scratch = || Words::zeroed(self.inputs.next_multiple_of(ROTATION));
            let each_row = x.par_chunks_exact(self.inputs).with_min_len(8).enumerate();
            each_row.for_each_init(new_scratch, |scratch, (row, values)| {
                s.run(
                    #[inline(always)]
                    || {
                        let ready = match &self.norm {
                            None if self.inputs.is_multiple_of(ROTATION) => values,
                            None => {
                                scratch[..self.inputs].copy_from_slice(values);
                                &scratch[..]
                            }
                            Some(norm) => {
                                norm.apply(values, scratch);
                                &scratch[..]
                            }
                        };
                        for (index, chunk) in chunks(self.inputs).enumerate() {
                            // SAFETY: the place belongs to this row and chunk alone.
                            unsafe { self.pack_chunk(&ready[chunk], packed.at((index * rows + row) * stride)) };
                        }
                    },
                )
            });
        };
        // SAFETY: `pack_chunk` writes a whole stride for each chunk of each row.
        let words = unsafe { filled_tensor(chunks(self.inputs).count() * rows, stride, pack_all) }?;
        Ok(PackedRows { words, rows })
    }

    /// # Safety
    /// `to` must be valid for writing one stride of words.
    #[inline(always)]
    unsafe fn pack_chunk(&self, values: &[f32], to: *mut f32) {
        #[inline(always)]
        unsafe fn write<const STRIDE: usize>(to: *mut f32, fill: impl FnOnce(&mut [f32; STRIDE])) {
            let mut words = [0.0; STRIDE];
            fill(&mut words);
            unsafe { to.cast::<[f32; STRIDE]>().write(words) };
        }
        // Whole chunks have a length that the compiler knows, and so need no call to copy them.
        let whole = <&[f32; CHUNK]>::try_from(values);
        unsafe {
            match (self.input, whole) {
                (Input::F32, Ok(whole)) => to.cast::<[f32; CHUNK]>().write(*whole),
                (Input::F32, _) => write::<CHUNK>(
                    to,
                    #[inline(always)]
                    |words| F32::encode(values, &mut words[..values.len()]),
                ),
                (Input::Bf16, Ok(whole)) => write::<{ CHUNK / 2 }>(
                    to,
                    #[inline(always)]
                    |words| Bf16::encode(whole, words),
                ),
                (Input::Bf16, _) => write::<{ CHUNK / 2 }>(
                    to,
                    #[inline(always)]
                    |words| Bf16::encode(values, words),
                ),
                (Input::Int16, _) => write::<{ Input::Int16.stride() }>(
                    to,
                    #[inline(always)]
                    |words| words[CHUNK / 2] = quantize::to_shorts(values, bytemuck::cast_slice_mut(words)),
                ),
                (Input::Int8, _) => write::<{ Input::Int8.stride() }>(
                    to,
                    #[inline(always)]
                    |words| {
                        let bytes = bytemuck::cast_slice_mut(&mut words[..CHUNK / 4]);
                        let step = quantize::to_bytes(self.simd, values, 0, bytes);
                        let total: i32 = bytes.iter().map(|&byte| i32::from(byte as i8)).sum();
                        words[CHUNK / 4] = step;
                        words[CHUNK / 4 + 1] = f32::from_bits((-total * S::WEIGHT_OFFSET) as u32);
                    },
                ),
            }
        }
    }

    /// Leaves the product of some rows with one panel in `scratch.sums`.
    fn multiply(&self, packed: &[f32], all_rows: usize, rows: Range<usize>, panel: usize, scratch: &mut Scratch) {
        let s = self.simd;
        let mut weights = self.panels.panel(panel);
        assert!(rows.len() * S::PANEL <= scratch.sums.len());
        for (index, chunk) in chunks(self.inputs).enumerate() {
            let (lines, later) = weights.split_at(self.format.lines(chunk.len()) * S::PANEL);
            weights = later;
            let stride = self.input.stride();
            let operands = Operands {
                left: &packed[(index * all_rows + rows.start) * stride..][..rows.len() * stride],
                inputs: chunk.len(),
                // Panels are adjacent too, so this is the next chunk even at the end of a panel.
                upcoming: (later.as_ptr(), self.format.lines(CHUNK) * S::PANEL / 16),
            };
            let block = Block { sums: scratch.sums.as_mut_ptr(), fresh: index == 0 };
            // SAFETY: `block` has room for the rows, as asserted above.
            unsafe {
                match (self.format, self.input) {
                    (Format::Int16, _) => operands.times_scaled::<S, Int16, { Input::Int16.stride() }>(s, lines, block),
                    (Format::Int8, _) => operands.times_scaled::<S, Int8, { Input::Int8.stride() }>(s, lines, block),
                    (Format::Bf16, Input::F32) => operands.times::<S, Widened, CHUNK>(s, lines, block),
                    (_, Input::Bf16) if S::HAS_BF16 => {
                        let lines = self.float_lines::<Bf16>(lines, operands.inputs, &mut scratch.expanded);
                        operands.times::<S, Bf16, { CHUNK / 2 }>(s, lines, block);
                    }
                    _ => {
                        let lines = self.float_lines::<F32>(lines, operands.inputs, &mut scratch.expanded);
                        operands.times::<S, F32, CHUNK>(s, lines, block);
                    }
                }
            }
        }
    }

    fn float_lines<'a, F: Float>(&self, lines: &'a [f32], inputs: usize, expanded: &'a mut [f32]) -> &'a [f32] {
        if self.format != Format::Int4 {
            return lines;
        }
        let (s, expanded) = (self.simd, &mut expanded[..inputs / F::PER_WORD * S::PANEL]);
        s.run(
            #[inline(always)]
            || quantize::expand_nibbles::<S, F>(s, lines, expanded),
        );
        expanded
    }

    /// Writes one panel's outputs for some rows.
    ///
    /// # Safety
    /// `output` must have room for `rows`, and no other thread may write these rows of this panel.
    #[inline(always)]
    unsafe fn write(&self, sums: &[f32], rows: Range<usize>, panel: usize, residual: Option<&[f32]>, output: Disjoint) {
        let s = self.simd;
        let Columns { outputs, gated } = self.columns;
        let width = self.columns.outputs_per_panel::<S>();
        let bias = &self.bias[panel * S::PANEL..][..S::PANEL];
        let present = width.min(outputs - panel * width);
        for (row, sums) in rows.zip(sums.chunks_exact(S::PANEL)) {
            for column in (0..present).step_by(S::LANES) {
                let mut value = s.add(s.load(&sums[column..]), s.load(&bias[column..]));
                if let Some(activation) = self.activation {
                    value = activate(s, value, activation);
                }
                if gated {
                    value = s.mul(value, s.add(s.load(&sums[width + column..]), s.load(&bias[width + column..])));
                }
                let at = row * outputs + panel * width + column;
                // Rows lie too far apart for the processor to foresee. The next panel needs these lines.
                prefetch(output.at(at + width));
                if let Some(residual) = residual {
                    prefetch(residual.as_ptr().wrapping_add(at + width));
                }
                if column + S::LANES <= present {
                    if let Some(residual) = residual {
                        value = s.add(value, s.load(&residual[at..]));
                    }
                    unsafe { s.store_to(output.at(at), value) };
                } else {
                    for (at, value) in (at..at + present - column).zip(s.lanes(value)) {
                        unsafe { output.at(at).write(residual.map_or(value, |residual| value + residual[at])) };
                    }
                }
            }
        }
    }
}

struct Scratch {
    sums: Words,
    expanded: Words,
}

impl<S: Simd> Linear for PackedLinear<S> {
    fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let ((rows, inputs), outputs) = (x.dims2()?, self.columns.outputs);
        ensure!(inputs == self.inputs, "a layer of {} inputs got {inputs}", self.inputs);
        ensure!(residual.is_none_or(|residual| residual.dims() == [rows, outputs]), "a residual of the wrong shape");
        let packed = self.pack_rows(&Floats::of(x)?)?;
        let words = Floats::of(&packed.words)?;
        let residual = residual.map(Floats::of).transpose()?;

        let block_rows = rows.div_ceil(rows.div_ceil(BLOCK_ROWS).max(1)).max(1).next_multiple_of(TILE_ROWS);
        let panels = self.columns.panels::<S>();
        let new_scratch = || Scratch {
            sums: Words::zeroed(block_rows * S::PANEL),
            expanded: Words::zeroed(if self.format == Format::Int4 { CHUNK * S::PANEL } else { 0 }),
        };
        let compute = |output| {
            // Short shares let a thread that is done help one that was held up, as by decoding a picture.
            let tasks =
                (0..rows.div_ceil(block_rows) * panels).into_par_iter().with_max_len((SHARE_ROWS / block_rows).max(1));
            tasks.for_each_init(new_scratch, |scratch, task| {
                let (first, panel) = (task / panels * block_rows, task % panels);
                let block = first..rows.min(first + block_rows);
                self.multiply(&words, packed.rows, block.clone(), panel, scratch);
                // SAFETY: each task has its own rows and panel.
                self.simd.run(
                    #[inline(always)]
                    || unsafe { self.write(&scratch.sums, block, panel, residual.as_deref(), output) },
                );
            });
        };
        // SAFETY: the tasks cover every row of every panel.
        unsafe { filled_tensor(rows, outputs, compute) }
    }
}

/// One chunk of some packed rows.
#[derive(Clone, Copy)]
struct Operands<'a> {
    left: &'a [f32],
    inputs: usize,
    upcoming: (*const f32, usize),
}

impl Operands<'_> {
    /// # Safety
    /// `sums` must be valid for all the rows and a whole panel, and `STRIDE` must be that of the rows.
    unsafe fn times<S: Simd, D: Dot, const STRIDE: usize>(self, s: S, lines: &[f32], sums: impl Sums<S>) {
        let depth = lines.len() / S::PANEL;
        assert!(depth * D::ROW_WORDS <= STRIDE);
        s.run(
            #[inline(always)]
            || {
                let product = Product {
                    left: self.left.as_ptr(),
                    rows: self.left.len() / STRIDE,
                    row_stride: STRIDE,
                    word_stride: 1,
                    panel: lines.as_ptr(),
                    vectors: S::VECTORS,
                    depth,
                    upcoming: self.upcoming,
                };
                unsafe { product.compute::<S, D>(s, sums) }
            },
        )
    }

    /// # Safety
    /// As for `times`.
    unsafe fn times_scaled<S: Simd, D: Dot, const STRIDE: usize>(self, s: S, lines: &[f32], block: Block) {
        let (scales, integers) = lines.split_at(S::PANEL);
        let sums = Rescaled::<STRIDE> { block, rows: self.left.as_ptr(), scales: scales.as_ptr() };
        unsafe { self.times::<S, D, STRIDE>(s, integers, sums) }
    }
}

/// Adds a chunk's integer sums to a block of floats.
#[derive(Clone, Copy)]
struct Rescaled<const STRIDE: usize> {
    block: Block,
    rows: *const f32,
    scales: *const f32,
}

impl<S: Simd, const STRIDE: usize> Sums<S> for Rescaled<STRIDE> {
    #[inline(always)]
    unsafe fn start(self, s: S, row: usize, _vector: usize) -> S::V {
        s.splat(unsafe { *self.rows.add((row + 1) * STRIDE - 1) })
    }

    #[inline(always)]
    unsafe fn finish(self, s: S, row: usize, vector: usize, sum: S::V) {
        unsafe {
            let row_scale = s.splat(*self.rows.add((row + 1) * STRIDE - 2));
            let product = s.mul(s.int_to_float(sum), s.load_from(self.scales.add(vector * S::LANES)));
            self.block.finish(s, row, vector, s.mul_add(product, row_scale, self.block.start(s, row, vector)));
        }
    }
}
