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
}

impl Row {
    /// A roll-up over everything, for its parts to be filled in.
    fn of(run: &str, readout: Option<Readout>) -> Self {
        let [task, generator, score, category] = [ALL; 4].map(str::to_owned);
        Self { run: run.to_owned(), task, generator, score, category, readout, ..Self::default() }
    }

    fn with(&self, statistic: &str, Estimate { value, interval }: Estimate, n: usize) -> Self {
        let [low, high] = interval.map_or([None; 2], |ends| ends.map(Some));
        Self { statistic: statistic.to_owned(), value, low, high, n, ..self.clone() }
    }

    /// Whether the interval lies wholly above or below zero. `None` if it does not, or there is none.
    pub fn is_clearly_positive(&self) -> Option<bool> {
        self.low.zip(self.high).filter(|(low, high)| *low > 0.0 || *high < 0.0).map(|(low, _)| low > 0.0)
    }
}
