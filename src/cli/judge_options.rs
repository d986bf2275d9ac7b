//! The options that name a judge and say where it runs.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use imjudge_kernels::{DeviceChoice, Kernels, NumberType, Options, Quantization};
use strum::VariantNames;

use super::one_of;
use crate::judge::{DEFAULT_JUDGE, LocalJudge, LocalOptions, Source, Weights};

#[derive(clap::Args)]
#[command(next_help_heading = "Judge")]
pub struct JudgeOptions {
    /// A hub id, optionally with @REVISION, or a folder. An adapter's id or folder is enough
    #[arg(long, default_value = DEFAULT_JUDGE)]
    judge: String,
    #[command(flatten)]
    variant: Variant,
    #[command(flatten)]
    machine: Machine,
}

/// What else, beside its name, makes a judge the one it is.
#[derive(clap::Args)]
pub struct Variant {
    /// A PEFT LoRA adapter to merge while loading: a hub id or a folder
    #[arg(long)]
    pub adapter: Option<String>,
    /// The number type of the arithmetic. auto takes the fastest that the device has
    #[arg(long, default_value = "auto", value_parser = auto_or_number_type())]
    pub dtype: std::option::Option<NumberType>, // spelt out, so that clap takes `None` as a value
    /// Hold the weights in 8 or 4 bits
    #[arg(long, value_parser = one_of::<Quantization>())]
    pub quantize: Option<Quantization>,
}

fn auto_or_number_type() -> impl TypedValueParser<Value = Option<NumberType>> {
    PossibleValuesParser::new(["auto"].iter().chain(NumberType::VARIANTS)).map(|name| name.parse().ok())
}

#[derive(clap::Args)]
pub struct Machine {
    /// auto, cpu, cuda, cuda:N or metal
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// CPU threads [default: one for each core]
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    /// Never use the network, as with HF_HUB_OFFLINE=1
    #[arg(long)]
    pub offline: bool,
}

impl Machine {
    /// Call this before anything runs in parallel.
    pub fn start_threads(&self) -> Result<()> {
        Ok(rayon::ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, NonZeroUsize::get)).build_global()?)
    }

    pub fn kernels(
        &self,
        number_type: Option<NumberType>,
        quantization: Option<Quantization>,
    ) -> Result<Arc<dyn Kernels>> {
        let path = std::env::var("IMJUDGE_KERNELS").ok().filter(|path| !path.is_empty());
        imjudge_kernels::select(&Options { device: self.device, number_type, quantization, path, unguarded: false })
    }
}

impl JudgeOptions {
    /// Finds the judge's files, and downloads them if it fits in memory.
    pub fn fetch(&self) -> Result<(Weights, Arc<dyn Kernels>)> {
        self.machine.start_threads()?;
        let kernels = self.machine.kernels(self.variant.dtype, self.variant.quantize)?;
        let source = Source::open(&self.judge, self.variant.adapter.as_deref(), self.machine.offline)?;
        Ok((source.fetch_for(&*kernels)?, kernels))
    }
}

pub fn describe(kernels: &dyn Kernels) -> String {
    let weights = kernels.quantization().map(|bits| format!(" and {bits}")).unwrap_or_default();
    let device = imjudge_kernels::device_name(kernels.device());
    format!("{device} with {} kernels in {}{weights}", kernels.name(), kernels.number_type())
}

pub fn load(weights: &Weights, kernels: Arc<dyn Kernels>, max_pixels: Option<u64>) -> Result<LocalJudge> {
    let (start, place) = (Instant::now(), describe(&*kernels));
    let judge = LocalJudge::load(weights, kernels, LocalOptions { max_pixels, limits: None })?;
    log::info!("loaded the judge on {place}, in {:.1} s", start.elapsed().as_secs_f64());
    Ok(judge)
}
