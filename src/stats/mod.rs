//! Statistics: pure functions over records.

mod bootstrap;
mod summary;

use serde::Serialize;

pub use summary::{MEAN, SHARED_MEAN, UNSCORED, summarize};

/// Marks a roll-up over tasks, generators or scores.
pub const ALL: &str = "all";

/// One figure of a table. What is undefined is `None`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub run: String,
    pub task: String,
    pub generator: String,
    pub score: String,
    pub statistic: &'static str,
    pub value: Option<f64>,
    /// The ends of the 95% interval.
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub n: usize,
}
