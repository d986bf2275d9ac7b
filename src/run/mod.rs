//! A run: a folder of records with the settings that made them, and the jobs that fill it.

mod explain;
mod fingerprint;
mod score;
mod settings;
mod store;

pub use explain::{explain, worst};
pub use score::{pending, score};
pub use settings::Settings;
pub use store::Run;

use anyhow::Result;

use crate::judge::Judge;
use crate::query::{Answer, Query};

/// Items whose queries go to the judge together. Memory depends on this, and not on the size of the input.
const WINDOW: usize = 512;

/// Gives each group's answers to `finish`, with the group's index, as soon as it has them all. No group is empty.
fn answer_groups(
    judge: &mut dyn Judge,
    groups: Vec<Vec<Query>>,
    mut finish: impl FnMut(usize, Vec<Answer>) -> Result<()> + Send,
) -> Result<()> {
    let places =
        groups.iter().enumerate().flat_map(|(group, queries)| (0..queries.len()).map(move |place| (group, place)));
    let places: Vec<_> = places.collect();
    let mut answers: Vec<Vec<Option<Answer>>> = groups.iter().map(|queries| vec![None; queries.len()]).collect();
    judge.answer(&groups.into_iter().flatten().collect::<Vec<_>>(), &mut |index, answer| {
        let (group, place) = places[index];
        answers[group][place] = Some(answer);
        if answers[group].contains(&None) {
            Ok(())
        } else {
            finish(group, answers[group].drain(..).flatten().collect())
        }
    })
}
