//! A stand-in for a GPU, for tests: the kernels' own source runs on the CPU, and products are plain loops.

use std::ffi::{CString, c_char, c_void};

use anyhow::{Result, bail, ensure};
use bytemuck::Pod;
use candle_core::{CpuStorage, DType, Device, Storage, Tensor};
use half::{bf16, f16};
use rayon::prelude::*;

use super::launch::{Address, Gpu, MatrixProduct};

unsafe extern "C" {
    fn imjudge_emulate_block(name: *const c_char, parameters: *const c_void, bytes: usize, x: u32, y: u32);
}

pub struct Emulator;

impl Emulator {
    pub const NAME: &'static str = "cuda-emulation";
}

impl Gpu for Emulator {
    const NAME: &'static str = Self::NAME;

    fn device(&self) -> &Device {
        &Device::Cpu
    }

    /// Full of NaN, so that an element that no kernel writes shows.
    fn empty(&self, rows: usize, width: usize, dtype: DType) -> Result<Tensor> {
        Ok(Tensor::from_vec(vec![f64::NAN; rows * width], (rows, width), &Device::Cpu)?.to_dtype(dtype)?)
    }

    fn address(&self, tensor: &Tensor) -> Result<Address> {
        let (storage, layout) = tensor.storage_and_layout();
        let start = match &*storage {
            Storage::Cpu(CpuStorage::U8(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::U32(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::BF16(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::F16(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::F32(values)) => values.as_ptr() as usize,
            _ => bail!("no kernel takes a {:?} tensor on {:?}", tensor.dtype(), tensor.device()),
        };
        Ok((start + layout.start_offset() * tensor.dtype().size_in_bytes()) as Address)
    }

    unsafe fn launch<P: Pod>(&self, kernel: &str, [across, down]: [usize; 2], parameters: P) -> Result<()> {
        let (name, bytes) = (CString::new(kernel)?, bytemuck::bytes_of(&parameters));
        (0..across * down).into_par_iter().for_each(|block| {
            let (x, y) = ((block % across) as u32, (block / across) as u32);
            unsafe { imjudge_emulate_block(name.as_ptr(), bytes.as_ptr().cast(), bytes.len(), x, y) }
        });
        Ok(())
    }

    unsafe fn multiply(&self, product: &MatrixProduct) -> Result<()> {
        let MatrixProduct { rows, inputs, outputs, output_stride, dtype, output_dtype, .. } = *product;
        let addresses = [product.input, product.weight, product.bias, product.residual, product.output];
        ensure!(addresses.iter().all(|address| address % 16 == 0), "cuBLAS was promised aligned operands");
        let read = |address: Address, dtype, index: usize| unsafe {
            match dtype {
                _ if address == 0 => 0.0,
                DType::BF16 => (*(address as *const bf16).add(index)).to_f32(),
                DType::F16 => (*(address as *const f16).add(index)).to_f32(),
                _ => *(address as *const f32).add(index),
            }
        };
        for (row, column) in (0..rows).flat_map(|row| (0..outputs).map(move |column| (row, column))) {
            let at = row * output_stride + column;
            let term =
                |k| read(product.input, dtype, row * inputs + k) * read(product.weight, dtype, column * inputs + k);
            let mut sum = (0..inputs).map(term).sum::<f32>();
            sum += read(product.bias, output_dtype, column) + read(product.residual, output_dtype, at);
            if product.gelu {
                sum = <candle_core::op::Gelu as candle_core::op::UnaryOpT>::f32(sum);
            }
            unsafe {
                match output_dtype {
                    DType::BF16 => *(product.output as *mut bf16).add(at) = bf16::from_f32(sum),
                    DType::F16 => *(product.output as *mut f16).add(at) = f16::from_f32(sum),
                    _ => *(product.output as *mut f32).add(at) = sum,
                }
            }
        }
        Ok(())
    }
}
