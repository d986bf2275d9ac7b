//! `imjudge pull`

use std::path::PathBuf;

use anyhow::Result;

use super::Outcome;
use crate::judge::{DEFAULT_EMBEDDER, EmbedderFiles, Source, bundle};

#[derive(clap::Args)]
pub struct Arguments {
    /// A hub id, optionally with @REVISION, or a folder. An adapter brings its base model along
    judge: String,
    /// The folder to make
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// A PEFT LoRA adapter to put in the folder too
    #[arg(long)]
    adapter: Option<String>,
    /// Also bring the sentence embedder that the artifacts metric compares explanations with
    #[arg(long, value_name = "MODEL", num_args = 0..=1, default_missing_value = DEFAULT_EMBEDDER)]
    embedder: Option<String>,
    /// Copy from the hub's cache alone, as with HF_HUB_OFFLINE=1
    #[arg(long)]
    offline: bool,
}

pub fn run(arguments: Arguments) -> Result<Outcome> {
    let weights = Source::open(&arguments.judge, arguments.adapter.as_deref(), arguments.offline)?.fetch()?;
    // A fault is far cheaper to find here than on the machine that the folder is carried to.
    weights.check()?;
    let embedder = arguments.embedder.map(|name| EmbedderFiles::fetch(&name, arguments.offline)).transpose()?;
    let (count, folder) = (bundle::write(&weights, embedder.as_ref(), &arguments.to)?, arguments.to.display());
    log::info!(
        "wrote {count} files and {} to {folder}; check a copy with `imjudge doctor {folder}`",
        bundle::CHECKSUMS
    );
    Ok(Outcome::Complete)
}
