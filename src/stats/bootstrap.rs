//! Seeded bootstrap intervals.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

const RESAMPLES: usize = 1000;

/// The 95% percentile interval of a mean, resampling whole clusters, each given as its sum and its count.
/// `None` for fewer than two clusters.
pub fn interval_of_mean(clusters: &[(f64, usize)]) -> Option<[f64; 2]> {
    if clusters.len() < 2 {
        return None;
    }
    let resampled_mean = |seed: usize| {
        let mut random = ChaCha8Rng::seed_from_u64(seed as u64);
        let drawn = (0..clusters.len()).map(|_| clusters[random.random_range(0..clusters.len())]);
        let (sum, count) = drawn.fold((0.0, 0), |total, cluster| (total.0 + cluster.0, total.1 + cluster.1));
        sum / count as f64
    };
    let mut means: Vec<f64> = (0..RESAMPLES).into_par_iter().map(resampled_mean).collect();
    means.sort_by(f64::total_cmp);
    Some([means[RESAMPLES / 40], means[RESAMPLES - 1 - RESAMPLES / 40]])
}

#[cfg(test)]
mod tests {
    use super::interval_of_mean;

    #[test]
    fn the_interval_is_that_of_the_normal_approximation_for_a_large_sample() {
        // The numbers 0 to 399 have a mean of 199.5 and a standard deviation of 115.47, so 1.96 errors are 11.32.
        let clusters: Vec<_> = (0..400).map(|value| (f64::from(value), 1)).collect();
        let [low, high] = interval_of_mean(&clusters).unwrap();
        assert!((low - 188.18).abs() < 1.2 && (high - 210.82).abs() < 1.2, "{low} to {high}");
    }

    #[test]
    fn one_cluster_gives_no_interval() {
        assert_eq!(interval_of_mean(&[(30.0, 10)]), None);
    }
}
