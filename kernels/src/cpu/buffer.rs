//! Memory that the kernels read and write.

use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
use std::ops::{Deref, DerefMut};

use anyhow::{Result, bail};
use bytemuck::{Pod, Zeroable};
use candle_core::{CpuStorage, Device, Storage, Tensor, WithDType};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

/// Zeroed 32-bit words that start on a cache line. They are typed as floats, whatever they hold.
pub struct Words(Vec<CacheLine>);

impl Words {
    pub fn zeroed(count: usize) -> Self {
        Self(bytemuck::zeroed_vec(count.div_ceil(16)))
    }
}

impl Deref for Words {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Words {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// A host tensor's elements in row order, without a copy if they already lie that way.
pub struct Elements<T> {
    _owner: Tensor,
    elements: *const [T],
}

pub type Floats = Elements<f32>;

// SAFETY: it only reads, like a shared slice.
unsafe impl<T: Sync> Sync for Elements<T> {}

impl<T: WithDType> Elements<T> {
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let owner = tensor.to_dtype(T::DTYPE)?.contiguous()?;
        let (storage, layout) = owner.storage_and_layout();
        let Storage::Cpu(host) = &*storage else { bail!("the CPU kernels got a tensor from another device") };
        let elements = &raw const CpuStorage::as_slice::<T>(host)?[layout.start_offset()..][..owner.elem_count()];
        drop(storage);
        Ok(Self { _owner: owner, elements })
    }
}

impl<T> Deref for Elements<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the owner keeps the storage alive, and the tuned CPU path changes no tensor in place.
        unsafe { &*self.elements }
    }
}

/// A buffer that several threads write at once, each in its own places.
#[derive(Clone, Copy)]
pub struct Disjoint(*mut f32);

// SAFETY: whoever writes through the pointer must keep to places that no other thread touches.
unsafe impl Send for Disjoint {}
unsafe impl Sync for Disjoint {}

impl Disjoint {
    pub fn new(buffer: &mut [f32]) -> Self {
        Self(buffer.as_mut_ptr())
    }

    #[inline(always)]
    pub fn at(self, offset: usize) -> *mut f32 {
        self.0.wrapping_add(offset)
    }
}

/// Asks for a line in the second-level cache. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const f32) {
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
}

/// Makes a tensor without clearing its memory first.
///
/// # Safety
/// `fill` must write all `rows * width` elements.
pub unsafe fn filled_tensor(rows: usize, width: usize, fill: impl FnOnce(Disjoint)) -> Result<Tensor> {
    let mut values = Vec::<f32>::with_capacity(rows * width);
    fill(Disjoint(values.as_mut_ptr()));
    // SAFETY: the caller has written them.
    unsafe { values.set_len(rows * width) };
    Ok(Tensor::from_vec(values, (rows, width), &Device::Cpu)?)
}
