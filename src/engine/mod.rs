//! Answering many requests together, with every shared run of tokens computed once.
//!
//! Each step plans a flat batch ([`step`]) over the prefix tree ([`tree`]), runs it ([`compute`]), and lets each
//! request take its next turn ([`reply`]).

mod compute;
mod reply;
mod step;
mod tree;

use std::collections::HashSet;
use std::iter::Peekable;
use std::sync::Arc;

use anyhow::Result;
use imjudge_models::Model;
use rayon::prelude::*;

use crate::query::{Answer, Failure, FailureKind};
use compute::Computer;
pub use reply::Reply;
use step::{Placement, Step};
use tree::{PrefixTree, Slot};

/// The first steps take in no further picture, so that the first answer does not wait for a full batch.
const WARM_UP_STEPS: u64 = 2;
/// A step takes in pictures up to this many of the tower's batches.
const TOWER_BATCHES: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tokens that the key-value pool holds.
    pub slots: usize,
    /// Rows in a step.
    pub rows: usize,
    /// Off, every request computes all of its own tokens. The answers are the same.
    pub sharing: bool,
}

/// Counts of the tokens in prompts and replies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub computed: usize,
    pub reused: usize,
}

/// The caller's number for a request, and the request or why it could not be made.
pub type Request = (usize, Result<Reply, Failure>);

struct Active {
    number: usize,
    reply: Reply,
    path: Vec<Slot>,
}

pub struct Engine {
    model: Arc<Model>,
    computer: Computer,
    tree: PrefixTree,
    rows: usize,
    steps: u64,
    usage: Usage,
}

impl Engine {
    pub fn new(model: Arc<Model>, limits: Limits) -> Result<Self> {
        let (computer, tree) = (Computer::new(model.clone(), limits.slots)?, PrefixTree::new(limits.slots, limits.sharing));
        Ok(Self { model, computer, tree, rows: limits.rows.max(1), steps: 0, usage: Usage::default() })
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// Gives each request's answer to `deliver` as soon as it is complete.
    ///
    /// A step waits for requests until it is full, so the batches depend on the requests alone and never on timing.
    pub fn run(
        &mut self,
        requests: impl Iterator<Item = Request>,
        deliver: &mut dyn FnMut(usize, Answer) -> Result<()>,
    ) -> Result<()> {
        let (mut requests, mut active) = (requests.peekable(), Vec::new());
        while !active.is_empty() || requests.peek().is_some() {
            let mut answers = Vec::new();
            let stepped = self.step(&mut active, &mut requests, &mut answers);
            let delivered = answers.into_iter().try_for_each(|(number, answer)| deliver(number, answer));
            if let Err(error) = stepped.and(delivered) {
                self.tree.clear();
                return Err(error);
            }
        }
        Ok(())
    }

    fn step(
        &mut self,
        active: &mut Vec<Active>,
        requests: &mut Peekable<impl Iterator<Item = Request>>,
        answers: &mut Vec<(usize, Answer)>,
    ) -> Result<()> {
        let mut step = Step::new(self.rows);
        let place = |(owner, request): (usize, &mut Active)| step.place(&mut self.tree, owner, &mut request.path, &request.reply.probe);
        let mut placements: Vec<Placement> = active.iter_mut().enumerate().map(place).collect();
        self.admit(&mut step, active, &mut placements, requests, answers);
        if step.rows.is_empty() {
            // Every request is waiting for slots. The newest holder gives up its own, and computes them again later.
            if let Some(newest) = active.iter_mut().skip(1).rfind(|request| !request.path.is_empty()) {
                self.tree.release(&mut newest.path, 0);
            }
            return Ok(());
        }

        let replies: Vec<&Reply> = active.iter().map(|request| &request.reply).collect();
        let readings = match self.computer.run(&step, &replies, &placements) {
            Ok(readings) => readings,
            Err(error) => return self.retry_smaller(error, &step, active),
        };
        step.release_branches(&mut self.tree);
        self.steps += 1;
        self.usage.computed += step.computed;
        self.usage.reused += step.reused;

        let (chat, slots, context) = (&self.model.chat, self.tree.capacity(), self.model.config.context);
        let advance = |(request, reading): (&mut Active, Option<_>)| {
            let finished = request.reply.advance(reading?, chat).transpose();
            finished.or_else(|| check_length(&request.reply, slots, context).err().map(Err))
        };
        let mut finished = active.par_iter_mut().zip(readings).map(advance).collect::<Vec<_>>().into_iter();
        active.retain_mut(|request| {
            let Some(answer) = finished.next().flatten() else { return true };
            self.tree.release(&mut request.path, 0);
            answers.push((request.number, answer));
            false
        });
        Ok(())
    }

    /// Takes in new requests while the step and the pool have room for them.
    fn admit(
        &mut self,
        step: &mut Step,
        active: &mut Vec<Active>,
        placements: &mut Vec<Placement>,
        requests: &mut Peekable<impl Iterator<Item = Request>>,
        answers: &mut Vec<(usize, Answer)>,
    ) {
        if placements.iter().any(|placement| matches!(placement, Placement::Stalled)) {
            return;
        }
        let mut promised: usize = active.iter().map(|request| request.reply.growth()).sum();
        let mut patches_left = if self.steps < WARM_UP_STEPS { 0 } else { TOWER_BATCHES * self.rows };
        let mut seen = HashSet::new();
        while !step.is_full() && active.len() + answers.len() < self.rows.max(64) {
            let Some((_, next)) = requests.peek() else { return };
            if let Ok(reply) = next {
                let pictures = reply.prompt.pictures.iter().filter(|picture| !self.computer.has_encoded(picture));
                let patches: usize = pictures.filter(|picture| seen.insert(picture.key)).map(|picture| picture.patches).sum();
                promised += reply.growth();
                // However large a picture is, one per step is taken in once the warm-up is over.
                let too_many_patches = patches > patches_left && (self.steps < WARM_UP_STEPS || patches_left < TOWER_BATCHES * self.rows);
                if !active.is_empty() && (too_many_patches || reply.probe.slots() + promised > self.tree.available()) {
                    return;
                }
                patches_left = patches_left.saturating_sub(patches);
            }
            let (number, reply) = requests.next().expect("it was just seen");
            let (slots, context) = (self.tree.capacity(), self.model.config.context);
            match reply.and_then(|reply| check_length(&reply, slots, context).map(|()| reply)) {
                Ok(reply) => {
                    let mut path = Vec::new();
                    placements.push(step.place(&mut self.tree, active.len(), &mut path, &reply.probe));
                    active.push(Active { number, reply, path });
                }
                Err(failure) => answers.push((number, Err(failure))),
            }
        }
    }

    /// After a failed allocation, starts the open requests again in smaller steps. Pictures keep their size.
    fn retry_smaller(&mut self, error: anyhow::Error, step: &Step, active: &mut [Active]) -> Result<()> {
        if !imjudge_kernels::is_out_of_memory(&error) {
            return Err(error);
        }
        if self.rows == 1 {
            return Err(error.context("memory ran out even for the smallest batch; try --quantize or a lower --max-pixels"));
        }
        self.rows = (self.rows.min(step.rows.len()) / 2).max(1);
        log::warn!("memory ran out; going on with batches of {} tokens", self.rows);
        // The failed step left some of the tree's nodes without keys and values.
        self.tree.clear();
        active.iter_mut().for_each(|request| request.path.clear());
        Ok(())
    }
}

fn check_length(reply: &Reply, slots: usize, context: usize) -> Result<(), Failure> {
    let longest = reply.probe.trunk.len() + reply.probe.branches.iter().map(Vec::len).max().unwrap_or(0);
    let (needed, limit, holder) = match reply.probe.slots() {
        _ if longest > context => (longest, context, "the model's context"),
        needed if needed > slots => (needed, slots, "the key-value pool"),
        _ => return Ok(()),
    };
    let advice = "shorten the text or lower --max-pixels";
    Err(FailureKind::TooLong.because(format!("prompt and reply take {needed} tokens, but {holder} holds {limit}; {advice}")))
}
