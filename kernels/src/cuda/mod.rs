//! Tuned kernels for Ampere and newer cards, in bf16 and f16.
//!
//! Matrix products go to cuBLASLt, which adds the bias and the residual as it writes. The rest is in `device/`. All
//! but the driver calls is written over [`Gpu`], so that it also runs, and is tested, on an emulator.

mod attention;
#[cfg(feature = "cuda")]
mod cublas;
#[cfg(feature = "cuda")]
pub mod driver;
#[cfg(feature = "cuda-emulation")]
pub mod emulator;
mod launch;
mod linear;

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytemuck::Pod;
use candle_core::{DType, Device, Tensor};

use crate::{Attention, Cache, Heads, Kernels, Linear, LinearWeights, NumberType, Portable, Quantization};
use launch::{Address, Gpu};

pub struct Cuda<G> {
    queue: Arc<Queue<G>>,
    /// For what is not worth a kernel of its own.
    stock: Portable,
}

/// A GPU, with the number type that picks its kernels.
struct Queue<G> {
    gpu: G,
    number_type: NumberType,
}

/// A tensor as the kernels need it, kept alive for as long as its address is used.
struct Operand {
    _tensor: Option<Tensor>,
    address: Address,
}

impl<G: Gpu> Queue<G> {
    fn dtype(&self) -> DType {
        self.number_type.dtype()
    }

    /// Contiguous, of type `dtype`, and aligned for 16-byte accesses. It is copied only if it is not.
    fn operand(&self, tensor: Option<&Tensor>, dtype: DType) -> Result<Operand> {
        let Some(tensor) = tensor else { return Ok(Operand { _tensor: None, address: 0 }) };
        let mut tensor = tensor.to_dtype(dtype)?.contiguous()?;
        if self.gpu.address(&tensor)? % 16 != 0 {
            tensor = tensor.force_contiguous()?;
        }
        Ok(Operand { address: self.gpu.address(&tensor)?, _tensor: Some(tensor) })
    }

    fn empty(&self, rows: usize, width: usize, dtype: DType) -> Result<(Tensor, Address)> {
        let tensor = self.gpu.empty(rows, width, dtype)?;
        self.gpu.address(&tensor).map(|address| (tensor, address))
    }

    /// # Safety
    /// As for [`Gpu::launch`].
    unsafe fn launch(&self, kernel: &str, grid: [usize; 2], parameters: impl Pod) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        unsafe { self.gpu.launch(&format!("{kernel}_{}", self.number_type), grid, parameters) }
    }
}

impl<G: Gpu> Cuda<G> {
    pub fn new(gpu: G, number_type: NumberType, quantization: Option<Quantization>) -> Result<Self> {
        ensure!(number_type != NumberType::F32, "the {} kernels run in bf16 or f16", G::NAME);
        let stock = Portable::new(gpu.device().clone(), number_type, quantization);
        Ok(Self { queue: Arc::new(Queue { gpu, number_type }), stock })
    }
}

impl<G: Gpu> Kernels for Cuda<G> {
    fn name(&self) -> &'static str {
        G::NAME
    }

    fn device(&self) -> &Device {
        self.stock.device()
    }

    fn number_type(&self) -> NumberType {
        self.queue.number_type
    }

    fn quantization(&self) -> Option<Quantization> {
        self.stock.quantization()
    }

    fn bytes_per_weight(&self, stored: DType) -> f64 {
        self.stock.bytes_per_weight(stored)
    }

    fn linear(&self, weights: LinearWeights) -> Result<Box<dyn Linear>> {
        Ok(Box::new(linear::GpuLinear::new(self.queue.clone(), weights, self.quantization())?))
    }

    fn attention(&self, heads: Heads) -> Result<Box<dyn Attention>> {
        Ok(Box::new(attention::Attender::new(self.queue.clone(), heads)?))
    }

    fn cache(&self, heads: Heads, slots: usize) -> Result<Box<dyn Cache>> {
        Ok(Box::new(attention::Pool::new(attention::Attender::new(self.queue.clone(), heads)?, slots)?))
    }

    fn log_softmax(&self, logits: &Tensor) -> Result<Tensor> {
        self.stock.log_softmax(logits)
    }
}
