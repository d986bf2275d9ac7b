//! Running a planned step on the model, and reading what each request asked for.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use anyhow::Result;
use candle_core::{D, Device, Tensor};
use imjudge_kernels::Plan;
use imjudge_models::{Batch, Features, Input, KeyValuePool, Model, Picture, PictureKey, Token};

use super::reply::{Reading, Reply};
use super::step::{Placement, Step};

/// Rows whose logits exist at once. Each takes four bytes per word of the vocabulary.
const LOGIT_ROWS: usize = 128;

pub struct Computer {
    model: Arc<Model>,
    pool: KeyValuePool,
    /// A picture's features are kept as long as any request, or the queue of coming ones, has the picture.
    features: HashMap<PictureKey, (Weak<Picture>, Features)>,
}

impl Computer {
    pub fn new(model: Arc<Model>, slots: usize) -> Result<Self> {
        Ok(Self { pool: model.pool(slots)?, model, features: HashMap::new() })
    }

    pub fn has_encoded(&self, picture: &Picture) -> bool {
        self.features.contains_key(&picture.key)
    }

    /// One reading for each ready placement. `replies` are numbered as the step's owners.
    pub fn run(&mut self, step: &Step, replies: &[&Reply], placements: &[Placement]) -> Result<Vec<Option<Reading>>> {
        self.features.retain(|_, (picture, _)| picture.strong_count() > 0);
        self.encode_pictures(step, replies)?;
        let inputs = step.rows.iter().map(|row| match row.token {
            Token::Text(id) => Input::Token(id),
            Token::Feature { picture, row } => Input::Feature { of: &self.features[&picture].1, row: row as usize },
        });
        let batch = Batch {
            inputs: inputs.collect(),
            positions: &step.rows.iter().map(|row| replies[row.owner].prompt.position(row.index)).collect::<Vec<_>>(),
            plan: &Plan::new(step.slots.clone(), step.runs.clone())?,
            read: &step.read,
        };
        let mut reads = Reads::wanted_by(replies, placements, step.read.len());
        if let Some(hidden) = self.model.forward(&batch, &mut self.pool)? {
            for (index, reads) in reads.chunks_mut(LOGIT_ROWS).enumerate() {
                let rows = self.model.log_probabilities(&hidden.narrow(0, index * LOGIT_ROWS, reads.len())?)?;
                Reads::fetch(reads, &rows)?;
            }
        }
        Ok(replies.iter().zip(placements).map(|(reply, placement)| Reads::reading(&reads, reply, placement)).collect())
    }

    fn encode_pictures(&mut self, step: &Step, replies: &[&Reply]) -> Result<()> {
        let mut needed: Vec<&Arc<Picture>> = Vec::new();
        for row in &step.rows {
            if let Token::Feature { picture: key, .. } = row.token
                && !self.features.contains_key(&key)
                && !needed.iter().rev().any(|picture| picture.key == key)
            {
                needed.extend(replies[row.owner].prompt.pictures.iter().find(|picture| picture.key == key));
            }
        }
        let mut patches = 0;
        let fits = |picture: &&Arc<Picture>, next: &&Arc<Picture>| {
            patches += picture.patches;
            let fits = patches + next.patches <= self.model.kernels.batch_rows();
            patches *= usize::from(fits);
            fits
        };
        for together in needed.chunk_by(fits) {
            let encoded = self.model.encode(&together.iter().map(|picture| &***picture).collect::<Vec<_>>())?;
            for (picture, features) in together.iter().zip(encoded) {
                self.features.insert(picture.key, (Arc::downgrade(picture), features));
            }
        }
        Ok(())
    }
}

/// What is wanted of one row's log-probabilities, and then the values.
#[derive(Clone, Default)]
struct Reads {
    tokens: Vec<(u32, f32)>,
    likeliest: Option<(u32, f32)>,
    whole: Option<Option<Tensor>>,
}

impl Reads {
    fn wanted_by(replies: &[&Reply], placements: &[Placement], rows: usize) -> Vec<Self> {
        let mut reads = vec![Self::default(); rows];
        for (reply, placement) in replies.iter().zip(placements) {
            let Placement::Ready { end, branches } = placement else { continue };
            for (&row, &token) in branches.iter().flatten().zip(reply.probe.branches.iter().flatten()) {
                reads[row].tokens.push((token, f32::NAN));
            }
            match (branches.is_empty(), reply.samples()) {
                (true, true) => reads[*end].whole = Some(None),
                (true, false) => reads[*end].likeliest = Some((0, f32::NAN)),
                (false, _) => {}
            }
        }
        reads
    }

    /// Picks the values out on the device, so that little more than they crosses to the host.
    fn fetch(reads: &mut [Self], rows: &Tensor) -> Result<()> {
        if reads.iter().any(|read| read.likeliest.is_some()) {
            for (read, token) in reads.iter_mut().zip(rows.argmax(D::Minus1)?.to_vec1::<u32>()?) {
                read.likeliest.iter_mut().for_each(|likeliest| likeliest.0 = token);
            }
        }
        let vocabulary = rows.dim(1)? as u32;
        let (mut places, mut values) = (Vec::new(), Vec::new());
        for (row, read) in reads.iter_mut().enumerate() {
            if let Some(whole) = &mut read.whole {
                *whole = Some(Tensor::new(rows.get(row)?.to_vec1::<f32>()?, &Device::Cpu)?);
            }
            for (token, value) in read.tokens.iter_mut().chain(&mut read.likeliest) {
                anyhow::ensure!(*token < vocabulary, "the tokenizer's token {token} is outside the model's vocabulary");
                places.push(row as u32 * vocabulary + *token);
                values.push(value);
            }
        }
        if !places.is_empty() {
            let found = rows.flatten_all()?.index_select(&Tensor::new(places, rows.device())?, 0)?.to_vec1::<f32>()?;
            values.into_iter().zip(found).for_each(|(value, found)| *value = found);
        }
        Ok(())
    }

    fn reading(reads: &[Self], reply: &Reply, placement: &Placement) -> Option<Reading> {
        let Placement::Ready { end, branches } = placement else { return None };
        if !branches.is_empty() {
            let value = |(row, token): (&usize, &u32)| reads[*row].tokens.iter().find(|read| read.0 == *token);
            let total = |(rows, tokens): (&Vec<usize>, &Vec<u32>)| {
                rows.iter().zip(tokens).filter_map(value).map(|read| f64::from(read.1)).sum()
            };
            return Some(Reading::Branches(branches.iter().zip(&reply.probe.branches).map(total).collect()));
        }
        if reply.samples() {
            return reads[*end].whole.clone().flatten().map(Reading::Distribution);
        }
        reads[*end].likeliest.map(|(token, log_probability)| Reading::Likeliest { token, log_probability })
    }
}
