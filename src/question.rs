//! Questions about a prompt. They are written once, so that every generator faces the same.

use serde::{Deserialize, Serialize};

/// What a set of questions is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Topic {
    pub prompt: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_mode: Option<String>,
}

/// A line of `questions.jsonl`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QuestionSet {
    #[serde(flatten)]
    pub topic: Topic,
    /// A benchmark's name for the prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Empty if filtering left none.
    pub questions: Vec<Question>,
    /// A group to report the prompt's images in, such as GenEval 2's number of atoms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub question: String,
    /// The right answer. Without one, it is yes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
    /// The words of the prompt that it checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<String>,
    /// Its type, skill or failure mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The questions that it takes for granted, counted from 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parents: Vec<usize>,
}

impl Question {
    pub fn right_answer(&self) -> &str {
        self.answer.as_deref().unwrap_or("yes")
    }

    pub fn is_yes_or_no(&self) -> bool {
        ["yes", "no"].iter().any(|word| self.right_answer().eq_ignore_ascii_case(word))
    }
}
