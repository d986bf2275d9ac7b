//! What a run keeps about one item: a line of `scores.jsonl`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::Item;
use crate::query::Failure;

pub type Scores = IndexMap<String, f64>;

/// How a number is taken from a judge's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Readout {
    /// From the probabilities of all the valid values.
    Expected,
    /// The one value that the judge states.
    Stated,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub item: Item,
    /// By the run's readout. Empty exactly when there is an error.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub scores: Scores,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// The scores by each readout that the judge allows.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub readouts: IndexMap<Readout, Scores>,
    /// The sub-scores, by request and then by criterion.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub criteria: IndexMap<String, IndexMap<String, Criterion>>,
    /// The judge's own words, by request.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub reasons: IndexMap<String, String>,
    /// A hash of the texts and picture files that the judge was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// Beside an error, the last record that had scores. A drive that is away for one rerun must not cost a run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Box<Record>>,
}

/// One sub-score, on the scale that the judge was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Criterion {
    pub stated: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<f64>,
    /// The share of probability that fell on valid values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid_share: Option<f64>,
}

impl Record {
    /// This record if it has scores, or else the last one that had.
    pub fn last_scored(&self) -> Option<&Self> {
        if self.error.is_none() { Some(self) } else { self.earlier.as_deref() }
    }

    pub fn unscored(item: Item, failure: Failure) -> Self {
        Self { item, error: Some(failure), ..Self::default() }
    }
}
