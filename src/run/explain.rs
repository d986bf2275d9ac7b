//! Adding the judge's reasons to records that already have their scores.

use anyhow::Result;

use super::fingerprint::fingerprint;
use super::{Run, WINDOW, answer_groups};
use crate::judge::Judge;
use crate::query::{Failure, FailureKind};
use crate::{Item, Record};

/// The `count` records with the lowest `score`, lowest first.
pub fn worst<'a>(run: &'a Run, score: &str, count: usize) -> Vec<&'a Record> {
    let mut scored: Vec<_> = run.records().filter(|record| record.scores.contains_key(score)).collect();
    scored.sort_by(|first, second| first.scores[score].total_cmp(&second.scores[score]));
    scored.truncate(count);
    scored
}

/// Saves each of `records` again, with reasons. `on_done` hears of each item, and why if it got none.
pub fn explain(
    run: &mut Run,
    judge: &mut dyn Judge,
    records: &[Record],
    on_done: &mut (dyn FnMut(&Item, Option<Failure>) + Send),
) -> Result<()> {
    let (metric, seed) = (run.settings.metric.clone(), run.settings.seed);
    let queries_for = |record: &Record| {
        if Some(fingerprint(&metric.queries(&record.item, seed)?)?) != record.fingerprint {
            return Err(FailureKind::Image.because("a picture has changed since it was scored; score the run again"));
        }
        metric.explaining_queries(&record.item, seed)
    };
    for window in records.chunks(WINDOW) {
        let (mut groups, mut asked) = (Vec::new(), Vec::new());
        for record in window {
            match queries_for(record) {
                Ok(queries) => {
                    groups.push(queries);
                    asked.push(record);
                }
                Err(failure) => on_done(&record.item, Some(failure)),
            }
        }
        answer_groups(judge, groups, |index, answers| {
            let record = asked[index];
            let reasons = metric.reasons(&record.item, answers);
            on_done(&record.item, reasons.as_ref().err().cloned());
            reasons.map_or(Ok(()), |reasons| run.save(Record { reasons, ..record.clone() }))
        })?;
    }
    Ok(())
}
