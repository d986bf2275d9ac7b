//! Scoring the items that a run lacks.

use anyhow::Result;
use rayon::prelude::*;

use super::fingerprint::fingerprint;
use super::{Run, Settings, WINDOW, answer_groups};
use crate::judge::Judge;
use crate::query::{Failure, Query};
use crate::{Item, Record};

fn prepare(settings: &Settings, item: &Item) -> Result<(Vec<Query>, String), Failure> {
    let queries = settings.metric.queries(item, settings.seed)?;
    let fingerprint = fingerprint(&queries)?;
    Ok((queries, fingerprint))
}

/// The items that are missing from the run, failed, or have changed since they were scored.
///
/// The others keep their scores, and take on any change that the judge does not see, such as a moved file.
pub fn pending<'a>(run: &mut Run, items: &'a [Item]) -> Result<Vec<&'a Item>> {
    let is_current = |item: &Item| {
        let scored_as =
            run.record_of(item).and_then(Record::last_scored).and_then(|record| record.fingerprint.as_ref());
        scored_as.is_some_and(|scored_as| prepare(&run.settings, item).is_ok_and(|(_, now)| now == *scored_as))
    };
    let (current, mut pending): (Vec<&Item>, Vec<&Item>) = items.par_iter().partition(|item| is_current(item));
    for item in current {
        let outdated = run.record_of(item).filter(|record| record.item != *item || record.error.is_some());
        if let Some(record) = outdated.and_then(Record::last_scored) {
            run.save(Record { item: item.clone(), ..record.clone() })?;
        }
    }
    // Neighbours then share their conditioning pictures and prompts, and a partial run covers all generators evenly.
    pending.sort_by_key(|item| (item.task, &item.source, &item.subjects, &item.control, &item.prompt));
    Ok(pending)
}

/// Judges `items`, and saves each record as soon as it is complete. `on_saved` sees every record.
pub fn score(
    run: &mut Run,
    judge: &mut dyn Judge,
    items: &[&Item],
    on_saved: &mut (dyn FnMut(&Record) + Send),
) -> Result<()> {
    let settings = run.settings.clone();
    let mut save = |record: Record| {
        on_saved(&record);
        run.save(record)
    };
    for window in items.chunks(WINDOW) {
        let prepared: Vec<_> = window.par_iter().map(|item| prepare(&settings, item)).collect();
        let (mut groups, mut asked) = (Vec::new(), Vec::new());
        for (&item, prepared) in window.iter().zip(prepared) {
            match prepared {
                Ok((queries, fingerprint)) => {
                    groups.push(queries);
                    asked.push((item, fingerprint));
                }
                Err(failure) => save(Record::unscored(item.clone(), failure))?,
            }
        }
        answer_groups(judge, groups, |index, answers| {
            let (item, fingerprint) = &asked[index];
            let record = settings.metric.record((*item).clone(), answers, settings.readout);
            save(Record { fingerprint: Some(fingerprint.clone()), ..record })
        })?;
    }
    Ok(())
}
