//! The vision transformer.

use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};
use imjudge_kernels::{Activation, Attention, Heads, Kernels, Linear, LinearWeights, NormKind, Purpose, Qkv, Rotary};
use serde::Deserialize;

use crate::block::{Block, BlockConfig, BlockNames};
use crate::loader::Loader;

/// How a checkpoint wants pixels scaled.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct PixelScale {
    pub image_mean: [f32; 3],
    pub image_std: [f32; 3],
}

impl Default for PixelScale {
    fn default() -> Self {
        Self { image_mean: [0.5; 3], image_std: [0.5; 3] }
    }
}

/// The convolution that turns patches into rows.
pub(crate) struct PatchLayer {
    pub module: &'static str,
    pub side: usize,
    /// Frames that a video model's patch spans. A still image fills them all.
    pub frames: Option<usize>,
    pub bias: bool,
    pub scale: PixelScale,
}

impl PatchLayer {
    /// Bytes less this are exact in every float type, so the rest of the scaling moves into the weights.
    const CENTRE: f32 = 128.0;

    fn load(&self, loader: &Loader, width: usize) -> Result<Box<dyn Linear>> {
        let shape: Vec<usize> = [width, 3].into_iter().chain(self.frames).chain([self.side; 2]).collect();
        let weight = loader.read(&format!("{}.weight", self.module), &shape)?;
        let bias = if self.bias { loader.read(&format!("{}.bias", self.module), &[width])? } else { None };
        let fold = |weight: Tensor| -> Result<LinearWeights> {
            let weight = weight.to_dtype(DType::F32)?.reshape((width, 3, (), self.side * self.side))?;
            let weight = weight.sum(2)?.transpose(1, 2)?.contiguous()?;
            let mean = Tensor::new(&self.scale.image_mean, &Device::Cpu)?;
            let gain = Tensor::new(&self.scale.image_std, &Device::Cpu)?.recip()?;
            let at_centre = (mean.affine(-1.0, f64::from(Self::CENTRE) / 255.0)? * &gain)?;
            let mut offset = weight.broadcast_mul(&at_centre)?.flatten_from(1)?.sum(1)?;
            if let Some(bias) = &bias {
                offset = (offset + bias.to_dtype(DType::F32)?)?;
            }
            let weight = weight.broadcast_mul(&(gain / 255.0)?)?.flatten_from(1)?;
            Ok(LinearWeights {
                norm: None,
                weight,
                bias: Some(offset),
                activation: None,
                gated: false,
                purpose: Purpose::Pixels,
            })
        };
        loader.prepare(weight.map(fold).transpose()?)
    }
}

pub(crate) struct Tower {
    pub kernels: Arc<dyn Kernels>,
    heads: Heads,
    attention: Box<dyn Attention>,
    patch_bytes: usize,
    patches: Box<dyn Linear>,
    blocks: Vec<Block>,
}

/// A tower's block: every layer has a bias, and every head its own keys.
pub(crate) fn tower_block(
    names: BlockNames,
    [width, mlp_width, heads]: [usize; 3],
    (norm, epsilon): (NormKind, f32),
    activation: Activation,
) -> Result<BlockConfig> {
    ensure!(width > 0 && width.is_multiple_of(heads), "a tower of width {width} cannot have {heads} heads");
    let heads = Heads { query: heads, key_value: heads, size: width / heads };
    let (qkv_bias, out_bias, mlp_bias) = (true, true, true);
    Ok(BlockConfig { names, width, mlp_width, heads, norm, epsilon, activation, qkv_bias, out_bias, mlp_bias })
}

impl Tower {
    pub fn load(
        loader: &Loader,
        patches: &PatchLayer,
        prefix: &str,
        depth: usize,
        block: &BlockConfig,
    ) -> Result<Self> {
        let blocks = (0..depth).map(|index| Block::load(loader, &format!("{prefix}.{index}"), block));
        Ok(Self {
            kernels: loader.kernels.clone(),
            heads: block.heads,
            attention: loader.kernels.attention(block.heads)?,
            patch_bytes: 3 * patches.side * patches.side,
            patches: patches.load(loader, block.width)?,
            blocks: blocks.collect::<Result<_>>()?,
        })
    }

    /// A row for each patch, plus its row of `positions`.
    pub fn embed(&self, pixels: &[&[u8]], positions: Option<&Tensor>) -> Result<Tensor> {
        let bytes = Tensor::from_vec(pixels.concat(), ((), self.patch_bytes), self.kernels.device())?;
        self.patches.forward(&(bytes.to_dtype(self.kernels.dtype())? - f64::from(PatchLayer::CENTRE))?, positions)
    }

    /// `segments` gives, for a block's index, the lengths of the spans that attend within themselves.
    /// `after_block` sees each block's output.
    pub fn forward<'a>(
        &self,
        mut hidden: Tensor,
        rotary: Option<&Rotary>,
        segments: impl Fn(usize) -> &'a [usize],
        mut after_block: impl FnMut(usize, &Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        for (index, block) in self.blocks.iter().enumerate() {
            let qkv = Qkv { rows: &block.project(&hidden)?, heads: self.heads, head_norms: None, rotary };
            hidden = block.finish(&hidden, &self.attention.attend(&qkv, segments(index))?)?;
            after_block(index, &hidden)?;
        }
        Ok(hidden)
    }
}
