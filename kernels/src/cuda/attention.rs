//! Attention on the GPU: one kernel rotates and stores, and one attends to the slots that a list on the device names.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::{DType, Tensor};

use super::Queue;
use super::launch::{Address, Attend, Gpu, RotateAndStore, Tile};
use crate::{Attention, Cache, Heads, Plan, Qkv};

/// The compiled kernels: the largest head that each takes, and the queries in its tile.
const SHAPES: [(usize, usize); 4] = [(32, 64), (64, 128), (80, 128), (128, 64)];

pub struct Attender<G> {
    queue: Arc<Queue<G>>,
    heads: Heads,
    shape: (usize, usize),
    /// A tower's blocks take turns between at most two lists of segments, and an upload would stall the queue.
    recent: Mutex<Vec<(Vec<usize>, Tensor)>>,
}

impl<G: Gpu> Attender<G> {
    pub(super) fn new(queue: Arc<Queue<G>>, heads: Heads) -> Result<Self> {
        let shape = SHAPES.into_iter().find(|shape| heads.size <= shape.0 && heads.size.is_multiple_of(8));
        let shape =
            shape.with_context(|| format!("the kernels take heads of 8, 16, … 128 elements, not {}", heads.size))?;
        Ok(Self { queue, heads, shape, recent: Mutex::default() })
    }

    /// Cuts runs, each given as its rows and the length of its context, into tiles. The contexts follow one another.
    fn tiles(&self, runs: impl Iterator<Item = (Range<usize>, usize)>) -> Vec<u32> {
        let (mut tiles, mut output_row, mut context_start) = (Vec::new(), 0, 0);
        for (rows, context_length) in runs {
            let (first_row, rows, context_length) = (rows.start as u32, rows.len() as u32, context_length as u32);
            let firsts = (0..rows * self.heads.group() as u32).step_by(self.shape.1);
            tiles.extend(firsts.map(|first_query| Tile {
                first_row,
                output_row,
                rows,
                first_query,
                context_start,
                context_length,
            }));
            output_row += rows;
            context_start += context_length;
        }
        // The longest go first, so that the last blocks to finish are short ones.
        tiles.sort_by_key(|tile| Reverse((tile.context_length, tile.first_query)));
        bytemuck::cast_slice(&tiles).to_vec()
    }

    /// # Safety
    /// The lists and the pool must be valid for `qkv`, which must have been checked.
    unsafe fn run(&self, qkv: &Qkv, lists: Lists, pool: Address, output_rows: usize) -> Result<Tensor> {
        let (queue, dtype, rows) = (&self.queue, self.queue.dtype(), qkv.rows.dim(0)?);
        let heads = [self.heads.query, self.heads.key_value, self.heads.size].map(|count| count as u32);
        let floats = |tensor| queue.operand(tensor, DType::F32);
        let norms = [
            floats(qkv.head_norms.map(|norms| &norms[0].weight))?,
            floats(qkv.head_norms.map(|norms| &norms[1].weight))?,
        ];
        let rotary = [floats(qkv.rotary.map(|rotary| &rotary.cos))?, floats(qkv.rotary.map(|rotary| &rotary.sin))?];
        let fused = queue.operand(Some(qkv.rows), dtype)?;
        let (_queries, queries) = queue.empty(rows, self.heads.query_width(), dtype)?;
        let storing = RotateAndStore {
            fused: fused.address,
            norms: norms.each_ref().map(|norm| norm.address),
            rotary: rotary.each_ref().map(|table| table.address),
            slots: lists.slots,
            queries,
            pool,
            heads,
            epsilon: qkv.head_norms.map_or(0.0, |norms| norms[0].epsilon),
        };
        unsafe { queue.launch("rotate_and_store", [rows, 1], storing) }?;

        let (result, output) = queue.empty(output_rows.max(1), self.heads.query_width(), dtype)?;
        let Lists { tiles, tile_count, contexts, causal, .. } = lists;
        let attending = Attend { tiles, contexts, queries, pool, output, heads, causal: causal.into() };
        unsafe { queue.launch(&format!("attend_{}", self.shape.0), [tile_count, self.heads.key_value], attending) }?;
        Ok(result.narrow(0, 0, output_rows)?)
    }
}

/// What a batch's lists on the device say. Without slots and contexts, a row's slot is its number.
#[derive(Clone, Copy)]
struct Lists {
    slots: Address,
    contexts: Address,
    tiles: Address,
    tile_count: usize,
    causal: bool,
}

const TILE_WORDS: usize = size_of::<Tile>() / size_of::<u32>();

impl<G: Gpu> Attention for Attender<G> {
    fn attend(&self, qkv: &Qkv, segments: &[usize]) -> Result<Tensor> {
        let rows = qkv.checked_segments(segments)?;
        ensure!(qkv.heads == self.heads, "the attention is for other heads");
        let mut recent = self.recent.lock().map_err(|_| anyhow!("an earlier call panicked"))?;
        let tiles = match recent.iter().find(|(known, _)| known == segments) {
            Some((_, tiles)) => tiles.clone(),
            None => {
                let runs = crate::plan::consecutive(segments).map(|rows| (rows.clone(), rows.len()));
                let tiles = Tensor::new(self.tiles(runs), self.queue.gpu.device())?;
                recent.truncate(1);
                recent.insert(0, (segments.to_vec(), tiles.clone()));
                tiles
            }
        };
        let tile_count = tiles.elem_count() / TILE_WORDS;
        let lists = Lists { slots: 0, contexts: 0, tiles: self.queue.gpu.address(&tiles)?, tile_count, causal: false };
        let (_pool, pool) = self.queue.empty(rows, 2 * self.heads.key_width(), self.queue.dtype())?;
        // SAFETY: the segments cover the rows, and the pool has a slot for each.
        unsafe { self.run(qkv, lists, pool, rows) }
    }
}

pub struct Pool<G> {
    attender: Attender<G>,
    entries: Tensor,
}

impl<G: Gpu> Pool<G> {
    pub fn new(attender: Attender<G>, slots: usize) -> Result<Self> {
        let entries = Tensor::zeros(
            (slots, 2 * attender.heads.key_width()),
            attender.queue.dtype(),
            attender.queue.gpu.device(),
        )?;
        Ok(Self { attender, entries })
    }
}

impl<G: Gpu> Cache for Pool<G> {
    fn attend(&mut self, qkv: &Qkv, plan: &Plan) -> Result<Tensor> {
        let (attender, gpu) = (&self.attender, &self.attender.queue.gpu);
        plan.check(qkv, attender.heads, self.entries.dim(0)?)?;
        // Slots, contexts and tiles go up as one list, once for all layers.
        let words = plan.uploaded(attender.heads, || {
            let tiles = attender.tiles(plan.runs().iter().map(|run| (run.rows.clone(), run.context.len())));
            let contexts = plan.runs().iter().map(|run| &run.context[..]);
            let parts: Vec<&[u32]> = [plan.slots()].into_iter().chain(contexts).chain([&tiles[..]]).collect();
            Ok(Tensor::new(parts.concat(), gpu.device())?)
        })?;
        let before_tiles = plan.slots().len() + plan.runs().iter().map(|run| run.context.len()).sum::<usize>();
        let start = gpu.address(&words)?;
        let at = |word: usize| start + (word * size_of::<u32>()) as u64;
        let tile_count = (words.elem_count() - before_tiles) / TILE_WORDS;
        let lists =
            Lists { slots: at(0), contexts: at(plan.slots().len()), tiles: at(before_tiles), tile_count, causal: true };
        // SAFETY: the plan was checked against the rows and the pool.
        unsafe { attender.run(qkv, lists, gpu.address(&self.entries)?, plan.output_rows()) }
    }
}
