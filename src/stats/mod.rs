//! Statistics: pure functions over records and people's ratings.

mod agree;
mod bootstrap;
mod classify;
mod correlate;
mod join;
mod sample;
mod study;
mod summary;

use serde::Serialize;

use crate::record::Readout;
pub use agree::{AgreeOptions, Agreement, HUMAN, agree};
pub use bootstrap::Bootstrap;
use bootstrap::Estimate;
pub use correlate::spearman;
pub use join::{Pairing, column_named, join, pairings};
pub use sample::{Observation, Sample};
pub use study::{Average, Within};
pub use summary::{CATEGORY_MEAN, DIFFERENCE, MEAN, POOLED, SHARED_MEAN, UNSCORED, summarize};

/// Marks a roll-up over tasks, generators, categories or scores.
pub const ALL: &str = "all";
/// Resampling so few gives too narrow an interval: with three, one in four differences between equals would leave out 0.
const LEAST_PROMPTS: usize = 10;

/// One figure of a table. What is undefined is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    pub run: String,
    pub task: String,
    pub generator: String,
    pub score: String,
    pub statistic: String,
    pub value: Option<f64>,
    /// The ends of the 95% interval.
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub n: usize,
    pub category: String,
    /// The generator or run that the figure is a difference to, or a correlation with.
    pub against: Option<String>,
    /// The column of people's ratings.
    pub column: Option<String>,
    pub readout: Option<Readout>,
    /// Why the figure is undefined, or what it leaves out.
    pub note: Option<String>,
    pub verdict: Option<Verdict>,
}

/// What a difference's interval allows one to say.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Better,
    Worse,
    #[strum(to_string = "no clear difference")]
    Unclear,
    #[strum(to_string = "too few prompts to tell")]
    TooFewPrompts,
}

impl Row {
    /// A roll-up over everything, for its parts to be filled in.
    fn of(run: &str, readout: Option<Readout>) -> Self {
        let [task, generator, score, category] = [ALL; 4].map(str::to_owned);
        Self { run: run.to_owned(), task, generator, score, category, readout, ..Self::default() }
    }

    fn with(&self, statistic: &str, Estimate { value, interval, .. }: Estimate, n: usize) -> Self {
        let [low, high] = interval.map_or([None; 2], |ends| ends.map(Some));
        Self { statistic: statistic.to_owned(), value, low, high, n, ..self.clone() }
    }

    fn with_difference(&self, statistic: &str, estimate: Estimate, n: usize) -> Self {
        let verdict = estimate.interval.map(|ends| match ends {
            _ if estimate.clusters < LEAST_PROMPTS => Verdict::TooFewPrompts,
            [low, _] if low > 0.0 => Verdict::Better,
            [_, high] if high < 0.0 => Verdict::Worse,
            _ => Verdict::Unclear,
        });
        Self { verdict, ..self.with(statistic, estimate, n) }
    }
}
