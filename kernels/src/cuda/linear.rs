//! A linear layer on the GPU: at most a norm, a matrix product and an activation.

use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::quantized::QTensor;
use candle_core::{DType, Tensor};
use rayon::prelude::*;

use super::launch::{Activate, Address, BLOCK_THREADS, Dequantize, Gpu, MatrixProduct, Normalize};
use super::{Operand, Queue};
use crate::{Activation, Linear, LinearWeights, Purpose, Quantization};

/// Quantized weights are expanded for each product, about this many at a time. The emulator's layers are tiny.
const SLICE_WEIGHTS: usize = if cfg!(feature = "cuda") { 1 << 26 } else { 1 << 14 };

pub struct GpuLinear<G> {
    queue: Arc<Queue<G>>,
    inputs: usize,
    /// Padded with zeros, to the alignment of cuBLAS's fast kernels or to whole quantized blocks.
    padded_inputs: usize,
    outputs: usize,
    /// The norm's weight and bias, and its epsilon.
    norm: ([Operand; 2], f32),
    /// The matrix in slices of whole rows, each with its number of rows.
    slices: Vec<(Operand, usize)>,
    quantization: Option<Quantization>,
    bias: Operand,
    activation: Option<Activation>,
    gated: bool,
    output_dtype: DType,
}

impl<G: Gpu> GpuLinear<G> {
    pub(super) fn new(
        queue: Arc<Queue<G>>,
        weights: LinearWeights,
        quantization: Option<Quantization>,
    ) -> Result<Self> {
        let (inputs, outputs) = weights.widths()?;
        let quantization = weights.purpose.allows(quantization);
        let padded_inputs = inputs.next_multiple_of(quantization.map_or(8, |bits| bits.block_format().block_size()));
        let matrix = weights.weight.pad_with_zeros(1, 0, padded_inputs - inputs)?;
        let upload = |tensor: Option<&Tensor>, dtype| {
            queue.operand(tensor.map(|tensor| tensor.to_device(queue.gpu.device())).transpose()?.as_ref(), dtype)
        };
        let slices = match quantization {
            None => vec![(upload(Some(&matrix), queue.dtype())?, matrix.dim(0)?)],
            Some(bits) => {
                let slices = in_rows(&matrix, (SLICE_WEIGHTS / padded_inputs).max(1).next_multiple_of(8))?;
                let upload_slice =
                    |slice: &Tensor| Ok((upload(Some(&quantize(slice, bits)?), DType::U8)?, slice.dim(0)?));
                slices.iter().map(upload_slice).collect::<Result<_>>()?
            }
        };
        let norm = weights.norm.as_ref();
        let norm_parts = [
            upload(norm.map(|norm| &norm.weight), DType::F32)?,
            upload(norm.and_then(|norm| norm.bias.as_ref()), DType::F32)?,
        ];
        let is_wide = weights.purpose == Purpose::Logits && weights.bias.is_none() && weights.activation.is_none();
        Ok(Self {
            inputs,
            padded_inputs,
            outputs,
            norm: (norm_parts, norm.map_or(0.0, |norm| norm.epsilon)),
            slices,
            quantization,
            bias: upload(weights.bias.as_ref(), queue.dtype())?,
            activation: weights.activation,
            gated: weights.gated,
            output_dtype: if is_wide { DType::F32 } else { queue.dtype() },
            queue,
        })
    }

    /// Normalises and pads the input, if it needs either.
    fn prepare(&self, input: Address, rows: usize) -> Result<Option<(Tensor, Address)>> {
        let ([weight, bias], epsilon) = (self.norm.0.each_ref().map(|part| part.address), self.norm.1);
        if weight == 0 && self.padded_inputs == self.inputs {
            return Ok(None);
        }
        let (prepared, output) = self.queue.empty(rows, self.padded_inputs, self.queue.dtype())?;
        let (width, padded_width) = (self.inputs as u32, self.padded_inputs as u32);
        let parameters = Normalize { input, weight, bias, output, width, padded_width, epsilon, unused: 0 };
        // SAFETY: `forward` checked the input's shape, and `widths` the norm's.
        unsafe { self.queue.launch("normalize", [rows, 1], parameters) }?;
        Ok(Some((prepared, output)))
    }

    fn expand(&self, slice: &Operand, outputs: usize, bits: Quantization) -> Result<(Tensor, Address)> {
        let (expanded, output) = self.queue.empty(outputs, self.padded_inputs, self.queue.dtype())?;
        let (count, bits) = (outputs * self.padded_inputs, if bits == Quantization::Q8 { 8 } else { 4 });
        let parameters = Dequantize { blocks: slice.address, output, count: count as u32, bits };
        // SAFETY: the slice holds `count` weights in that format.
        unsafe { self.queue.launch("dequantize", [count.div_ceil(8 * BLOCK_THREADS), 1], parameters) }?;
        Ok((expanded, output))
    }

    fn multiply(&self, input: Address, rows: usize, residual: Address, gelu: bool) -> Result<(Tensor, Address)> {
        let (dtype, output_dtype) = (self.queue.dtype(), self.output_dtype);
        let output_stride = self.slices.iter().map(|slice| slice.1).sum();
        let (result, output) = self.queue.empty(rows, output_stride, output_dtype)?;
        let mut done = 0;
        for (slice, outputs) in &self.slices {
            let expanded = self.quantization.map(|bits| self.expand(slice, *outputs, bits)).transpose()?;
            let onward = |address: Address| {
                if address == 0 { 0 } else { address + (done * output_dtype.size_in_bytes()) as u64 }
            };
            let product = MatrixProduct {
                rows,
                inputs: self.padded_inputs,
                outputs: *outputs,
                output_stride,
                dtype,
                output_dtype,
                input,
                weight: expanded.as_ref().map_or(slice.address, |expanded| expanded.1),
                bias: onward(self.bias.address),
                residual: onward(residual),
                output: onward(output),
                gelu,
            };
            // SAFETY: the slices' columns add up to the output's, and the shapes were checked.
            unsafe { self.queue.gpu.multiply(&product) }?;
            done += outputs;
        }
        Ok((result, output))
    }
}

impl<G: Gpu> Linear for GpuLinear<G> {
    fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let (rows, inputs) = x.dims2()?;
        ensure!(inputs == self.inputs, "a layer of {} inputs got {inputs}", self.inputs);
        ensure!(
            residual.is_none_or(|residual| residual.dims() == [rows, self.outputs]),
            "a residual of the wrong shape"
        );
        let (x, residual) =
            (self.queue.operand(Some(x), self.queue.dtype())?, self.queue.operand(residual, self.output_dtype)?);
        let prepared = self.prepare(x.address, rows)?;
        let input = prepared.as_ref().map_or(x.address, |prepared| prepared.1);

        let activation = match self.activation {
            None => return Ok(self.multiply(input, rows, residual.address, false)?.0),
            Some(Activation::GeluTanh) if !self.gated && residual.address == 0 => {
                return Ok(self.multiply(input, rows, 0, true)?.0);
            }
            Some(Activation::Silu) => 0,
            Some(Activation::Gelu) => 1,
            Some(Activation::GeluTanh) => 2,
            Some(Activation::QuickGelu) => 3,
        };
        let (_product, input) = self.multiply(input, rows, 0, false)?;
        let (result, output) = self.queue.empty(rows, self.outputs, self.output_dtype)?;
        let (width, gated) = (self.outputs as u32, self.gated.into());
        let parameters = Activate { input, residual: residual.address, output, width, activation, gated, unused: 0 };
        // SAFETY: the product has the output's width, or twice that if gated.
        unsafe { self.queue.launch("activate", [rows, 1], parameters) }?;
        Ok(result)
    }
}

fn in_rows(matrix: &Tensor, count: usize) -> Result<Vec<Tensor>> {
    let rows = matrix.dim(0)?;
    (0..rows).step_by(count).map(|first| Ok(matrix.narrow(0, first, count.min(rows - first))?)).collect()
}

/// The bytes of candle's own block formats, made on all cores.
fn quantize(matrix: &Tensor, bits: Quantization) -> Result<Tensor> {
    // candle quantizes a tensor's whole storage, so each part needs its own.
    let bytes_of =
        |part: &Tensor| Ok(QTensor::quantize(&part.force_contiguous()?, bits.block_format())?.data()?.into_owned());
    let bytes = in_rows(matrix, 64)?.par_iter().map(bytes_of).collect::<Result<Vec<_>>>()?.concat();
    Ok(Tensor::new(bytes, matrix.device())?)
}
