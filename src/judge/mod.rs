//! Whatever answers queries.

pub mod bundle;
mod hub;
mod local;
pub mod memory;
mod prepare;
mod source;

use anyhow::Result;

pub use crate::engine::Usage;
use crate::query::{Answer, Query};
pub use local::{LocalJudge, LocalOptions};
pub use source::{Identity, Source, Weights};

pub const DEFAULT_JUDGE: &str = "Qwen/Qwen3-VL-8B-Instruct";

pub trait Judge {
    /// Answers every query, in any order, and gives each answer to `deliver` with its query's index.
    ///
    /// A query that cannot be answered gets a failure as its answer. An error means that the judge cannot go on.
    fn answer(
        &mut self,
        queries: &[Query],
        deliver: &mut (dyn FnMut(usize, Answer) -> Result<()> + Send),
    ) -> Result<()>;

    /// Tokens so far.
    fn usage(&self) -> Usage;

    /// The answers in the queries' order.
    fn answer_all(&mut self, queries: &[Query]) -> Result<Vec<Answer>> {
        let mut answers = Vec::with_capacity(queries.len());
        self.answer(queries, &mut |index, answer| {
            answers.push((index, answer));
            Ok(())
        })?;
        answers.sort_by_key(|(index, _)| *index);
        Ok(answers.into_iter().map(|(_, answer)| answer).collect())
    }
}
