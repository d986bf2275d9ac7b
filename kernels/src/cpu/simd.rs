//! The vector instructions that the kernels use, for each instruction set.

use std::arch::x86_64::*;

/// Lanes of the widest vector.
pub const MAX_LANES: usize = 16;
/// Vectors across the widest panel.
pub const MAX_VECTORS: usize = 4;

/// A vector holds 32-bit words: floats, integers, pairs of 16 bits or fours of bytes, as the operation says.
///
/// # Safety
/// A value must exist only if the processor has the implementation's instructions: holding one is the proof.
pub unsafe trait Simd: Copy + Send + Sync + 'static {
    type V: Copy;
    const NAME: &'static str;
    const LANES: usize;
    /// Vectors across a panel: as many as leave registers for six rows of sums.
    const VECTORS: usize;
    const PANEL: usize = Self::LANES * Self::VECTORS;
    const HAS_BF16: bool;
    /// What [`Simd::dot_bytes`] expects to have been added to each weight.
    const WEIGHT_OFFSET: i32;

    fn detect() -> Option<Self>;

    /// Calls `work` with the instructions enabled. It and all that it calls must be inlined to benefit.
    fn run<R>(self, work: impl FnOnce() -> R) -> R;

    /// # Safety
    /// `from` must be valid for reading `LANES` words.
    unsafe fn load_from(self, from: *const f32) -> Self::V;
    /// # Safety
    /// `to` must be valid for writing `LANES` words.
    unsafe fn store_to(self, to: *mut f32, value: Self::V);

    fn splat(self, value: f32) -> Self::V;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    fn div(self, a: Self::V, b: Self::V) -> Self::V;
    /// Gives `b` where either is NaN, as does `min`.
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    fn min(self, a: Self::V, b: Self::V) -> Self::V;
    fn and(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a * b + c`.
    fn mul_add(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    fn shift_left(self, a: Self::V, bits: i32) -> Self::V;
    fn shift_right(self, a: Self::V, bits: i32) -> Self::V;
    fn int_to_float(self, a: Self::V) -> Self::V;
    /// Lane `i` takes the lane that `indices[i]` names.
    fn permute(self, a: Self::V, indices: Self::V) -> Self::V;
    /// `value` where `a <= b`, otherwise minus infinity.
    fn keep_if_le(self, a: Self::V, b: Self::V, value: Self::V) -> Self::V;
    /// Adds to each integer the four products of signed input bytes with weight bytes. No byte stands for -128.
    fn dot_bytes(self, sums: Self::V, inputs: Self::V, weights: Self::V) -> Self::V;
    /// Adds to each integer the two products of pairs of 16-bit integers.
    fn dot_shorts(self, sums: Self::V, a: Self::V, b: Self::V) -> Self::V;

    /// Adds to each float the two products of bf16 pairs.
    fn dot_bf16(self, _sums: Self::V, _a: Self::V, _b: Self::V) -> Self::V {
        unreachable!("{} has no bf16 arithmetic", Self::NAME)
    }

    /// Rounds to bf16, and pairs each lane of `low` with that of `high`.
    fn pair_bf16(self, _low: Self::V, _high: Self::V) -> Self::V {
        unreachable!("{} has no bf16 arithmetic", Self::NAME)
    }

    #[inline(always)]
    fn splat_bits(self, bits: u32) -> Self::V {
        self.splat(f32::from_bits(bits))
    }

    #[inline(always)]
    fn abs(self, a: Self::V) -> Self::V {
        self.and(a, self.splat_bits(0x7fff_ffff))
    }

    /// The floats of a vector of bf16 pairs: the low halves, then the high ones.
    #[inline(always)]
    fn widen_bf16(self, pairs: Self::V) -> [Self::V; 2] {
        [self.shift_left(pairs, 16), self.and(pairs, self.splat_bits(0xffff_0000))]
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::V {
        // SAFETY: the slicing checks the length.
        unsafe { self.load_from(from[..Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn store(self, to: &mut [f32], value: Self::V) {
        // SAFETY: the slicing checks the length.
        unsafe { self.store_to(to[..Self::LANES].as_mut_ptr(), value) }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn lanes(self, value: Self::V) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes, value);
        lanes
    }
}

/// Methods that are one expression of intrinsics. They are sound because `self` proves that the instructions exist.
macro_rules! intrinsics {
    ($($name:ident($($argument:ident $(: $type:ty)?),*) => $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: intrinsics!(@type $($type)?)),*) -> Self::V {
            unsafe { $body }
        }
    )*};
    (@type) => { Self::V };
    (@type $type:ty) => { $type };
}

/// Reinterprets a vector as another of the same size.
macro_rules! cast {
    ($vector:expr) => {
        bytemuck::cast($vector)
    };
}

#[derive(Clone, Copy)]
pub struct Avx2(());

// SAFETY: `detect` is the only constructor, and checks every feature that `run` enables.
unsafe impl Simd for Avx2 {
    type V = __m256;
    const NAME: &'static str = "avx2";
    const LANES: usize = 8;
    const VECTORS: usize = 2;
    const HAS_BF16: bool = false;
    const WEIGHT_OFFSET: i32 = 0;

    fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        unsafe { enabled(work) }
    }

    #[inline(always)]
    unsafe fn load_from(self, from: *const f32) -> __m256 {
        unsafe { _mm256_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn store_to(self, to: *mut f32, value: __m256) {
        unsafe { _mm256_storeu_ps(to, value) }
    }

    intrinsics! {
        splat(value: f32) => _mm256_set1_ps(value);
        add(a, b) => _mm256_add_ps(a, b);
        sub(a, b) => _mm256_sub_ps(a, b);
        mul(a, b) => _mm256_mul_ps(a, b);
        div(a, b) => _mm256_div_ps(a, b);
        max(a, b) => _mm256_max_ps(a, b);
        min(a, b) => _mm256_min_ps(a, b);
        and(a, b) => _mm256_and_ps(a, b);
        mul_add(a, b, c) => _mm256_fmadd_ps(a, b, c);
        shift_left(a, bits: i32) => cast!(_mm256_sllv_epi32(cast!(a), _mm256_set1_epi32(bits)));
        shift_right(a, bits: i32) => cast!(_mm256_srlv_epi32(cast!(a), _mm256_set1_epi32(bits)));
        int_to_float(a) => _mm256_cvtepi32_ps(cast!(a));
        permute(a, indices) => _mm256_permutevar8x32_ps(a, cast!(indices));
        keep_if_le(a, b, value) =>
            _mm256_blendv_ps(_mm256_set1_ps(f32::NEG_INFINITY), value, _mm256_cmp_ps::<_CMP_LE_OQ>(a, b));
        // Moving the weight's sign to the input keeps each pair's sum within 16 bits.
        dot_bytes(sums, inputs, weights) => {
            let signed = _mm256_sign_epi8(cast!(inputs), cast!(weights));
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(cast!(weights)), signed);
            cast!(_mm256_add_epi32(cast!(sums), _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
        };
        dot_shorts(sums, a, b) => cast!(_mm256_add_epi32(cast!(sums), _mm256_madd_epi16(cast!(a), cast!(b))));
    }
}

/// AVX-512 with VNNI, and with bf16 arithmetic if `BF16`.
#[derive(Clone, Copy)]
pub struct Avx512<const BF16: bool>(());

// SAFETY: `detect` is the only constructor, and checks every feature that `run` enables.
unsafe impl<const BF16: bool> Simd for Avx512<BF16> {
    type V = __m512;
    const NAME: &'static str = if BF16 { "avx512-bf16" } else { "avx512" };
    const LANES: usize = 16;
    const VECTORS: usize = 4;
    const HAS_BF16: bool = BF16;
    const WEIGHT_OFFSET: i32 = 128;

    fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
            && (!BF16 || is_x86_feature_detected!("avx512bf16"));
        present.then_some(Self(()))
    }

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")]
        fn enabled_with_bf16<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        unsafe { if BF16 { enabled_with_bf16(work) } else { enabled(work) } }
    }

    #[inline(always)]
    unsafe fn load_from(self, from: *const f32) -> __m512 {
        unsafe { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn store_to(self, to: *mut f32, value: __m512) {
        unsafe { _mm512_storeu_ps(to, value) }
    }

    intrinsics! {
        splat(value: f32) => _mm512_set1_ps(value);
        add(a, b) => _mm512_add_ps(a, b);
        sub(a, b) => _mm512_sub_ps(a, b);
        mul(a, b) => _mm512_mul_ps(a, b);
        div(a, b) => _mm512_div_ps(a, b);
        max(a, b) => _mm512_max_ps(a, b);
        min(a, b) => _mm512_min_ps(a, b);
        and(a, b) => _mm512_and_ps(a, b);
        mul_add(a, b, c) => _mm512_fmadd_ps(a, b, c);
        shift_left(a, bits: i32) => cast!(_mm512_sllv_epi32(cast!(a), _mm512_set1_epi32(bits)));
        shift_right(a, bits: i32) => cast!(_mm512_srlv_epi32(cast!(a), _mm512_set1_epi32(bits)));
        int_to_float(a) => _mm512_cvtepi32_ps(cast!(a));
        permute(a, indices) => _mm512_permutexvar_ps(cast!(indices), a);
        keep_if_le(a, b, value) =>
            _mm512_mask_mov_ps(_mm512_set1_ps(f32::NEG_INFINITY), _mm512_cmp_ps_mask::<_CMP_LE_OQ>(a, b), value);
        dot_bytes(sums, inputs, weights) => cast!(_mm512_dpbusd_epi32(cast!(sums), cast!(weights), cast!(inputs)));
        dot_shorts(sums, a, b) => cast!(_mm512_dpwssd_epi32(cast!(sums), cast!(a), cast!(b)));
        dot_bf16(sums, a, b) => {
            assert!(BF16);
            _mm512_dpbf16_ps(sums, cast!(a), cast!(b))
        };
        pair_bf16(low, high) => {
            assert!(BF16);
            let order: [u16; 32] = std::array::from_fn(|half| (half / 2 + half % 2 * 16) as u16);
            cast!(_mm512_permutexvar_epi16(cast!(order), cast!(_mm512_cvtne2ps_pbh(high, low))))
        };
    }
}
