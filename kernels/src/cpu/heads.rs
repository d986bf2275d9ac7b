//! Reading single heads out of fused rows, normalised and rotated.

use anyhow::{Result, ensure};

use super::buffer::Floats;
use super::math::RowNorm;
use crate::{Heads, Qkv};

pub const MAX_HEAD_SIZE: usize = 256;

pub struct HeadReader {
    pub heads: Heads,
    rows: Floats,
    norms: Option<[RowNorm; 2]>,
    rotary: Option<[Floats; 2]>,
}

impl HeadReader {
    pub fn new(qkv: &Qkv) -> Result<Self> {
        ensure!(qkv.heads.size <= MAX_HEAD_SIZE, "the CPU kernels take heads of up to {MAX_HEAD_SIZE} elements");
        let norms = match qkv.head_norms {
            Some([query, key]) => Some([RowNorm::new(query)?, RowNorm::new(key)?]),
            None => None,
        };
        let rotary = match qkv.rotary {
            Some(rotary) => Some([Floats::of(&rotary.cos)?, Floats::of(&rotary.sin)?]),
            None => None,
        };
        Ok(Self { heads: qkv.heads, rows: Floats::of(qkv.rows)?, norms, rotary })
    }

    /// Heads are numbered through the queries, the keys and the values.
    #[inline(always)]
    fn raw(&self, row: usize, head: usize) -> &[f32] {
        &self.rows[row * self.heads.fused_width() + head * self.heads.size..][..self.heads.size]
    }

    #[inline(always)]
    pub fn query<'a>(&'a self, row: usize, head: usize, scratch: &'a mut [f32; MAX_HEAD_SIZE]) -> &'a [f32] {
        self.positioned(row, head, 0, scratch)
    }

    #[inline(always)]
    pub fn key<'a>(&'a self, row: usize, head: usize, scratch: &'a mut [f32; MAX_HEAD_SIZE]) -> &'a [f32] {
        self.positioned(row, self.heads.query + head, 1, scratch)
    }

    #[inline(always)]
    pub fn value(&self, row: usize, head: usize) -> &[f32] {
        self.raw(row, self.heads.query + self.heads.key_value + head)
    }

    #[inline(always)]
    fn positioned<'a>(&'a self, row: usize, head: usize, norm: usize, scratch: &'a mut [f32]) -> &'a [f32] {
        let raw = self.raw(row, head);
        let scratch = &mut scratch[..raw.len()];
        match (&self.norms, &self.rotary) {
            (None, None) => return raw,
            (None, Some(_)) => scratch.copy_from_slice(raw),
            (Some(norms), _) => norms[norm].apply(raw, scratch),
        }
        if let Some([cos, sin]) = &self.rotary {
            let half = raw.len() / 2;
            let (low, high) = scratch.split_at_mut(half);
            let angles = cos[row * half..][..half].iter().zip(&sin[row * half..][..half]);
            for ((low, high), (cos, sin)) in low.iter_mut().zip(high).zip(angles) {
                (*low, *high) = (*low * cos - *high * sin, *high * cos + *low * sin);
            }
        }
        scratch
    }
}
