//! Filling in one form: the fixed text is fed in, and only the slots are left to the model.

use anyhow::Result;
use candle_core::{Device, Tensor};
use candle_transformers::generation::LogitsProcessor;
use imjudge_models::{Chat, Prompt, Token};
use itertools::Itertools;

use super::step::Probe;
use crate::query::{Extra, Failure, FailureKind, Filled, Form, Outcome, Query, SlotKind, Trace, Traced};

/// A number has ended at any of these. Which one follows is for the form to say, so all count towards the value.
const NUMBER_ENDS: [&str; 4] = [",", "]", "],", "]}"];
const USUAL_GROWTH: usize = 96;

/// What the model said to a probe.
pub enum Reading {
    /// Each branch's log-probability, and the hidden states at the end of the trunk if they are wanted.
    Branches(Vec<f64>, Vec<Vec<f32>>),
    Likeliest {
        token: u32,
        log_probability: f32,
    },
    /// Log-probabilities of the whole vocabulary.
    Distribution(Tensor),
}

/// A token with its log-probability.
type Scored = (u32, f32);

pub struct Reply {
    pub prompt: Prompt,
    pub probe: Probe,
    form: Form,
    pub extra: Extra,
    sampler: Option<LogitsProcessor>,
    /// The reply up to the open slot.
    text: String,
    filled: Vec<Filled>,
    /// Which of the open slot's values each of the probe's branches spells.
    value_of_branch: Vec<usize>,
    /// The open slot's tokens so far, if it is free text.
    written: Vec<u32>,
    traced: Vec<Traced>,
}

fn unreadable(error: anyhow::Error) -> Failure {
    FailureKind::Input.because(error)
}

fn shared_length(first: &[u32], second: &[u32]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| first == second).count()
}

impl Reply {
    pub fn new(prompt: Prompt, query: &Query, chat: &Chat) -> Result<Self, Failure> {
        let form = query.form.clone();
        let is_literal = form.slots.first().is_some_and(|slot| {
            slot.before.is_empty() && matches!(slot.kind, SlotKind::Continuations(_) | SlotKind::Text { .. })
        });
        let mut reply = Self {
            text: if prompt.reply_needs_space() && !is_literal { " ".into() } else { String::new() },
            probe: Probe { trunk: prompt.head.clone(), branches: Vec::new() },
            sampler: query.sampling.map(|how| LogitsProcessor::new(how.seed, Some(how.temperature), how.top_p)),
            extra: query.extra,
            traced: Vec::new(),
            prompt,
            form,
            filled: Vec::new(),
            value_of_branch: Vec::new(),
            written: Vec::new(),
        };
        reply.open_slot(chat).map_err(unreadable)?;
        Ok(reply)
    }

    pub fn needs_whole_distribution(&self) -> bool {
        self.sampler.is_some() || matches!(self.extra, Extra::Trace { rivals: 1.. })
    }

    /// Roughly the slots of the pool that the reply will yet take. Most texts end long before their limit, and to keep
    /// room for all of it would leave few replies to share each pass over the weights.
    pub fn growth(&self) -> usize {
        let to_come = self.form.required()[self.filled.len()..].iter().map(|slot| match slot.kind {
            SlotKind::Text { max_tokens } => max_tokens,
            _ => 16,
        });
        to_come.sum::<usize>().saturating_sub(self.written.len()).min(USUAL_GROWTH)
    }

    /// Takes the model's word on the probe. Returns the filled slots if that completes the form.
    pub fn advance(&mut self, reading: Reading, chat: &Chat) -> Result<Option<Vec<Filled>>, Failure> {
        let not_finite = || FailureKind::NotFinite.because("the model's output is not a number; try another --dtype");
        let filled = match reading {
            Reading::Branches(totals, _) if totals.iter().any(|total| total.is_nan()) => return Err(not_finite()),
            Reading::Likeliest { log_probability, .. } if log_probability.is_nan() => return Err(not_finite()),
            Reading::Branches(totals, states) => Some(Filled { states, ..self.choose(&totals)? }),
            Reading::Likeliest { token, log_probability } => {
                self.write((token, log_probability), &[], chat).map_err(unreadable)?
            }
            Reading::Distribution(row) => {
                let (token, rivals) = self.draw(&row).ok_or_else(not_finite)?;
                self.write(token, &rivals, chat).map_err(unreadable)?
            }
        };
        let Some(filled) = filled else { return Ok(None) };
        let ends_its_list = *self.kind() == SlotKind::More && filled.stated != SlotKind::GOES_ON;
        self.text.push_str(&filled.stated);
        self.filled.push(filled);
        if ends_its_list || self.filled.len() == self.form.required().len() {
            return Ok(Some(self.answer()));
        }
        self.open_slot(chat).map(|()| None).map_err(unreadable)
    }

    fn answer(&mut self) -> Vec<Filled> {
        let values = self.filled.drain(..).zip(&self.form.slots).filter(|(_, slot)| slot.kind != SlotKind::More);
        // The judge writes inside a JSON string, though not always by its rules.
        let unescape = |text: String| serde_json::from_str(&format!("\"{text}\"")).unwrap_or(text);
        let is_json = self.form.shape.is_some();
        values
            .map(|(filled, _)| if is_json { Filled { stated: unescape(filled.stated), ..filled } } else { filled })
            .collect()
    }

    /// The next token, and the likeliest ones that the trace is to show. `None` if the row holds no numbers.
    fn draw(&mut self, row: &Tensor) -> Option<(Scored, Vec<Scored>)> {
        let row = row.flatten_all().ok()?;
        let values = row.to_vec1::<f32>().ok().filter(|values| !values.iter().any(|value| value.is_nan()))?;
        let count = if let Extra::Trace { rivals } = self.extra { rivals } else { 0 };
        let likeliest = |count| (0..).zip(values.iter().copied()).k_smallest_by(count, |a, b| b.1.total_cmp(&a.1));
        let token = match &mut self.sampler {
            Some(sampler) => sampler.sample(&row).ok()?,
            None => row.argmax(0).and_then(|token| token.to_scalar()).ok()?,
        };
        Some(((token, values[token as usize]), likeliest(count).collect()))
    }

    fn kind(&self) -> &SlotKind {
        &self.form.slots[self.filled.len()].kind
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
            for (index, value) in self.kind().values().iter().enumerate() {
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
        let mut outcomes: Vec<Outcome> = self.kind().values().into_iter().map(unseen).collect();
        for ((&index, &total), branch) in self.value_of_branch.iter().zip(totals).zip(&self.probe.branches) {
            let outcome = &mut outcomes[index];
            outcome.log_probability =
                if outcome.tokens == 0 { total } else { (outcome.log_probability.exp() + total.exp()).ln() };
            outcome.tokens = branch.len();
        }
        outcomes
    }

    fn choose(&mut self, totals: &[f64]) -> Result<Filled, Failure> {
        let mut filled = Filled { distribution: self.distribution(totals), ..Filled::default() };
        if !matches!(self.kind(), SlotKind::Continuations(_) | SlotKind::More) {
            filled = filled.if_answering(self.kind())?;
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
    fn write(&mut self, (token, log_probability): Scored, rivals: &[Scored], chat: &Chat) -> Result<Option<Filled>> {
        let SlotKind::Text { max_tokens } = *self.kind() else { anyhow::bail!("a slot has no choices") };
        let is_end = chat.end_tokens.contains(&token);
        self.written.extend((!is_end).then_some(token));
        self.probe.trunk.push(Token::Text(token));
        let is_traced = matches!(self.extra, Extra::Trace { .. });
        if is_traced && !is_end {
            let traced = |&(token, value): &Scored| {
                anyhow::Ok(Traced { token: chat.tokenizer.piece(token)?, logprob: value.into(), ..Traced::default() })
            };
            let top_logprobs = Some(rivals.iter().map(traced).collect::<Result<_>>()?);
            self.traced.push(Traced { top_logprobs, ..traced(&(token, log_probability))? });
        }

        let stop = self.form.after(self.filled.len()).chars().next();
        let is_over = is_end || self.written.len() >= max_tokens;
        let last = chat.tokenizer.decode(&[token])?;
        if !is_over && !stop.is_some_and(|stop| last.contains(stop)) {
            return Ok(None);
        }
        let mut text = chat.tokenizer.decode(&self.written)?;
        let stopped_at = stop.and_then(|stop| find_unescaped(&text, stop));
        text.truncate(stopped_at.unwrap_or(text.len()));
        if !is_over && stopped_at.is_none() {
            return Ok(None);
        }
        let prompt_tokens = self.probe.trunk.len() - self.written.len() - usize::from(is_end);
        let trace = Trace {
            prompt_tokens,
            tokens: std::mem::take(&mut self.traced),
            is_cut_off: !is_end && stopped_at.is_none(),
        };
        Ok(Some(Filled { trace: is_traced.then(|| Box::new(trace)), ..Filled::stating(text) }))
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
