//! Scores against yes-or-no labels, under a resample's weights.

pub const STATISTICS: [&str; 6] = ["roc_auc", "accuracy", "balanced_accuracy", "f1", "macro_f1", "majority_baseline"];

/// Score, label and cluster, in the order of the scores.
pub struct Labelled(Vec<(f64, bool, u32)>);

impl Labelled {
    pub fn new(mut points: Vec<(f64, bool, u32)>) -> Self {
        points.sort_by(|first, second| first.0.total_cmp(&second.0));
        Self(points)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// In the order of [`STATISTICS`]. A score from `threshold` up says yes. NaN where undefined.
    pub fn figures(&self, weights: &[f64], threshold: Option<f64>) -> [f64; 6] {
        // By what the score says, then by the label.
        let (mut counts, mut ordered, mut negatives) = ([[0.0; 2]; 2], 0.0, 0.0);
        for run in self.0.chunk_by(|first, second| first.0 == second.0) {
            let mut own = [0.0; 2];
            run.iter().for_each(|&(_, label, cluster)| own[usize::from(label)] += weights[cluster as usize]);
            ordered += own[1] * (negatives + own[0] / 2.0);
            negatives += own[0];
            let said = &mut counts[usize::from(threshold.is_some_and(|threshold| run[0].0 >= threshold))];
            *said = [said[0] + own[0], said[1] + own[1]];
        }
        let [[true_no, false_no], [false_yes, true_yes]] = counts;
        let (positives, wrong) = (true_yes + false_no, false_yes + false_no);
        let (total, at_threshold) =
            (positives + negatives, |value: f64| if threshold.is_some() { value } else { f64::NAN });
        let f1 = |right: f64| 2.0 * right / (2.0 * right + wrong);
        [
            ordered / (positives * negatives),
            at_threshold(1.0 - wrong / total),
            at_threshold((true_yes / positives + true_no / negatives) / 2.0),
            at_threshold(f1(true_yes)),
            at_threshold(super::study::plain_mean(&[f1(true_yes), f1(true_no)])),
            positives.max(negatives) / total,
        ]
    }
}
