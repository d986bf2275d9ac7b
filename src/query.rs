//! What a judge is asked, and what it answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub parts: Vec<Part>,
    pub form: Form,
    /// A judge that was trained on single images may be shown all the images as one, side by side.
    pub may_merge_images: bool,
    /// `None` always takes the most likely value or token.
    pub sampling: Option<Sampling>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    /// One picture: a file, or several side by side.
    Image(Vec<PathBuf>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    pub temperature: f64,
    pub seed: u64,
}

/// The shape of a reply: slots, each after some fixed text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Form {
    pub slots: Vec<Slot>,
    /// The fixed text after the last slot.
    pub closing: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub before: String,
    pub kind: SlotKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SlotKind {
    /// A whole number, both ends included.
    Number { min: i32, max: i32 },
    /// Words of which none begins another.
    Choice(Vec<String>),
    /// Texts whose probabilities are wanted exactly as they are written, however small.
    Continuations(Vec<String>),
    /// Ends where the fixed text after it begins, or where the judge ends its reply.
    Text { max_tokens: usize },
}

impl Form {
    /// A reply that is nothing but one slot.
    pub fn bare(kind: SlotKind) -> Self {
        Self { slots: vec![Slot { before: String::new(), kind }], closing: String::new() }
    }

    /// The fixed text after the slot at `index`.
    pub fn after(&self, index: usize) -> &str {
        self.slots.get(index + 1).map_or(&self.closing, |next| &next.before)
    }
}

/// One filled slot for each of the form's, or why there is none.
pub type Answer = Result<Vec<Filled>, Failure>;

#[derive(Clone, Debug, PartialEq)]
pub struct Filled {
    pub stated: String,
    /// Each valid value, in the slot's order. Empty for free text, and for a judge that gives no probabilities.
    pub distribution: Vec<Outcome>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub value: String,
    /// Over the whole vocabulary, not only over the valid values.
    pub log_probability: f64,
    pub tokens: usize,
}

impl Filled {
    /// The share of probability that fell on valid values.
    pub fn valid_share(&self) -> f64 {
        self.distribution.iter().map(|outcome| outcome.log_probability.exp()).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    /// The item or request lacks something, or cannot be read.
    Input,
    /// A picture is missing, broken, or of a shape that the judge cannot take.
    Image,
    TooLong,
    /// Too little probability fell on valid values.
    NotAnswering,
    /// The model's arithmetic gave NaN.
    NotFinite,
}

impl FailureKind {
    /// The alternate format prints an error with all of its causes.
    pub fn because(self, cause: impl std::fmt::Display) -> Failure {
        Failure { kind: self, message: format!("{cause:#}") }
    }
}
