//! Each generator's mean scores, with intervals and coverage.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexSet;

use super::bootstrap::interval_of_mean;
use super::{ALL, Row};
use crate::Record;

pub const MEAN: &str = "mean";
/// The mean without the ids on which the judge failed for any generator.
pub const SHARED_MEAN: &str = "shared_mean";
/// A count of items, out of `n`.
pub const UNSCORED: &str = "unscored";

/// Rows for each task, with its generators from best to worst by `ranked_by`.
///
/// A judge that fails on a generator's hardest items would flatter it. So where the judge failed on an id that another
/// generator has a score for, there are also shared means, and those decide the ranking.
pub fn summarize(run: &str, records: &[&Record], ranked_by: &str) -> Vec<Row> {
    let mut tasks: BTreeMap<_, BTreeMap<&str, Vec<&Record>>> = BTreeMap::new();
    for record in records {
        tasks.entry(record.item.task).or_default().entry(&record.item.generator).or_default().push(record);
    }
    let mut rows = Vec::new();
    for (task, generators) in tasks {
        let all = || generators.values().flatten();
        let scores: IndexSet<&String> = all().flat_map(|record| record.scores.keys()).collect();
        // A generator without any score is out of the comparison, and takes no id from the others.
        let compared = generators.values().filter(|own| own.iter().any(|record| record.error.is_none())).flatten();
        let failed: HashSet<&str> =
            compared.filter(|record| record.error.is_some()).map(|record| &*record.item.id).collect();
        let is_uneven = all().any(|record| record.error.is_none() && failed.contains(&*record.item.id));

        let rows_of = |(generator, own): (&&str, &Vec<&Record>)| {
            let row = |score: &str, statistic, Estimate { value, interval, n }| {
                let (run, task, generator, score) = (run.into(), task.to_string(), generator.to_string(), score.into());
                let [low, high] = interval.map_or([None; 2], |ends| ends.map(Some));
                Row { run, task, generator, score, statistic, value, low, high, n }
            };
            let mut rows: Vec<Row> =
                scores.iter().map(|score| row(score, MEAN, mean(own.iter().copied(), score))).collect();
            let shared = own.iter().copied().filter(|record| !failed.contains(&*record.item.id));
            rows.extend(
                scores.iter().filter(|_| is_uneven).map(|score| row(score, SHARED_MEAN, mean(shared.clone(), score))),
            );
            let unscored = own.iter().filter(|record| record.error.is_some()).count();
            rows.push(row(ALL, UNSCORED, Estimate { value: Some(unscored as f64), interval: None, n: own.len() }));
            rows
        };
        let mut by_generator: Vec<Vec<Row>> = generators.iter().map(rows_of).collect();
        let standing = |rows: &[Row]| {
            rows.iter().rfind(|row| row.score == ranked_by).and_then(|row| row.value).unwrap_or(f64::MIN)
        };
        by_generator.sort_by(|first, second| standing(second).total_cmp(&standing(first)));
        rows.extend(by_generator.concat());
    }
    rows
}

struct Estimate {
    value: Option<f64>,
    interval: Option<[f64; 2]>,
    n: usize,
}

/// Images of one prompt are not independent, so the interval resamples prompts.
fn mean<'a>(records: impl Iterator<Item = &'a Record>, score: &str) -> Estimate {
    let mut prompts: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for record in records {
        if let Some(value) = record.scores.get(score) {
            prompts.entry(record.item.prompt.as_ref().unwrap_or(&record.item.id)).or_default().push(*value);
        }
    }
    // Sorted, the sums do not depend on the order of the records.
    prompts.values_mut().for_each(|values| values.sort_by(f64::total_cmp));
    let clusters: Vec<(f64, usize)> = prompts.values().map(|values| (values.iter().sum(), values.len())).collect();
    let (sum, n) = clusters.iter().fold((0.0, 0), |total, cluster| (total.0 + cluster.0, total.1 + cluster.1));
    Estimate { value: (n > 0).then(|| sum / n as f64), interval: interval_of_mean(&clusters), n }
}
