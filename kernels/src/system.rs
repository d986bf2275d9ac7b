//! Memory: how much is free, and files mapped into it.

use std::fs::File;

use anyhow::Result;
use candle_core::{Device, DeviceLocation};
use memmap2::Mmap;
#[cfg(unix)]
use rustix::process::{Resource, getrlimit};
use sysinfo::System;

/// Maps a file that nothing rewrites while the program runs, such as a checkpoint.
pub fn map_file(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: the mapping is read-only and is only read as plain bytes, for which any content is valid.
    unsafe { Mmap::map(file) }
}

/// The device as `--device` names it.
pub fn device_name(device: &Device) -> String {
    match device.location() {
        DeviceLocation::Cpu => "cpu".to_owned(),
        DeviceLocation::Cuda { gpu_id } => format!("cuda:{gpu_id}"),
        DeviceLocation::Metal { .. } => "metal".to_owned(),
    }
}

/// Bytes that can still be allocated on the device.
pub fn free_memory(device: &Device) -> Result<u64> {
    match device {
        Device::Cpu => Ok(free_host_memory()),
        #[cfg(feature = "cuda")]
        Device::Cuda(card) => crate::cuda::driver::free_memory(card),
        #[cfg(feature = "metal")]
        Device::Metal(chip) => {
            let chip = chip.metal_device();
            Ok(chip.recommended_max_working_set_size().saturating_sub(chip.current_allocated_size()) as u64)
        }
        _ => anyhow::bail!("this build cannot measure the memory of {device:?}"),
    }
}

/// Whether an error is a device's failure to allocate. candle passes on only the drivers' own words for it.
pub fn is_out_of_memory(error: &anyhow::Error) -> bool {
    let message = format!("{error:#}");
    let signs = ["CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED", "Failed to create metal resource"];
    signs.iter().any(|sign| message.contains(sign))
}

/// The driver brings its own tool along, on Linux, Windows and WSL alike.
pub(crate) fn has_nvidia_driver() -> bool {
    let tool = format!("nvidia-smi{}", std::env::consts::EXE_SUFFIX);
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(&tool).exists())
}

fn free_host_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    // A container's own "free" figure counts the page cache as used, although the kernel gives that back.
    let container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    #[cfg(unix)]
    let own = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    #[cfg(not(unix))]
    let own = [None];
    own.into_iter().chain([container]).flatten().fold(system.available_memory(), u64::min)
}
