//! Turning floats into integers of 16, 8 and 4 bits.

use std::ops::Add;

use super::math::{ROUNDER, fold_halves, round_to_bf16, sum_of};
use super::pack::CHUNK;
use super::simd::{MAX_LANES, Simd};
use super::tile::Float;

/// Elements that are rotated together before 8-bit rounding. Inputs are padded to a multiple of it.
pub const ROTATION: usize = 64;
/// Weights that share a scale and an offset at 4 bits.
pub const NIBBLE_GROUP: usize = 32;
/// Words of such a group: its scale and offset as a bf16 pair, then eight weights a word.
pub const NIBBLE_GROUP_WORDS: usize = 1 + NIBBLE_GROUP / 8;

/// Rounds `values` to 16-bit integers. Returns a step's worth.
///
/// The step follows the vector's length, not its largest element. No product of two such vectors can then exceed
/// 32 bits, and a chunk's rounding error is still about a tenth of bf16's.
#[inline(always)]
pub fn to_shorts(values: &[f32], shorts: &mut [u16]) -> f32 {
    let step = (sum_of(values, |value| value * value) + 1e-30).sqrt() / f32::from(i16::MAX);
    let per_unit = step.recip();
    for (short, value) in shorts.iter_mut().zip(values) {
        *short = value.mul_add(per_unit, ROUNDER).to_bits() as u16;
    }
    step
}

/// Rotates at most a chunk of `values` and rounds them to bytes, adding `offset` to each. Returns a step's worth.
///
/// Transformers have a few activations far larger than the rest, which would leave the rest no precision. A Hadamard
/// rotation spreads each over its block. It is orthogonal, so applying it to the weights too keeps every product.
#[inline(always)]
pub fn to_bytes<S: Simd>(s: S, values: &[f32], offset: i32, bytes: &mut [u8]) -> f32 {
    let mut largest = s.splat(0.0);
    // `max` can drop a NaN, so it is carried apart, into the step.
    let mut invalid = s.splat(0.0);
    let mut all_rotated = [0.0; CHUNK];
    for (block, to) in values.as_chunks().0.iter().zip(all_rotated.as_chunks_mut::<ROTATION>().0) {
        let rotated = hadamard(s, block);
        for (vector, to) in rotated.into_iter().zip(to.chunks_exact_mut(S::LANES)) {
            largest = s.max(largest, s.abs(vector));
            s.store(to, vector);
        }
        invalid = s.mul_add(rotated[0], s.splat(0.0), invalid);
    }
    let largest = s.lanes(largest).into_iter().fold(1e-30, f32::max) + s.lanes(invalid)[0];
    let per_unit = 127.0 / largest;
    let rounder = ROUNDER + offset as f32;
    for (byte, value) in bytes.iter_mut().zip(&all_rotated[..values.len()]) {
        *byte = value.mul_add(per_unit, rounder).to_bits() as u8;
    }
    largest / 127.0 / (ROTATION as f32).sqrt()
}

/// The unnormalised transform, in the first `ROTATION / LANES` vectors.
#[inline(always)]
fn hadamard<S: Simd>(s: S, block: &[f32; ROTATION]) -> [S::V; 8] {
    let count = ROTATION / S::LANES;
    let mut vectors = [s.splat(0.0); 8];
    for (vector, from) in vectors.iter_mut().zip(block.chunks_exact(S::LANES)) {
        *vector = s.load(from);
    }
    for level in 0..S::LANES.ilog2() {
        let partners: [f32; MAX_LANES] = std::array::from_fn(|lane| f32::from_bits(lane as u32 ^ 1 << level));
        let signs: [f32; MAX_LANES] = std::array::from_fn(|lane| if lane >> level & 1 == 0 { 1.0 } else { -1.0 });
        for vector in &mut vectors[..count] {
            *vector = s.mul_add(*vector, s.load(&signs), s.permute(*vector, s.load(&partners)));
        }
    }
    for level in 0..count.ilog2() {
        for low in 0..count {
            let high = low | 1 << level;
            if high != low {
                (vectors[low], vectors[high]) =
                    (s.add(vectors[low], vectors[high]), s.sub(vectors[low], vectors[high]));
            }
        }
    }
    vectors
}

/// One group of weights as sixteen evenly spaced levels, placed by least squares.
#[inline(always)]
pub fn to_nibbles(group: &[f32; NIBBLE_GROUP]) -> [f32; NIBBLE_GROUP_WORDS] {
    const COUNT: f32 = NIBBLE_GROUP as f32;
    let lowest = fold_halves(*group, |a, b| if a < b { a } else { b });
    let highest = fold_halves(*group, |a, b| if a > b { a } else { b });
    let first_try = levels(group, (highest - lowest) / 15.0, lowest);

    let (mut products, mut squares) = (first_try, first_try);
    let mean_level = fold_halves(first_try, f32::add) / COUNT;
    for index in 0..NIBBLE_GROUP {
        let centred = first_try[index] - mean_level;
        (products[index], squares[index]) = (centred * group[index], centred * centred);
    }
    let step = fold_halves(products, f32::add) / fold_halves(squares, f32::add).max(1e-30);
    let lowest = fold_halves(*group, f32::add) / COUNT - step * mean_level;
    let (step, lowest) = (u32::from(round_to_bf16(step)), u32::from(round_to_bf16(lowest)));

    let mut words = [f32::from_bits(step | lowest << 16); NIBBLE_GROUP_WORDS];
    let levels = levels(group, f32::from_bits(step << 16), f32::from_bits(lowest << 16));
    for (word, eight) in words[1..].iter_mut().zip(levels.as_chunks::<8>().0) {
        let mut bits = 0;
        for (index, level) in eight.iter().enumerate() {
            bits |= ((level + ROUNDER).to_bits() & 15) << (4 * index);
        }
        *word = f32::from_bits(bits);
    }
    words
}

#[inline(always)]
fn levels(group: &[f32; NIBBLE_GROUP], step: f32, lowest: f32) -> [f32; NIBBLE_GROUP] {
    let (mut levels, per_unit) = (*group, 1.0 / step.max(1e-30));
    for level in &mut levels {
        *level = ((*level - lowest) * per_unit).clamp(0.0, 15.0) + ROUNDER - ROUNDER;
    }
    levels
}

/// Expands a panel's groups of 4-bit weights into a panel of floats.
#[inline(always)]
pub fn expand_nibbles<S: Simd, F: Float>(s: S, groups: &[f32], panel: &mut [f32]) {
    let expanded_groups = panel.chunks_exact_mut(NIBBLE_GROUP / F::PER_WORD * S::PANEL);
    for (group, expanded) in groups.chunks_exact(NIBBLE_GROUP_WORDS * S::PANEL).zip(expanded_groups) {
        for column in (0..S::PANEL).step_by(S::LANES) {
            let [step, lowest] = s.widen_bf16(s.load(&group[column..]));
            for word in 0..NIBBLE_GROUP / 8 {
                let nibbles = s.load(&group[(1 + word) * S::PANEL + column..]);
                for line in 0..8 / F::PER_WORD {
                    let mut weights = [step; 2];
                    for (part, weight) in weights.iter_mut().enumerate().take(F::PER_WORD) {
                        let shifted = s.shift_right(nibbles, 4 * (line * F::PER_WORD + part) as i32);
                        *weight = s.mul_add(s.int_to_float(s.and(shifted, s.splat_bits(15))), step, lowest);
                    }
                    let to = (word * 8 / F::PER_WORD + line) * S::PANEL + column;
                    s.store(&mut expanded[to..], F::join(s, weights));
                }
            }
        }
    }
}
