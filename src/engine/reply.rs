//! Filling in one form: the fixed text is fed in, and only the slots are left to the model.

use anyhow::Result;
use candle_core::{Device, Tensor};
use candle_transformers::generation::LogitsProcessor;
use imjudge_models::{Chat, Prompt, Token};

use super::step::Probe;
use crate::query::{Failure, FailureKind, Filled, Form, Outcome, Sampling, SlotKind};

/// With less probability than this on a slot's valid values, the judge is not answering the question.
const MIN_VALID_SHARE: f64 = 0.1;

/// A number has ended at any of these. Which one follows is for the form to say, so all count towards the value.
const NUMBER_ENDS: [&str; 4] = [",", "]", "],", "]}"];

/// What the model said to a probe.
pub enum Reading {
    /// Each branch's log-probability.
    Branches(Vec<f64>),
    Likeliest {
        token: u32,
        log_probability: f32,
    },
    /// Log-probabilities of the whole vocabulary, to sample from.
    Distribution(Tensor),
}

pub struct Reply {
    pub prompt: Prompt,
    pub probe: Probe,
    form: Form,
    sampler: Option<LogitsProcessor>,
    /// The reply up to the open slot.
    text: String,
    filled: Vec<Filled>,
    /// Which of the open slot's values each of the probe's branches spells.
    value_of_branch: Vec<usize>,
    /// The open slot's tokens so far, if it is free text.
    written: Vec<u32>,
}

fn unreadable(error: anyhow::Error) -> Failure {
    FailureKind::Input.because(error)
}

fn shared_length(first: &[u32], second: &[u32]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| first == second).count()
}

impl Reply {
    pub fn new(prompt: Prompt, form: Form, sampling: Option<Sampling>, chat: &Chat) -> Result<Self, Failure> {
        let is_literal = form.slots.first().is_some_and(|slot| {
            slot.before.is_empty() && matches!(slot.kind, SlotKind::Continuations(_) | SlotKind::Text { .. })
        });
        let mut reply = Self {
            text: if prompt.reply_needs_space() && !is_literal { " ".into() } else { String::new() },
            probe: Probe { trunk: prompt.head.clone(), branches: Vec::new() },
            sampler: sampling.map(|how| LogitsProcessor::new(how.seed, Some(how.temperature), None)),
            prompt,
            form,
            filled: Vec::new(),
            value_of_branch: Vec::new(),
            written: Vec::new(),
        };
        reply.open_slot(chat).map_err(unreadable)?;
        Ok(reply)
    }

    pub fn samples(&self) -> bool {
        self.sampler.is_some()
    }

    /// Roughly the most slots of the pool that the reply will take beyond its probe's.
    pub fn growth(&self) -> usize {
        let to_come = self.form.slots[self.filled.len()..].iter().map(|slot| match slot.kind {
            SlotKind::Text { max_tokens } => max_tokens.min(512),
            _ => 16,
        });
        to_come.sum::<usize>().saturating_sub(self.written.len())
    }

    /// Takes the model's word on the probe. Returns the filled slots if that completes the form.
    pub fn advance(&mut self, reading: Reading, chat: &Chat) -> Result<Option<Vec<Filled>>, Failure> {
        let not_finite = || FailureKind::NotFinite.because("the model's output is not a number; try another --dtype");
        let filled = match reading {
            Reading::Branches(totals) if totals.iter().any(|total| total.is_nan()) => return Err(not_finite()),
            Reading::Likeliest { log_probability, .. } if log_probability.is_nan() => return Err(not_finite()),
            Reading::Branches(totals) => Some(self.choose(&totals)?),
            Reading::Likeliest { token, .. } => self.write(token, chat).map_err(unreadable)?,
            Reading::Distribution(row) => {
                let token = self
                    .sampler
                    .as_mut()
                    .and_then(|sampler| row.flatten_all().and_then(|row| sampler.sample(&row)).ok())
                    .ok_or_else(not_finite)?;
                self.write(token, chat).map_err(unreadable)?
            }
        };
        let Some(filled) = filled else { return Ok(None) };
        self.text.push_str(&filled.stated);
        self.filled.push(filled);
        if self.filled.len() == self.form.slots.len() {
            return Ok(Some(std::mem::take(&mut self.filled)));
        }
        self.open_slot(chat).map(|()| None).map_err(unreadable)
    }

    fn kind(&self) -> &SlotKind {
        &self.form.slots[self.filled.len()].kind
    }

    fn values(&self) -> Vec<String> {
        match self.kind() {
            SlotKind::Number { min, max } => (*min..=*max).map(|number| number.to_string()).collect(),
            SlotKind::Choice(values) | SlotKind::Continuations(values) => values.clone(),
            SlotKind::Text { .. } => Vec::new(),
        }
    }

    /// Feeds in the next fixed text, and asks about the slot after it.
    fn open_slot(&mut self, chat: &Chat) -> Result<()> {
        anyhow::ensure!(self.filled.len() < self.form.slots.len(), "the form has no slot");
        self.text.push_str(&self.form.slots[self.filled.len()].before);
        // Tokens can span the join, so everything is tokenized together with what comes before it.
        let with = |more: &str| self.prompt.tail_with(&format!("{}{more}", self.text), &chat.tokenizer);
        let mut tail = with("")?;
        let (mut branches, mut value_of_branch) = (Vec::new(), Vec::new());
        if let SlotKind::Continuations(values) = self.kind() {
            value_of_branch.extend(0..values.len());
            for value in values {
                branches.push(match with(value)?.strip_prefix(&tail[..]) {
                    Some(own) => own.to_vec(),
                    None => chat.tokenizer.encode(value, false)?,
                });
            }
        } else {
            let ends: Vec<&str> = match self.kind() {
                SlotKind::Number { .. } => {
                    NUMBER_ENDS.into_iter().chain([self.form.after(self.filled.len())]).collect()
                }
                _ => vec![""],
            };
            for (index, value) in self.values().iter().enumerate() {
                let (unended, first) = (with(value)?, branches.len());
                for end in &ends {
                    // Up to the first token that shows the value has ended: "1" is not the start of "10" or "1.5".
                    let mut ended = with(&format!("{value}{end}"))?;
                    ended.truncate(shared_length(&ended, &unended) + 1);
                    if !branches[first..].contains(&ended) {
                        branches.push(ended);
                        value_of_branch.push(index);
                    }
                }
            }
            tail.truncate(branches.iter().map(|branch| shared_length(branch, &tail)).min().unwrap_or(usize::MAX));
            branches.iter_mut().for_each(|branch| drop(branch.drain(..tail.len())));
        }
        anyhow::ensure!(branches.iter().all(|branch| !branch.is_empty()), "a choice is empty");
        self.probe.trunk.truncate(self.prompt.head.len());
        self.probe.trunk.extend(tail.into_iter().map(Token::Text));
        anyhow::ensure!(!self.probe.trunk.is_empty(), "the prompt is empty");
        (self.probe.branches, self.value_of_branch) = (branches, value_of_branch);
        self.written.clear();
        Ok(())
    }

    fn distribution(&self, totals: &[f64]) -> Vec<Outcome> {
        let unseen = |value| Outcome { value, log_probability: f64::NEG_INFINITY, tokens: 0 };
        let mut outcomes: Vec<Outcome> = self.values().into_iter().map(unseen).collect();
        for ((&index, &total), branch) in self.value_of_branch.iter().zip(totals).zip(&self.probe.branches) {
            let outcome = &mut outcomes[index];
            outcome.log_probability =
                if outcome.tokens == 0 { total } else { (outcome.log_probability.exp() + total.exp()).ln() };
            outcome.tokens = branch.len();
        }
        outcomes
    }

    fn choose(&mut self, totals: &[f64]) -> Result<Filled, Failure> {
        let mut filled = Filled { stated: String::new(), distribution: self.distribution(totals) };
        let share = filled.valid_share();
        if share < MIN_VALID_SHARE && !matches!(self.kind(), SlotKind::Continuations(_)) {
            let valid = match self.kind() {
                SlotKind::Number { min, max } => format!("a whole number from {min} to {max}"),
                _ => self.values().join(" or "),
            };
            let cause =
                format!("the judge gave only {}% of its probability to {valid}", (1000.0 * share).floor() / 10.0);
            return Err(FailureKind::NotAnswering.because(cause));
        }
        let logits: Vec<f64> = filled.distribution.iter().map(|outcome| outcome.log_probability).collect();
        let chosen = match &mut self.sampler {
            Some(sampler) => {
                let sampled = Tensor::new(logits, &Device::Cpu).and_then(|logits| sampler.sample(&logits));
                sampled.map_err(|error| FailureKind::NotFinite.because(error))? as usize
            }
            None => {
                (0..logits.len()).rev().max_by(|&a, &b| logits[a].total_cmp(&logits[b])).expect("a slot has values")
            }
        };
        filled.stated = filled.distribution[chosen].value.clone();
        Ok(filled)
    }

    /// Adds a token to a free-text slot. Returns the slot if that ends it.
    fn write(&mut self, token: u32, chat: &Chat) -> Result<Option<Filled>> {
        let SlotKind::Text { max_tokens } = *self.kind() else { anyhow::bail!("a slot has no choices") };
        let is_end = chat.end_tokens.contains(&token);
        self.written.extend((!is_end).then_some(token));
        self.probe.trunk.push(Token::Text(token));

        let stop = self.form.after(self.filled.len()).chars().next();
        let is_over = is_end || self.written.len() >= max_tokens;
        let last = chat.tokenizer.decode(&[token])?;
        if !is_over && !stop.is_some_and(|stop| last.contains(stop)) {
            return Ok(None);
        }
        let mut text = chat.tokenizer.decode(&self.written)?;
        let stopped_at = stop.and_then(|stop| find_unescaped(&text, stop));
        text.truncate(stopped_at.unwrap_or(text.len()));
        Ok((is_over || stopped_at.is_some()).then_some(Filled { stated: text, distribution: Vec::new() }))
    }
}

fn find_unescaped(text: &str, wanted: char) -> Option<usize> {
    let is_escaped = |at: usize| (at - text[..at].trim_end_matches('\\').len()) % 2 == 1;
    text.match_indices(wanted).map(|(at, _)| at).find(|&at| !is_escaped(at))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_escaped_quote_does_not_end_a_text() {
        assert_eq!(super::find_unescaped(r#"a \"b\" c\\" d"#, '"'), Some(11));
    }
}
