//! `imjudge explain`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Outcome;
use super::judge_options::{Machine, load};
use super::progress::{Progress, printable, warn_of};
use crate::Record;
use crate::judge::{Judge, Source};
use crate::run::{self, Run, Settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run folder made by `imjudge score`
    run: PathBuf,
    /// How many of the lowest-scoring items to explain
    #[arg(long, default_value_t = 10, value_name = "N")]
    worst: usize,
    /// The score to order by [default: the metric's main one]
    #[arg(long)]
    score: Option<String>,
    /// Where the run's judge is now, if it has moved
    #[arg(long)]
    judge: Option<String>,
    /// Where the run's adapter is now, if it has moved
    #[arg(long)]
    adapter: Option<String>,
    #[command(flatten)]
    machine: Machine,
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    arguments.machine.start_threads()?;
    let mut run = Run::open(&arguments.run)?;
    let score = arguments.score.clone().unwrap_or(run.settings.metric.main_score().to_owned());
    ensure!(!run::worst(&run, &score, 1).is_empty(), "no item of {} has the score `{score}`", arguments.run.display());

    let worst = run::worst(&run, &score, arguments.worst);
    let unexplained: Vec<Record> = worst.into_iter().filter(|record| record.reasons.is_empty()).cloned().collect();
    let mut failures = Vec::new();
    if !unexplained.is_empty() {
        let mut judge = same_judge(&arguments, &run.settings)?;
        let mut progress = Progress::new(unexplained.len(), "items");
        run::explain(&mut run, &mut judge, &unexplained, &mut |item, failure| {
            progress.advance();
            failures.extend(
                failure.map(|failure| format!("{}/{} has no reasons: {}", item.generator, item.id, failure.message)),
            );
        })?;
        progress.finish(judge.usage());
        run.compact(&[])?;
    }
    warn_of(&failures);

    for Record { item, scores, reasons, .. } in run::worst(&run, &score, arguments.worst) {
        let mut text =
            format!("{}/{}  {score} {:.3}  {}\n", item.generator, item.id, scores[&score], item.image.display());
        text.extend(item.prompt.iter().map(|prompt| format!("  prompt: {prompt}\n")));
        text.extend(reasons.iter().map(|(request, reasons)| format!("  {request}: {reasons}\n")));
        writeln!(std::io::stdout(), "{}", printable(&text))?;
    }
    Ok(Outcome::with_failures(failures.len()))
}

/// Loads the judge that made the run, and refuses any other.
fn same_judge(arguments: &Arguments, settings: &Settings) -> Result<impl Judge + use<>> {
    let stored = &settings.judge;
    let kernels = arguments.machine.kernels(Some(stored.dtype), stored.quantize)?;
    let pinned = match &stored.revision {
        Some(commit) => format!("{}@{commit}", stored.name.split('@').next().unwrap_or_default()),
        None => stored.name.clone(),
    };
    let (name, adapter) = match &arguments.judge {
        Some(moved) => (moved, arguments.adapter.as_deref()),
        None => (&pinned, arguments.adapter.as_deref().or(stored.adapter.as_deref())),
    };
    let weights = Source::open(name, adapter, arguments.machine.offline)?.fetch_for(&*kernels)?;
    let found = Settings { judge: weights.identity(&*kernels)?, ..settings.clone() };
    let differences = settings.differences(&found).join("; ");
    ensure!(differences.is_empty(), "only the judge that made the run can explain it, but {differences}");
    load(&weights, kernels, Some(settings.max_pixels))
}
