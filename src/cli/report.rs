//! `imjudge report`

use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;

use super::Outcome;
use crate::input::{Column, human};
use crate::judge::one_of;
use crate::record::Readout;
use crate::run::Comparison;
use crate::stats::AgreeOptions;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  imjudge report qwen gpt4o --human ratings.csv -o report.html")]
pub struct Arguments {
    /// Run folders
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The file to write
    #[arg(short, long, default_value = "report.html", value_name = "FILE")]
    out: PathBuf,
    /// People's ratings, as for `agree`
    #[arg(long, value_name = "FILE")]
    human: Option<PathBuf>,
    /// The run that the others are compared with [default: the last]
    #[arg(long, value_name = "RUN")]
    against: Option<PathBuf>,
    /// The column of the ratings' file that holds a field, as in id=sample
    #[arg(long, value_name = "FIELD=NAME")]
    column: Vec<Column>,
    /// The readout to use [default: the runs' own, or the one that all have]
    #[arg(long, value_parser = one_of::<Readout>())]
    readout: Option<Readout>,
    #[command(flatten)]
    options: AgreeOptions,
}

pub fn run(Arguments { mut runs, out, human, against, column, readout, options }: Arguments) -> Result<Outcome> {
    runs.extend(against.clone());
    let comparison = Comparison::open(&runs, readout, options.by.as_deref())?;
    let ratings = human.map(|path| human::read(&path, &column)).transpose()?;
    let against = against.and_then(|folder| comparison.position(&folder)).unwrap_or(comparison.runs.len() - 1);
    let page = crate::report::page(&comparison, ratings.as_ref(), against, &options)?;
    crate::disk::replace(&out, |file| Ok(file.write_all(page.as_bytes())?))?;
    log::info!("wrote {}, {}", out.display(), ByteSize(page.len() as u64).display().si());
    Ok(Outcome::Complete)
}
