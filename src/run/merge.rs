//! Joining the runs of a job's shards.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::store::{QUESTIONS_FILE, REPLIES_FILE};
use super::{Run, Settings, finish};
use crate::disk;

/// Refuses runs with different settings, and shards of which one is missing, repeated or unfinished.
pub fn merge(folders: &[PathBuf], out: &Path) -> Result<Run> {
    let runs: Vec<Run> = folders.iter().map(|folder| Run::read(folder)).try_collect()?;
    // A shard without a score has not settled its readout.
    let first =
        runs.iter().find(|run| run.settings.readout.is_some()).or(runs.first()).context("there is no run to merge")?;
    let settings = Settings { shard: None, ..first.settings.clone() };
    for run in &runs {
        let name = run.folder.display();
        let differences = settings.differences(&Settings { shard: None, ..run.settings.clone() }).join("; ");
        ensure!(differences.is_empty(), "{name} has other settings than {}: {differences}", first.folder.display());
        ensure!(
            out.canonicalize().ok() != run.folder.canonicalize().ok(),
            "{name} is one of the shards; choose another --out"
        );
        let (held, due) = (run.records.len(), run.settings.shard.map_or(0, |(_, items)| items));
        ensure!(held >= due, "{name} is unfinished, with {held} of its {due} items; run its command again");
    }
    check_shards(&runs)?;
    let repeated = runs.iter().flat_map(|run| run.records.keys()).duplicates().next();
    if let Some(key) = repeated {
        let holders = runs.iter().filter(|run| run.records.has(key)).collect_vec();
        let item = holders[0].records.get(key)?.expect("it was just seen").item;
        anyhow::bail!(
            "{}/{} is in both {} and {}",
            item.generator,
            item.id,
            holders[0].folder.display(),
            holders[1].folder.display()
        );
    }

    let mut merged = Run::start(out, settings)?;
    for record in runs.iter().flat_map(|run| run.records.iter()) {
        merged.records.save(record?)?;
    }
    for name in [QUESTIONS_FILE, REPLIES_FILE] {
        let parts = runs.iter().map(|run| run.folder.join(name)).filter(|path| path.exists()).collect_vec();
        if !parts.is_empty() {
            let copy = |file: &mut dyn Write| {
                parts.iter().try_for_each(|part| Ok(std::io::copy(&mut fs_err::File::open(part)?, file).map(drop)?))
            };
            disk::replace(&out.join(name), copy)?;
        }
    }
    finish(&mut merged, std::iter::empty())?;
    Ok(merged)
}

fn check_shards(runs: &[Run]) -> Result<()> {
    let counts = runs.iter().map(|run| run.settings.shard.map(|(shard, _)| shard.count)).unique().collect_vec();
    ensure!(counts.len() == 1, "the runs are not shards of one job: they were made with different numbers of shards");
    let Some(count) = counts[0] else { return Ok(()) };
    let indices = runs.iter().filter_map(|run| run.settings.shard).map(|(shard, _)| shard.index).collect_vec();
    if let Some(twice) = indices.iter().duplicates_by(|index| *index % count).next() {
        anyhow::bail!("shard {twice}/{count} is there twice");
    }
    let missing = (1..=count).filter(|index| !indices.iter().any(|own| own % count == index % count));
    let missing = missing
        .map(
            |index| if index == count { format!("0/{count} (or {count}/{count})") } else { format!("{index}/{count}") },
        )
        .join(", ");
    ensure!(missing.is_empty(), "these shards are missing: {missing}");
    Ok(())
}
