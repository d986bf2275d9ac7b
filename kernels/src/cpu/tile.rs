//! The matrix-product loop under both linear layers and attention.

use super::buffer::prefetch;
use super::math::{FULL_DEGREE, round_to_bf16};
use super::simd::{MAX_VECTORS, Simd};

/// Rows whose sums stay in registers together.
pub const TILE_ROWS: usize = 6;

/// How one word of a panel multiplies with the words of a row.
pub trait Dot: Send + Sync + 'static {
    /// Row words per panel word.
    const ROW_WORDS: usize = 1;

    /// What multiplies with the row word numbered `part`.
    #[inline(always)]
    fn operand<S: Simd>(_s: S, panel: S::V, _part: usize) -> S::V {
        panel
    }

    #[inline(always)]
    fn accumulate<S: Simd>(s: S, sums: S::V, row: S::V, panel: S::V) -> S::V {
        s.mul_add(row, panel, sums)
    }
}

/// A float format in which both rows and panels are held.
pub trait Float: Dot {
    const PER_WORD: usize;
    /// The degree at which `exp2` is as exact as the format.
    const EXP_DEGREE: usize;

    /// Fills `words` from the start of `values`.
    fn encode(values: &[f32], words: &mut [f32]);

    /// One word per lane, from the first `PER_WORD` vectors.
    fn join<S: Simd>(s: S, vectors: [S::V; 2]) -> S::V;
}

pub struct F32;
pub struct Bf16;
/// f32 rows against panels of bf16 pairs.
pub struct Widened;
pub struct Int16;
pub struct Int8;

impl Dot for F32 {}

impl Float for F32 {
    const PER_WORD: usize = 1;
    const EXP_DEGREE: usize = FULL_DEGREE;

    #[inline(always)]
    fn encode(values: &[f32], words: &mut [f32]) {
        words.copy_from_slice(&values[..words.len()]);
    }

    #[inline(always)]
    fn join<S: Simd>(_s: S, vectors: [S::V; 2]) -> S::V {
        vectors[0]
    }
}

impl Dot for Bf16 {
    #[inline(always)]
    fn accumulate<S: Simd>(s: S, sums: S::V, row: S::V, panel: S::V) -> S::V {
        s.dot_bf16(sums, row, panel)
    }
}

impl Float for Bf16 {
    const PER_WORD: usize = 2;
    const EXP_DEGREE: usize = 3;

    #[inline(always)]
    fn encode(values: &[f32], words: &mut [f32]) {
        for (half, &value) in bytemuck::cast_slice_mut::<f32, u16>(words).iter_mut().zip(values) {
            *half = round_to_bf16(value);
        }
    }

    #[inline(always)]
    fn join<S: Simd>(s: S, [low, high]: [S::V; 2]) -> S::V {
        s.pair_bf16(low, high)
    }
}

impl Dot for Widened {
    const ROW_WORDS: usize = 2;

    #[inline(always)]
    fn operand<S: Simd>(s: S, panel: S::V, part: usize) -> S::V {
        s.widen_bf16(panel)[part]
    }
}

impl Dot for Int16 {
    #[inline(always)]
    fn accumulate<S: Simd>(s: S, sums: S::V, row: S::V, panel: S::V) -> S::V {
        s.dot_shorts(sums, row, panel)
    }
}

impl Dot for Int8 {
    #[inline(always)]
    fn accumulate<S: Simd>(s: S, sums: S::V, row: S::V, panel: S::V) -> S::V {
        s.dot_bytes(sums, row, panel)
    }
}

/// Where each sum of a product starts, and what becomes of it.
pub trait Sums<S: Simd>: Copy {
    /// # Safety
    /// `row` and `vector` must lie within the product that the value was made for. Likewise for `finish`.
    unsafe fn start(self, s: S, row: usize, vector: usize) -> S::V;
    unsafe fn finish(self, s: S, row: usize, vector: usize, sum: S::V);
}

/// `rows × depth` words times a panel of `depth × vectors` vectors.
#[derive(Clone, Copy)]
pub struct Product {
    pub left: *const f32,
    pub rows: usize,
    /// Words from one row to the next, and from one of a row's words to the next.
    pub row_stride: usize,
    pub word_stride: usize,
    /// Its lines of words are `Simd::PANEL` apart, however many vectors are in use.
    pub panel: *const f32,
    pub vectors: usize,
    pub depth: usize,
    /// Memory to bring into the cache meanwhile, and its number of cache lines.
    pub upcoming: (*const f32, usize),
}

impl Product {
    /// # Safety
    /// The pointers must be valid for the stated sizes, `vectors` at most `S::VECTORS`, and `sums` made to match.
    #[inline(always)]
    pub unsafe fn compute<S: Simd, D: Dot>(self, s: S, sums: impl Sums<S>) {
        unsafe {
            match self.vectors {
                1 => self.by_tiles::<S, D, 1>(s, sums),
                3 if S::VECTORS > 2 => self.by_tiles::<S, D, 3>(s, sums),
                4 if S::VECTORS > 2 => self.by_tiles::<S, D, 4>(s, sums),
                _ => self.by_tiles::<S, D, 2>(s, sums),
            }
        }
    }

    #[inline(always)]
    unsafe fn by_tiles<S: Simd, D: Dot, const VECTORS: usize>(self, s: S, sums: impl Sums<S>) {
        let (upcoming, lines) = self.upcoming;
        // Each tile fetches its share, a line per step at most, so that the fetches never crowd out the loads.
        let share = lines.div_ceil(self.rows.div_ceil(TILE_ROWS)).min(self.depth) * 16;
        for (index, first) in (0..self.rows).step_by(TILE_ROWS).enumerate() {
            let fetch = (upcoming.wrapping_add(index * share), share * 256 / self.depth);
            unsafe {
                match self.rows - first {
                    1 => self.tile::<S, D, 1, VECTORS>(s, first, fetch, sums),
                    2 => self.tile::<S, D, 2, VECTORS>(s, first, fetch, sums),
                    3 => self.tile::<S, D, 3, VECTORS>(s, first, fetch, sums),
                    4 => self.tile::<S, D, 4, VECTORS>(s, first, fetch, sums),
                    5 => self.tile::<S, D, 5, VECTORS>(s, first, fetch, sums),
                    _ => self.tile::<S, D, TILE_ROWS, VECTORS>(s, first, fetch, sums),
                }
            }
        }
    }

    /// `fetch` is an address to prefetch, and how far it moves per step in 256ths of a word.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // indices keep the sums in registers
    unsafe fn tile<S: Simd, D: Dot, const ROWS: usize, const VECTORS: usize>(
        self,
        s: S,
        first: usize,
        fetch: (*const f32, usize),
        sums: impl Sums<S>,
    ) {
        unsafe {
            let mut totals = [[s.splat(0.0); MAX_VECTORS]; ROWS];
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    totals[row][vector] = sums.start(s, first + row, vector);
                }
            }
            let mut left = self.left.add(first * self.row_stride);
            for step in 0..self.depth {
                if self.upcoming.1 > 0 {
                    prefetch(fetch.0.wrapping_add(step * fetch.1 / 256));
                }
                let line = self.panel.add(step * S::PANEL);
                for part in 0..D::ROW_WORDS {
                    let mut operands = [s.splat(0.0); MAX_VECTORS];
                    for vector in 0..VECTORS {
                        operands[vector] = D::operand(s, s.load_from(line.add(vector * S::LANES)), part);
                    }
                    for row in 0..ROWS {
                        let word = s.splat(*left.add(row * self.row_stride));
                        for vector in 0..VECTORS {
                            totals[row][vector] = D::accumulate(s, totals[row][vector], word, operands[vector]);
                        }
                    }
                    left = left.wrapping_add(self.word_stride);
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums.finish(s, first + row, vector, totals[row][vector]);
                }
            }
        }
    }
}

/// Sums kept in rows that are `Simd::PANEL` floats apart.
#[derive(Clone, Copy)]
pub struct Block {
    pub sums: *mut f32,
    /// Start from zero rather than from what is there.
    pub fresh: bool,
}

impl Block {
    #[inline(always)]
    pub fn at<S: Simd>(self, row: usize, vector: usize) -> *mut f32 {
        self.sums.wrapping_add(row * S::PANEL + vector * S::LANES)
    }
}

impl<S: Simd> Sums<S> for Block {
    #[inline(always)]
    unsafe fn start(self, s: S, row: usize, vector: usize) -> S::V {
        if self.fresh { s.splat(0.0) } else { unsafe { s.load_from(self.at::<S>(row, vector)) } }
    }

    #[inline(always)]
    unsafe fn finish(self, s: S, row: usize, vector: usize, sum: S::V) {
        unsafe { s.store_to(self.at::<S>(row, vector), sum) }
    }
}
