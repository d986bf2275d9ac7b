//! A real card, through candle's handle on the CUDA driver.

use anyhow::{Result, bail};
use bytemuck::Pod;
use candle_core::cuda::cudarc::driver::{DevicePtr, DeviceRepr, LaunchConfig, PushKernelArg, sys};
use candle_core::cuda::{CudaDType, CudaStorage, CudaStorageSlice};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, DType, Device, Storage, Tensor};
use half::{bf16, f16};

use super::cublas::Cublas;
use super::launch::{Address, BLOCK_THREADS, Gpu, MatrixProduct};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

/// Opens a card with one queue for all threads. candle's default gives each thread its own, and orders nothing between.
pub fn open(index: usize) -> Result<Device> {
    let card = CudaDevice::new_with_stream(index)?;
    // SAFETY: all work goes through that one queue, so its order is all the synchronisation needed.
    unsafe { card.disable_event_tracking() };
    // By default the pool hands its free memory back at every synchronisation, and maps it again for the next batch.
    if let Some(pool) = memory_pool(&card)? {
        let (attribute, mut keep) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: this attribute is a u64.
        unsafe { sys::cuMemPoolSetAttribute(pool, attribute, (&raw mut keep).cast()) }.result()?;
    }
    Ok(Device::Cuda(card))
}

fn memory_pool(card: &CudaDevice) -> Result<Option<sys::CUmemoryPool>> {
    let (stream, mut pool) = (card.cuda_stream(), std::ptr::null_mut());
    if !stream.context().has_async_alloc() {
        return Ok(None);
    }
    // SAFETY: the device is open, and `pool` is a place for the handle.
    unsafe { sys::cuDeviceGetDefaultMemPool(&mut pool, stream.context().cu_device()) }.result()?;
    Ok(Some(pool))
}

pub fn free_memory(card: &CudaDevice) -> Result<u64> {
    card.cuda_stream().synchronize()?;
    if let Some(pool) = memory_pool(card)? {
        // SAFETY: this releases only memory that is not in use.
        unsafe { sys::cuMemPoolTrimTo(pool, 0) }.result()?;
    }
    Ok(card.cuda_stream().context().mem_get_info()?.0 as u64)
}

/// Whether the card is Ampere or newer.
pub fn is_recent(device: &Device) -> Result<bool> {
    Ok(device.as_cuda_device()?.cuda_stream().context().compute_capability()?.0 >= 8)
}

pub struct Card {
    device: Device,
    card: CudaDevice,
    cublas: Cublas,
}

impl Card {
    pub fn new(device: &Device) -> Result<Self> {
        let card = device.as_cuda_device()?.clone();
        Ok(Self { device: device.clone(), cublas: Cublas::new(card.cuda_stream())?, card })
    }

    fn allocate<T: CudaDType + DeviceRepr>(&self, count: usize) -> Result<CudaStorage> {
        // SAFETY: every bit pattern is a valid float, and the kernels write each element before it is read.
        Ok(CudaStorage::wrap_cuda_slice(unsafe { self.card.alloc::<T>(count) }?, self.card.clone()))
    }
}

#[repr(transparent)]
struct ByValue<P>(P);

// SAFETY: plain data with a C layout is passed to a kernel as its bytes.
unsafe impl<P: Pod> DeviceRepr for ByValue<P> {}

impl Gpu for Card {
    const NAME: &'static str = "cuda";

    fn device(&self) -> &Device {
        &self.device
    }

    fn empty(&self, rows: usize, width: usize, dtype: DType) -> Result<Tensor> {
        let storage = match dtype {
            DType::BF16 => self.allocate::<bf16>(rows * width),
            DType::F16 => self.allocate::<f16>(rows * width),
            DType::F32 => self.allocate::<f32>(rows * width),
            other => bail!("no kernel writes {other:?}"),
        };
        Ok(Tensor::from_storage(Storage::Cuda(storage?), (rows, width), BackpropOp::none(), false))
    }

    fn address(&self, tensor: &Tensor) -> Result<Address> {
        let ((storage, layout), stream) = (tensor.storage_and_layout(), self.card.cuda_stream());
        let Storage::Cuda(storage) = &*storage else { bail!("the CUDA kernels got a tensor from another device") };
        let start = match &storage.slice {
            CudaStorageSlice::U8(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::U32(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::BF16(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::F16(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::F32(slice) => slice.device_ptr(&stream).0,
            _ => bail!("no kernel takes {:?}", tensor.dtype()),
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    unsafe fn launch<P: Pod>(&self, kernel: &str, [across, down]: [usize; 2], parameters: P) -> Result<()> {
        self.card.cuda_stream().context().bind_to_thread()?;
        let function = self.card.get_or_load_custom_func(kernel, "imjudge", PTX)?;
        let (grid_dim, block_dim) = ((across as u32, down as u32, 1), (BLOCK_THREADS as u32, 1, 1));
        let config = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 };
        unsafe { function.builder().arg(&ByValue(parameters)).launch(config) }?;
        Ok(())
    }

    unsafe fn multiply(&self, product: &MatrixProduct) -> Result<()> {
        unsafe { self.cublas.multiply(product) }
    }
}
