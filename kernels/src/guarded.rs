//! Tuned GPU kernels that are each tried on a small input before they get a model's weights.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use crate::check::{Case, LinearCase};
use crate::{Attention, Cache, Heads, Kernels, Linear, LinearWeights, NormKind, NumberType, Portable, Quantization};

/// Where a tuned operation fails or disagrees with the reference, the portable one on the same device takes its place.
pub struct Guarded {
    tuned: Box<dyn Kernels>,
    portable: Portable,
    /// Whether each case passed, by its description.
    verdicts: Mutex<HashMap<String, bool>>,
}

impl Guarded {
    pub fn new(tuned: Box<dyn Kernels>) -> Self {
        let portable = Portable::new(tuned.device().clone(), tuned.number_type(), tuned.quantization());
        Self { tuned, portable, verdicts: Mutex::default() }
    }

    fn trusted_with(&self, what: &str, cases: &[Case]) -> &dyn Kernels {
        let mut verdicts = self.verdicts.lock().unwrap_or_else(PoisonError::into_inner);
        let mut passes = |case: &Case| *verdicts.entry(format!("{case:?}")).or_insert_with(|| self.passes(what, case));
        if cases.iter().all(&mut passes) { &*self.tuned } else { &self.portable }
    }

    fn passes(&self, what: &str, case: &Case) -> bool {
        let problem = match case.error(&*self.tuned) {
            Ok(error) if error <= case.tolerance(self) => return true,
            Ok(error) => format!("its result is off by {:.0}%", 100.0 * error),
            Err(error) => format!("{error:#}"),
        };
        log::warn!("the {} kernel for {what} failed its check ({problem}); using the slower portable one", self.name());
        false
    }
}

/// A small size that is aligned as `size` is, since alignment picks the code that runs.
fn shrunk(size: usize) -> usize {
    size.min(128 + size % 64)
}

impl Kernels for Guarded {
    fn name(&self) -> &'static str {
        self.tuned.name()
    }

    fn device(&self) -> &Device {
        self.tuned.device()
    }

    fn number_type(&self) -> NumberType {
        self.tuned.number_type()
    }

    fn quantization(&self) -> Option<Quantization> {
        self.tuned.quantization()
    }

    fn bytes_per_weight(&self, stored: DType) -> f64 {
        self.tuned.bytes_per_weight(stored)
    }

    fn linear(&self, weights: LinearWeights) -> Result<Box<dyn Linear>> {
        let (inputs, outputs) = weights.widths()?;
        let case = LinearCase {
            norm: weights.norm.as_ref().map(|norm| if norm.bias.is_some() { NormKind::Layer } else { NormKind::Rms }),
            bias: weights.bias.is_some(),
            activation: weights.activation,
            gated: weights.gated,
            purpose: weights.purpose,
            ..LinearCase::plain(37, shrunk(inputs), shrunk(outputs))
        };
        let cases = [false, true].map(|residual| Case::Linear(LinearCase { residual, ..case.clone() }));
        self.trusted_with("a linear layer", &cases).linear(weights)
    }

    fn attention(&self, heads: Heads) -> Result<Box<dyn Attention>> {
        let few = Heads { query: 2 * heads.group(), key_value: 2, ..heads };
        let cases = [false, true].map(|rotary| Case::Within { heads: few, segments: vec![4, 64, 133], rotary });
        self.trusted_with("the tower's attention", &cases).attention(heads)
    }

    fn cache(&self, heads: Heads, slots: usize) -> Result<Box<dyn Cache>> {
        let few = Heads { query: 2 * heads.group(), key_value: 2, ..heads };
        let cases =
            [false, true].map(|head_norms| Case::Cached { heads: few, prefix: 70, branches: vec![1, 19], head_norms });
        self.trusted_with("the decoder's attention", &cases).cache(heads, slots)
    }

    fn log_softmax(&self, logits: &Tensor) -> Result<Tensor> {
        self.portable.log_softmax(logits)
    }
}
