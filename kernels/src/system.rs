//! Memory: how much is free, and files mapped into it.

use std::fs::File;

use anyhow::Result;
use candle_core::Device;
use memmap2::Mmap;
use sysinfo::System;

/// Maps a file that nothing rewrites while the program runs, such as a checkpoint.
pub fn map_file(file: &File) -> std::io::Result<Mmap> {
    // SAFETY: the mapping is read-only and is only read as plain bytes, for which any content is valid.
    unsafe { Mmap::map(file) }
}

/// Bytes that can still be allocated on the device.
pub fn free_memory(device: &Device) -> Result<u64> {
    match device {
        Device::Cpu => Ok(free_host_memory()),
        _ => anyhow::bail!("this build cannot measure the memory of {device:?}"),
    }
}

fn free_host_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    // A container's own "free" figure counts the page cache as used, although the kernel gives that back.
    let container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(container.unwrap_or(u64::MAX))
}
