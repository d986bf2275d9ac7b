//! The transformer block that both the decoder and the vision tower are made of.

use anyhow::Result;
use candle_core::Tensor;
use imjudge_kernels::{Activation, Heads, Linear, NormKind};

use crate::loader::{Layer, Loader};

/// What a family calls a block's modules.
#[derive(Clone, Copy)]
pub(crate) struct BlockNames {
    pub attention_norm: &'static str,
    /// One fused module, or the query, key and value modules.
    pub qkv: &'static [&'static str],
    pub out: &'static str,
    pub mlp_norm: &'static str,
    /// One module, or the gate and the module that it gates.
    pub up: &'static [&'static str],
    pub down: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) struct BlockConfig {
    pub names: BlockNames,
    pub width: usize,
    pub mlp_width: usize,
    pub heads: Heads,
    pub norm: NormKind,
    pub epsilon: f32,
    pub activation: Activation,
    pub qkv_bias: bool,
    pub out_bias: bool,
    pub mlp_bias: bool,
}

pub(crate) struct Block {
    qkv: Box<dyn Linear>,
    out: Box<dyn Linear>,
    up: Box<dyn Linear>,
    down: Box<dyn Linear>,
}

impl Block {
    pub fn load(loader: &Loader, prefix: &str, config: &BlockConfig) -> Result<Self> {
        let BlockConfig { names, width, mlp_width, heads, .. } = *config;
        let name = |module: &str| format!("{prefix}.{module}");
        let norm = |module| loader.norm(&name(module), config.norm, width, config.epsilon).map(Some);
        let qkv_widths = match names.qkv {
            [_fused] => vec![heads.fused_width()],
            _ => vec![heads.query_width(), heads.key_width(), heads.key_width()],
        };
        Ok(Self {
            qkv: loader.linear(Layer {
                modules: names.qkv.iter().map(|module| name(module)).zip(qkv_widths).collect(),
                inputs: width,
                bias: config.qkv_bias,
                norm: norm(names.attention_norm)?,
                ..Layer::default()
            })?,
            out: loader.linear(Layer::new(name(names.out), heads.query_width(), width, config.out_bias))?,
            up: loader.linear(Layer {
                modules: names.up.iter().map(|module| (name(module), mlp_width)).collect(),
                inputs: width,
                bias: config.mlp_bias,
                norm: norm(names.mlp_norm)?,
                activation: Some(config.activation),
                gated: names.up.len() == 2,
                ..Layer::default()
            })?,
            down: loader.linear(Layer::new(name(names.down), mlp_width, width, config.mlp_bias))?,
        })
    }

    /// The input of attention.
    pub fn project(&self, hidden: &Tensor) -> Result<Tensor> {
        self.qkv.forward(hidden, None)
    }

    /// Everything after attention.
    pub fn finish(&self, hidden: &Tensor, attended: &Tensor) -> Result<Tensor> {
        let hidden = self.out.forward(attended, Some(hidden))?;
        self.down.forward(&self.up.forward(&hidden, None)?, Some(&hidden))
    }
}
