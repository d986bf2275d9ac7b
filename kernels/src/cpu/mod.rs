//! Tuned x86-64 kernels, written once over [`Simd`] and chosen at run time.
//!
//! A row's result never depends on the other rows in its batch or on the number of threads: every sum has one order,
//! key blocks sit at absolute positions, and integer activations are scaled within their own row.

mod attention;
mod buffer;
mod heads;
mod linear;
mod math;
mod pack;
mod quantize;
mod simd;
mod tile;

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use rayon::prelude::*;

use crate::{Attention, Cache, Heads, Kernels, Linear, LinearWeights, NumberType, Purpose, Quantization};
use attention::{Pool, Segmented};
use buffer::Floats;
use pack::Format;
use simd::{Avx2, Avx512, Simd};
use tile::{Bf16, F32};

pub fn available() -> Vec<&'static str> {
    let names = [Avx512::<true>::NAME, Avx512::<false>::NAME, Avx2::NAME];
    names.into_iter().filter(|name| open(name, None, None).is_some()).collect()
}

/// `None` if the processor lacks the instructions, or the path lacks the number type.
pub fn open(name: &str, wanted: Option<NumberType>, quantization: Option<Quantization>) -> Option<Arc<dyn Kernels>> {
    fn with<S: Simd>(wanted: Option<NumberType>, quantization: Option<Quantization>) -> Option<Arc<dyn Kernels>> {
        let number_type = wanted.unwrap_or(if S::HAS_BF16 { NumberType::Bf16 } else { NumberType::I16 });
        let cpu = Cpu { simd: S::detect()?, number_type, quantization };
        (number_type != NumberType::F16).then(|| Arc::new(cpu) as _)
    }
    match name {
        Avx512::<true>::NAME => with::<Avx512<true>>(wanted, quantization),
        Avx512::<false>::NAME => with::<Avx512<false>>(wanted, quantization),
        Avx2::NAME => with::<Avx2>(wanted, quantization),
        _ => None,
    }
}

struct Cpu<S> {
    simd: S,
    number_type: NumberType,
    quantization: Option<Quantization>,
}

impl<S: Simd> Cpu<S> {
    fn multiplies_in_bf16(&self) -> bool {
        S::HAS_BF16 && self.number_type == NumberType::Bf16
    }

    fn format(&self, stored: DType, purpose: Purpose) -> Format {
        match purpose.allows(self.quantization) {
            Some(Quantization::Q8) => Format::Int8,
            Some(Quantization::Q4) => Format::Int4,
            None if self.number_type == NumberType::I16 => Format::Int16,
            // Widening bf16 is exact, so such weights stay narrow even when the arithmetic is f32.
            None if self.number_type == NumberType::Bf16 || stored == DType::BF16 => Format::Bf16,
            None => Format::F32,
        }
    }
}

impl<S: Simd> Kernels for Cpu<S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn device(&self) -> &Device {
        &Device::Cpu
    }

    fn number_type(&self) -> NumberType {
        self.number_type
    }

    fn dtype(&self) -> DType {
        DType::F32
    }

    fn quantization(&self) -> Option<Quantization> {
        self.quantization
    }

    fn bytes_per_weight(&self, stored: DType) -> f64 {
        self.format(stored, Purpose::Hidden).bytes_per_weight()
    }

    fn cache_element_bytes(&self) -> usize {
        if self.multiplies_in_bf16() { 2 } else { 4 }
    }

    fn linear(&self, weights: LinearWeights) -> Result<Box<dyn Linear>> {
        let format = self.format(weights.weight.dtype(), weights.purpose);
        Ok(Box::new(linear::PackedLinear::new(self.simd, weights, format, self.multiplies_in_bf16())?))
    }

    fn attention(&self, _heads: Heads) -> Result<Box<dyn Attention>> {
        Ok(if self.multiplies_in_bf16() {
            Box::new(Segmented::<S, Bf16>(self.simd, PhantomData))
        } else {
            Box::new(Segmented::<S, F32>(self.simd, PhantomData))
        })
    }

    fn cache(&self, heads: Heads, slots: usize) -> Result<Box<dyn Cache>> {
        Ok(if self.multiplies_in_bf16() {
            Box::new(Pool::<S, Bf16>::new(self.simd, heads, slots))
        } else {
            Box::new(Pool::<S, F32>::new(self.simd, heads, slots))
        })
    }

    fn log_softmax(&self, logits: &Tensor) -> Result<Tensor> {
        let (_, width) = logits.dims2()?;
        let mut values = Floats::of(logits)?.to_vec();
        let simd = self.simd;
        values.par_chunks_mut(width).for_each(|row| {
            simd.run(
                #[inline(always)]
                || math::log_softmax(simd, row),
            )
        });
        Ok(Tensor::from_vec(values, logits.shape(), &Device::Cpu)?)
    }
}
