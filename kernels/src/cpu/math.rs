//! Functions of vectors and of single rows. All are inlined into a caller that [`Simd::run`] has enabled.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use anyhow::Result;

use super::buffer::Floats;
use super::simd::{MAX_LANES, Simd};
use crate::{Activation, Norm};

/// Adding 1.5 · 2²³ to a small number rounds it to an integer, and leaves that integer in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;
/// The degree of polynomial at which [`exp2`] is as exact as f32.
pub const FULL_DEGREE: usize = 6;

/// Two to the power of `x <= 127`. Zero gives exactly 1, and anything under -126.5 exactly 0.
#[inline(always)]
pub fn exp2<S: Simd>(s: S, x: S::V, degree: usize) -> S::V {
    const TAYLOR: [f32; FULL_DEGREE + 1] = {
        let mut terms = [1.0; FULL_DEGREE + 1];
        let mut power = 1;
        while power <= FULL_DEGREE {
            terms[power] = terms[power - 1] * LN_2 / power as f32;
            power += 1;
        }
        terms
    };
    // The low bits then hold the biased exponent.
    let rounder = s.splat(ROUNDER + 127.0);
    let x = s.max(s.splat(-127.0), x);
    let shifted = s.add(x, rounder);
    let fraction = s.sub(x, s.sub(shifted, rounder));
    s.mul(polynomial(s, fraction, &TAYLOR[..=degree]), s.shift_left(shifted, 23))
}

/// Coefficients run from the constant upwards.
#[inline(always)]
fn polynomial<S: Simd>(s: S, x: S::V, coefficients: &[f32]) -> S::V {
    let mut sum = s.splat(coefficients[coefficients.len() - 1]);
    for &coefficient in coefficients.iter().rev().skip(1) {
        sum = s.mul_add(sum, x, s.splat(coefficient));
    }
    sum
}

#[inline(always)]
pub fn activate<S: Simd>(s: S, x: S::V, activation: Activation) -> S::V {
    // Three of the four are x · sigmoid(slope · x).
    let slope = match activation {
        Activation::Silu => s.splat(-LOG2_E),
        Activation::QuickGelu => s.splat(-1.702 * LOG2_E),
        Activation::GeluTanh => {
            const SCALE: f32 = -1.595_769_2 * LOG2_E; // twice the root of 2/π
            s.mul_add(s.mul(x, x), s.splat(0.044_715 * SCALE), s.splat(SCALE))
        }
        Activation::Gelu => return exact_gelu(s, x),
    };
    let exponent = s.min(s.splat(100.0), s.mul(x, slope));
    s.div(x, s.add(s.splat(1.0), exp2(s, exponent, FULL_DEGREE)))
}

/// With the error function of Abramowitz and Stegun 7.1.26, which is within 1.5e-7.
#[inline(always)]
fn exact_gelu<S: Simd>(s: S, x: S::V) -> S::V {
    const TERMS: [f32; 6] = [0.0, 0.254_829_6, -0.284_496_74, 1.421_413_8, -1.453_152_1, 1.061_405_4];
    let t = s.div(s.splat(1.0), s.mul_add(s.abs(x), s.splat(0.327_591_1 * FRAC_1_SQRT_2), s.splat(1.0)));
    let bell = exp2(s, s.mul(s.mul(x, x), s.splat(-0.5 * LOG2_E)), FULL_DEGREE);
    let tail = s.mul(polynomial(s, t, &TERMS), bell);
    s.mul_add(s.mul(s.abs(x), s.splat(-0.5)), tail, s.max(s.splat(0.0), x))
}

/// Sums `term` of each value in one fixed order.
#[inline(always)]
pub fn sum_of(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let mut sums = [0.0; 2 * MAX_LANES];
    let (whole, rest) = values.as_chunks::<{ 2 * MAX_LANES }>();
    for chunk in whole {
        for (sum, &value) in sums.iter_mut().zip(chunk) {
            *sum += term(value);
        }
    }
    rest.iter().fold(fold_halves(sums, |a, b| a + b), |sum, &value| sum + term(value))
}

/// Combines the values in a tree, which vectorises where a chain would not.
#[inline(always)]
pub fn fold_halves(mut values: [f32; 32], combine: impl Fn(f32, f32) -> f32) -> f32 {
    for width in [16, 8, 4, 2, 1] {
        for lane in 0..width {
            values[lane] = combine(values[lane], values[lane + width]);
        }
    }
    values[0]
}

pub struct RowNorm {
    weight: Vec<f32>,
    bias: Option<Vec<f32>>,
    epsilon: f32,
}

impl RowNorm {
    pub fn new(norm: &Norm) -> Result<Self> {
        let bias = norm.bias.as_ref().map(Floats::of).transpose()?.map(|bias| bias.to_vec());
        Ok(Self { weight: Floats::of(&norm.weight)?.to_vec(), bias, epsilon: norm.epsilon })
    }

    #[inline(always)]
    pub fn apply(&self, row: &[f32], normed: &mut [f32]) {
        let count = row.len() as f32;
        let mean = if self.bias.is_some() { sum_of(row, |x| x) / count } else { 0.0 };
        let scale = (sum_of(row, |x| (x - mean) * (x - mean)) / count + self.epsilon).sqrt().recip();
        for ((out, x), weight) in normed.iter_mut().zip(row).zip(&self.weight) {
            *out = (x - mean) * scale * weight;
        }
        if let Some(bias) = &self.bias {
            for (out, bias) in normed.iter_mut().zip(bias) {
                *out += bias;
            }
        }
    }
}

/// A NaN anywhere makes the whole row NaN.
#[inline(always)]
pub fn log_softmax<S: Simd>(s: S, row: &mut [f32]) {
    let whole = row.chunks_exact(S::LANES);
    let mut rest = [f32::NEG_INFINITY; MAX_LANES];
    rest[..whole.remainder().len()].copy_from_slice(whole.remainder());
    let vectors = whole.chain([&rest[..]]);

    let mut highest = s.splat(f32::NEG_INFINITY);
    for vector in vectors.clone() {
        highest = s.max(highest, s.load(vector));
    }
    let highest = s.lanes(highest)[..S::LANES].iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut total = s.splat(0.0);
    for vector in vectors {
        let exponent = s.mul(s.sub(s.load(vector), s.splat(highest)), s.splat(LOG2_E));
        total = s.add(total, exp2(s, exponent, FULL_DEGREE));
    }
    let log_total = s.lanes(total).iter().sum::<f32>().ln();
    for value in row {
        *value = *value - highest - log_total;
    }
}

/// Rounds to nearest, ties to even. Unlike `half`'s conversion it has no branch, so loops over it vectorise.
#[inline(always)]
pub fn round_to_bf16(value: f32) -> u16 {
    let bits = value.to_bits();
    (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16
}
