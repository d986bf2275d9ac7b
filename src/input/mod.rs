//! Reading what users bring: tables and folders of items, ratings, questions, and raw requests.

pub(crate) mod benchmarks;
mod collect;
mod delimited;
mod download;
pub(crate) mod fields;
mod folder;
pub mod human;
mod lines;
mod manifest;
mod parquet;
mod png_text;
pub mod questions;
pub mod requests;
mod table;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::Item;
use crate::disk::Lines;
use crate::item::{Key, Task};
use crate::shard::Shard;
use collect::{Collector, Found};
pub use fields::{folder_of, read_given, read_item};
pub use lines::{Object, read_objects, read_text};
pub use table::{Column, Table};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputOptions {
    /// The column that holds a field, as in prompt=caption_en
    #[arg(long, value_name = "FIELD=NAME")]
    pub column: Vec<Column>,
    /// A table of ids and prompts, for pictures that come without theirs
    #[arg(long, value_name = "FILE")]
    pub prompts: Vec<PathBuf>,
    /// The task of the items that name none [default: what their fields point to]
    #[arg(long, value_parser = crate::choice::one_of::<Task>(), ignore_case = true)]
    pub task: Option<Task>,
    /// Download the pictures that are given by address
    #[arg(long, conflicts_with = "offline")]
    pub download: bool,
    /// Take only the first N items, prompt by prompt
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// Take only shard I of N, counted from 0 or from 1. `imjudge merge` joins their runs
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
}

#[derive(Clone, Copy)]
struct Entry {
    key: Key,
    offset: u64,
    group: u32,
    /// Which of its default ids the item has.
    repeat: u32,
    /// It belongs to the shard.
    is_ours: bool,
}

/// Items in the input's order.
pub struct Input {
    found: Lines,
    entries: Vec<Entry>,
    /// The items before `--shard` and `--limit`.
    pub total: usize,
    /// Entries that gave no item, each with its place and the cause.
    pub rejected: Vec<String>,
    /// Things that the user may want to know, such as a stray picture.
    pub notes: Vec<String>,
}

impl Input {
    /// Reads tables and folders. Of several, each is one generator's. Pictures that lie inside a file go to `pictures`.
    pub fn read(paths: &[PathBuf], options: &InputOptions, pictures: &Path) -> Result<Self> {
        let pictures = std::path::absolute(pictures)?;
        let mut collector = Collector::new(options, &pictures)?;
        for (path, generator) in with_generators(paths)? {
            match path.is_dir() {
                true => folder::read(&path, generator.as_deref(), &mut collector)?,
                false => {
                    manifest::read(&path, generator.as_deref().unwrap_or(fields::DEFAULT_GENERATOR), &mut collector)?
                }
            }
        }
        let input = collector.finish()?;
        if input.is_empty() && (input.total == 0 || options.shard.is_none()) {
            let cause = input.rejected.first().map(|first| format!(": {first}")).unwrap_or_default();
            bail!("{} holds no item to score{cause}", paths.iter().map(|path| path.display()).join(", "));
        }
        Ok(input)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.entries.iter().map(|entry| entry.key)
    }

    /// The item at `index`, and where it was written.
    pub fn placed(&self, index: usize) -> Result<(Item, String)> {
        let entry = self.entries[index];
        let mut found: Found = self.found.read(entry.offset)?;
        let place = std::mem::take(&mut found.place);
        Ok((found.into_item(entry.repeat), place))
    }

    pub fn item(&self, index: usize) -> Result<Item> {
        Ok(self.placed(index)?.0)
    }

    pub fn items(&self) -> impl Iterator<Item = Result<Item>> {
        (0..self.len()).map(|index| self.item(index))
    }

    /// Puts items that share prompts and pictures side by side. A partial run then also covers all generators evenly.
    pub fn sort_for_scoring(&self, indices: &mut [usize]) {
        indices.sort_by_key(|&index| self.entries[index].group);
    }
}

/// `NAME=PATH` names a generator. Several inputs are otherwise named by the last part of their paths that differs.
fn with_generators(paths: &[PathBuf]) -> Result<Vec<(PathBuf, Option<String>)>> {
    let split = |path: &PathBuf| match path.to_str().and_then(|text| text.split_once('=')) {
        Some((name, rest)) if !path.exists() => (PathBuf::from(rest), Some(name.to_owned())),
        _ => (path.clone(), None),
    };
    let mut inputs: Vec<_> = paths.iter().map(split).collect();
    // The shards of one dataset are one input.
    let is_shard = |path: &PathBuf| path.to_string_lossy().contains("-of-") && path.is_file();
    if inputs.len() > 1 && !paths.iter().all(is_shard) {
        let parts = |(path, _): &(PathBuf, _)| {
            let whole = fs_err::canonicalize(path)?;
            let whole = if whole.is_file() { whole.with_extension("") } else { whole };
            Ok(whole.iter().rev().map(|part| part.to_string_lossy().into_owned()).collect_vec())
        };
        let parts: Vec<Vec<String>> = inputs.iter().map(parts).collect::<Result<_>>()?;
        let depth = (0..parts[0].len()).find(|&depth| parts.iter().map(|parts| parts.get(depth)).all_unique());
        for (((path, name), parts), number) in inputs.iter_mut().zip(&parts).zip(1..) {
            let own = depth.and_then(|depth| parts.get(depth).cloned());
            name.get_or_insert(own.unwrap_or(format!("{} ({number})", path.display())));
        }
    }
    Ok(inputs)
}
