//! `imjudge score`

use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexSet;

use super::judge_options::{JudgeOptions, load};
use super::progress::{Progress, warn_of};
use super::table::{Format, print_summary};
use super::{Outcome, one_of};
use crate::item::Task;
use crate::judge::Judge;
use crate::metric::Metric;
use crate::record::Readout;
use crate::run::{self, Run, Settings};
use crate::{Record, input, picture, stats};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  imjudge score items.jsonl --judge Qwen/Qwen3-VL-4B-Instruct --out run")]
pub struct Arguments {
    /// A JSON Lines manifest, or a folder of pictures with their prompts in .txt files
    input: PathBuf,
    /// viescore, editscore, vqascore, or the path of a rubric file
    #[arg(long, default_value = "viescore")]
    metric: String,
    /// The run folder
    #[arg(long, default_value = "run", value_name = "RUN")]
    out: PathBuf,
    /// The task of the items that name none [default: what their fields point to]
    #[arg(long, value_parser = one_of::<Task>(), ignore_case = true)]
    task: Option<Task>,
    /// The most pixels that a picture is resized to, or that its tiles cover
    #[arg(long, default_value_t = 1 << 20, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_pixels: u64,
    /// Score by the expected value of the judge's probabilities, or by the value that it states
    #[arg(long, default_value = "expected", value_parser = one_of::<Readout>())]
    readout: Readout,
    /// A checkout of the VIEScore authors' repository, whose wording then replaces that of viescore
    #[arg(long, value_name = "DIR")]
    rubrics: Option<PathBuf>,
    /// A manifest of rated examples to show the judge first (1-shot)
    #[arg(long, value_name = "FILE")]
    examples: Option<PathBuf>,
    /// Average this many passes of a metric that samples, such as editscore
    #[arg(long, value_name = "K")]
    samples: Option<u32>,
    /// The seed of the first pass of a metric that samples
    #[arg(long, default_value_t = 42)]
    seed: u64,
    #[arg(long, default_value = "table")]
    format: Format,
    #[command(flatten)]
    judge: JudgeOptions,
}

impl Arguments {
    fn metric(&self) -> Result<Metric> {
        let mut metric = Metric::open(&self.metric)?;
        if let Some(checkout) = &self.rubrics {
            metric = metric.with_authors_rubrics(checkout)?;
        }
        if let Some(path) = &self.examples {
            metric = metric.with_examples(path)?;
        }
        self.samples.into_iter().try_fold(metric, Metric::with_samples)
    }
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let (metric, input) = (arguments.metric()?, input::read(&arguments.input, arguments.task)?);
    warn_of(&input.rejected);
    warn_of(&input.notes);
    let pictures: IndexSet<_> = input.items.iter().flat_map(|item| item.pictures()).collect();
    warn_of(pictures.into_iter().filter_map(|path| picture::check_file(path).err()).map(|error| format!("{error:#}")));

    let (weights, kernels) = arguments.judge.fetch()?;
    let Arguments { max_pixels, readout, seed, .. } = arguments;
    let identity = weights.identity(&*kernels)?;
    let mut run = Run::start(&arguments.out, Settings { judge: identity, max_pixels, readout, seed, metric })?;
    let pending = run::pending(&mut run, &input.items)?;
    if pending.len() < input.items.len() {
        log::info!("{} of {} items are already scored", input.items.len() - pending.len(), input.items.len());
    }
    if !pending.is_empty() {
        let mut judge = load(&weights, kernels, Some(max_pixels))?;
        let mut progress = Progress::new(pending.len(), "items");
        run::score(&mut run, &mut judge, &pending, &mut |_| progress.advance())?;
        progress.finish(judge.usage());
    }
    run.compact(&input.items)?;

    let records: Vec<&Record> = input.items.iter().filter_map(|item| run.record_of(item)).collect();
    if let others @ 1.. = run.records().count() - records.len() {
        log::info!("the run also keeps {others} items that are not in this input; the table leaves them out");
    }
    let unscored = records.iter().filter_map(|Record { item, error, .. }| {
        error
            .as_ref()
            .map(|error| format!("{}/{} is unscored ({}): {}", item.generator, item.id, error.kind, error.message))
    });
    let unscored: Vec<String> = unscored.collect();
    warn_of(&unscored);
    if !input.rejected.is_empty() {
        log::warn!("{} entries of the input could not be used, and are not in the table", input.rejected.len());
    }
    print_summary(&stats::summarize(&run.name(), &records, run.settings.metric.main_score()), arguments.format)?;
    Ok(Outcome::with_failures(unscored.len() + input.rejected.len()))
}
