//! A judge that runs on this machine.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use anyhow::Result;
use imjudge_kernels::Kernels;
use imjudge_models::Model;

use super::prepare::Preparer;
use super::{Deliver, Judge, Weights, memory};
use crate::engine::{Engine, Limits};
use crate::query::{Query, Usage};

#[derive(Clone, Copy, Debug, Default)]
pub struct LocalOptions {
    /// `None` keeps the checkpoint's own limit.
    pub max_pixels: Option<u64>,
    /// Another judge shares the device, and needs the memory more.
    pub is_second: bool,
    /// `None` fits the pool and the batches to the device.
    pub limits: Option<Limits>,
}

pub struct LocalJudge {
    engine: Engine,
    preparer: Preparer,
}

impl LocalJudge {
    pub fn load(weights: &Weights, kernels: Arc<dyn Kernels>, options: LocalOptions) -> Result<Self> {
        let model = Arc::new(Model::load(&weights.checkpoint, weights.open_adapter()?, kernels)?);
        let limits = options.limits.map_or_else(|| memory::limits(&model, options.is_second), Ok)?;
        Ok(Self {
            preparer: Preparer::new(model.clone(), options.max_pixels, weights.checkpoint.takes_several_images())?,
            engine: Engine::new(model, limits)?,
        })
    }
}

impl Judge for LocalJudge {
    fn answer(&mut self, queries: &[Query], deliver: Deliver) -> Result<()> {
        let (sender, receiver) = sync_channel(self.preparer.queue_length());
        std::thread::scope(|scope| {
            scope.spawn(|| self.preparer.prepare_all(queries, sender));
            // Inside the thread pool, the engine's thread works along instead of waking the others and waiting.
            rayon::scope(|_| self.engine.run(receiver.into_iter().flatten(), deliver))
        })
    }

    fn pool_size(&self) -> Option<usize> {
        Some(self.engine.pool_size())
    }

    fn usage(&self) -> Usage {
        self.engine.usage()
    }
}
