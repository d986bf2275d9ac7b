//! Turning floats into 8-bit and 4-bit integers.

use super::math::round_to_bf16;
use super::pack::CHUNK;
use super::simd::{MAX_LANES, Simd};
use super::tile::Float;

/// Elements that are rotated together before 8-bit rounding. Inputs are padded to a multiple of it.
pub const ROTATION: usize = 64;
/// Weights that share a scale and an offset at 4 bits.
pub const NIBBLE_GROUP: usize = 32;
/// Words of such a group: its scale and offset as a bf16 pair, then eight weights a word.
pub const NIBBLE_GROUP_WORDS: usize = 1 + NIBBLE_GROUP / 8;

/// Rotates at most a chunk of `values` and rounds them to bytes, adding `offset` to each. Returns what one step is worth.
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
    // Adding 1.5 · 2²³ rounds to an integer and leaves it in the low bits.
    let rounder = 12_582_912.0 + offset as f32;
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
    let levels = |step: f32, lowest: f32| {
        let per_unit = 1.0 / step.max(1e-30);
        group.map(|weight| ((weight - lowest) * per_unit).round_ties_even().clamp(0.0, 15.0))
    };
    let (lowest, highest) = group.iter().fold((group[0], group[0]), |(low, high), &x| (low.min(x), high.max(x)));
    let first_try = levels((highest - lowest) / 15.0, lowest);

    let mean = |values: &[f32; NIBBLE_GROUP]| values.iter().sum::<f32>() / NIBBLE_GROUP as f32;
    let (mean_level, mean_weight) = (mean(&first_try), mean(group));
    let centred = first_try.map(|level| level - mean_level);
    let covariance = mean(&std::array::from_fn(|index| centred[index] * group[index]));
    let step = covariance / mean(&centred.map(|level| level * level)).max(1e-30);
    let [step, lowest] = [step, mean_weight - step * mean_level].map(|value| u32::from(round_to_bf16(value)));

    let mut words = [0; NIBBLE_GROUP_WORDS];
    words[0] = step | lowest << 16;
    for (index, level) in levels(f32::from_bits(step << 16), f32::from_bits(lowest << 16)).into_iter().enumerate() {
        words[1 + index / 8] |= (level as u32) << (index % 8 * 4);
    }
    words.map(f32::from_bits)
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
