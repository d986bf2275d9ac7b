//! What the CUDA path asks of a GPU. Each parameter struct has its twin in `device/`.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use candle_core::{DType, Device, Tensor};

/// A place in the GPU's memory. Zero stands for none.
pub type Address = u64;

pub const BLOCK_THREADS: usize = 128;

/// One queue of work on a GPU, or its emulation. A tensor may be dropped as soon as the work on it is queued.
pub trait Gpu: Send + Sync + 'static {
    const NAME: &'static str;

    fn device(&self) -> &Device;

    /// A matrix whose elements are yet to be written.
    fn empty(&self, rows: usize, width: usize, dtype: DType) -> Result<Tensor>;

    /// Of the first element.
    fn address(&self, tensor: &Tensor) -> Result<Address>;

    /// # Safety
    /// `parameters` must be the named kernel's, and valid for all of the grid.
    unsafe fn launch<P: Pod>(&self, kernel: &str, grid: [usize; 2], parameters: P) -> Result<()>;

    /// # Safety
    /// The addresses must be valid for the sizes.
    unsafe fn multiply(&self, product: &MatrixProduct) -> Result<()>;
}

/// `output = gelu(input · weightᵀ + bias + residual)`, all by rows. Addresses are multiples of 16.
#[derive(Clone, Copy)]
pub struct MatrixProduct {
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// Elements from one row of the output, or of the residual, to the next.
    pub output_stride: usize,
    pub dtype: DType,
    pub output_dtype: DType,
    pub input: Address,
    pub weight: Address,
    pub bias: Address,
    pub residual: Address,
    pub output: Address,
    /// Whether to apply GELU at all, in its tanh form.
    pub gelu: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Normalize {
    pub input: Address,
    pub weight: Address,
    pub bias: Address,
    pub output: Address,
    pub width: u32,
    pub padded_width: u32,
    pub epsilon: f32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Activate {
    pub input: Address,
    pub residual: Address,
    pub output: Address,
    pub width: u32,
    pub activation: u32,
    pub gated: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Dequantize {
    pub blocks: Address,
    pub output: Address,
    pub count: u32,
    pub bits: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RotateAndStore {
    pub fused: Address,
    pub norms: [Address; 2],
    pub rotary: [Address; 2],
    pub slots: Address,
    pub queries: Address,
    pub pool: Address,
    /// Query heads, key heads and their size.
    pub heads: [u32; 3],
    pub epsilon: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tile {
    pub first_row: u32,
    pub output_row: u32,
    pub rows: u32,
    pub first_query: u32,
    pub context_start: u32,
    pub context_length: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Attend {
    pub tiles: Address,
    pub contexts: Address,
    pub queries: Address,
    pub pool: Address,
    pub output: Address,
    pub heads: [u32; 3],
    pub causal: u32,
}
