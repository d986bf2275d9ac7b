//! Which rows of a flat batch attend to which slots of the key-value pool.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Result, ensure};

use crate::{Heads, Qkv};

/// Consecutive tokens of one sequence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub rows: Range<usize>,
    /// The slots of the whole sequence so far, in order, ending with those of `rows`.
    pub context: Vec<u32>,
}

/// A batch's slots and runs. The constructor checks what the unsafe paths rely on.
#[derive(Debug)]
pub struct Plan {
    slots: Vec<u32>,
    runs: Vec<Run>,
    highest_slot: u32,
}

impl Plan {
    /// `slots` says where each row's key and value go.
    pub fn new(slots: Vec<u32>, runs: Vec<Run>) -> Result<Self> {
        ensure!(slots.iter().collect::<HashSet<_>>().len() == slots.len(), "two rows write one slot");
        for run in &runs {
            let own = slots.get(run.rows.clone()).unwrap_or_default();
            ensure!(!own.is_empty() && run.context.ends_with(own), "a run's context must end with its own rows");
        }
        let highest_slot = slots.iter().chain(runs.iter().flat_map(|run| &run.context)).copied().max().unwrap_or(0);
        Ok(Self { slots, runs, highest_slot })
    }

    /// The same batch, with attention for the given rows alone, in the given order.
    pub fn only(&self, rows: &[usize]) -> Result<Self> {
        let runs = rows.iter().filter_map(|&row| {
            let run = self.runs.iter().find(|run| run.rows.contains(&row))?;
            let seen = run.context.len() - (run.rows.end - row - 1);
            Some(Run { rows: row..row + 1, context: run.context[..seen].to_vec() })
        });
        let runs: Vec<Run> = runs.collect();
        ensure!(runs.len() == rows.len(), "a wanted row is in no run");
        Self::new(self.slots.clone(), runs)
    }

    pub fn slots(&self) -> &[u32] {
        &self.slots
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub(crate) fn output_rows(&self) -> usize {
        self.runs.iter().map(|run| run.rows.len()).sum()
    }

    /// Checks that the plan, the rows and a cache of `heads` and `capacity` belong together.
    pub(crate) fn check(&self, qkv: &Qkv, heads: Heads, capacity: usize) -> Result<()> {
        ensure!(qkv.checked_rows()? == self.slots.len(), "the plan is for another number of rows");
        ensure!(qkv.heads == heads, "the cache is for other heads");
        ensure!((self.highest_slot as usize) < capacity, "slot {} is outside the cache", self.highest_slot);
        Ok(())
    }
}
