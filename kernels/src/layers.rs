//! Descriptions of layers, shared by every implementation.

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};

use crate::Quantization;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum Activation {
    #[serde(rename = "silu", alias = "swish")]
    Silu,
    #[serde(rename = "gelu")]
    Gelu,
    #[serde(rename = "gelu_pytorch_tanh", alias = "gelu_new")]
    GeluTanh,
    #[serde(rename = "quick_gelu")]
    QuickGelu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NormKind {
    Layer,
    Rms,
}

/// A normalisation over the last dimension. Its tensors are f32, on the kernels' device.
#[derive(Clone, Debug)]
pub struct Norm {
    pub weight: Tensor,
    /// Present for a layer norm, absent for an RMS norm.
    pub bias: Option<Tensor>,
    pub epsilon: f32,
}

impl Norm {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let wide = x.to_dtype(DType::F32)?.contiguous()?;
        let normed = match &self.bias {
            Some(bias) => candle_nn::ops::layer_norm(&wide, &self.weight, bias, self.epsilon)?,
            None => candle_nn::ops::rms_norm(&wide, &self.weight, self.epsilon)?,
        };
        Ok(normed.to_dtype(x.dtype())?)
    }
}

/// A linear layer with the operations around it that an implementation may fuse.
#[derive(Clone, Debug)]
pub struct LinearWeights {
    pub norm: Option<Norm>,
    /// `[outputs, inputs]` in host memory, in any float type.
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    pub activation: Option<Activation>,
    /// The first half of the outputs is activated and multiplies the second half.
    pub gated: bool,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Hidden,
    /// Reads pixels. It is small and everything depends on it, so it is never quantized.
    Pixels,
    /// Gives logits, which may come out in f32: in bf16 a probability would move in steps of 13%.
    Logits,
}

impl Purpose {
    pub(crate) fn allows(self, quantization: Option<Quantization>) -> Option<Quantization> {
        quantization.filter(|_| self != Self::Pixels)
    }
}

impl LinearWeights {
    /// The widths of the layer's input and of its result.
    pub(crate) fn widths(&self) -> Result<(usize, usize)> {
        let (rows, inputs) = self.weight.dims2()?;
        ensure!(rows > 0 && inputs > 0, "a linear layer is empty");
        ensure!(!self.gated || rows % 2 == 0, "a gated layer needs an even number of outputs");
        ensure!(self.bias.iter().all(|bias| bias.dims() == [rows]), "the bias does not match the layer's outputs");
        let norm_tensors = self.norm.iter().flat_map(|norm| norm.bias.iter().chain([&norm.weight]));
        ensure!(norm_tensors.into_iter().all(|part| part.dims() == [inputs]), "the norm does not match the inputs");
        Ok((inputs, if self.gated { rows / 2 } else { rows }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub query: usize,
    pub key_value: usize,
    pub size: usize,
}

impl Heads {
    /// Query heads that share one key-value head.
    pub fn group(self) -> usize {
        self.query / self.key_value
    }

    pub fn query_width(self) -> usize {
        self.query * self.size
    }

    pub fn key_width(self) -> usize {
        self.key_value * self.size
    }

    pub fn fused_width(self) -> usize {
        self.query_width() + 2 * self.key_width()
    }
}

/// Rotary position tables, `[rows, head size / 2]` in f32. Element `i` of a head turns with element `i + size / 2`.
#[derive(Clone, Debug)]
pub struct Rotary {
    pub cos: Tensor,
    pub sin: Tensor,
}

impl Rotary {
    /// Each frequency is a pair: which of a position's coordinates it follows, and its radians per step.
    pub fn new<const AXES: usize>(
        positions: &[[u32; AXES]],
        frequencies: &[(u32, f32)],
        device: &Device,
    ) -> Result<Self> {
        let coordinates = positions.as_flattened().iter().map(|&coordinate| coordinate as f32).collect();
        let coordinates = Tensor::from_vec(coordinates, (positions.len(), AXES), device)?;
        let axes = Tensor::from_iter(frequencies.iter().map(|frequency| frequency.0), device)?;
        let rates = Tensor::from_iter(frequencies.iter().map(|frequency| frequency.1), device)?;
        let angles = coordinates.index_select(&axes, 1)?.broadcast_mul(&rates)?;
        Ok(Self { cos: angles.cos()?, sin: angles.sin()? })
    }
}

/// The input of attention: each row holds its queries, then its keys, then its values.
pub struct Qkv<'a> {
    pub rows: &'a Tensor,
    pub heads: Heads,
    /// RMS norms of each query head and of each key head, applied before the rotation.
    pub head_norms: Option<&'a [Norm; 2]>,
    pub rotary: Option<&'a Rotary>,
}

impl Qkv<'_> {
    /// The number of rows, after checking every shape that the unsafe paths rely on.
    pub(crate) fn checked_rows(&self) -> Result<usize> {
        let (rows, width) = self.rows.dims2()?;
        let Heads { query, key_value, size } = self.heads;
        ensure!(size > 0 && size % 2 == 0, "the head size must be even, not {size}");
        ensure!(query > 0 && query.is_multiple_of(key_value), "{query} heads cannot share {key_value} key heads");
        ensure!(width == self.heads.fused_width(), "rows of width {width} do not match {:?}", self.heads);
        if let Some(Rotary { cos, sin }) = self.rotary {
            ensure!(cos.dims() == [rows, size / 2] && sin.dims() == cos.dims(), "rotary tables of the wrong shape");
        }
        let fits = |norm: &Norm| norm.weight.dims() == [size] && norm.bias.is_none();
        ensure!(self.head_norms.into_iter().flatten().all(fits), "head norms must be RMS norms of the head size");
        Ok(rows)
    }

    pub(crate) fn checked_segments(&self, segments: &[usize]) -> Result<usize> {
        let rows = self.checked_rows()?;
        ensure!(segments.iter().sum::<usize>() == rows && !segments.contains(&0), "segments must cover the rows");
        Ok(rows)
    }
}
