//! Choosing the device, the precision and the implementation.

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use candle_core::{DType, Device};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::{Kernels, Portable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NumberType {
    F32,
    Bf16,
    F16,
}

impl NumberType {
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::Bf16 => DType::BF16,
            Self::F16 => DType::F16,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Quantization {
    Q8,
    Q4,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
    Metal,
}

impl FromStr for DeviceChoice {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        const EXPECTED: &str = "expected auto, cpu, cuda, cuda:N or metal";
        Ok(match name.to_lowercase().as_str() {
            "auto" => Self::Auto,
            "cpu" => Self::Cpu,
            "metal" => Self::Metal,
            "cuda" => Self::Cuda(0),
            other => Self::Cuda(other.strip_prefix("cuda:").and_then(|index| index.parse().ok()).context(EXPECTED)?),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub device: DeviceChoice,
    /// `None` takes the fastest that the device has.
    pub number_type: Option<NumberType>,
    pub quantization: Option<Quantization>,
    /// Forces an implementation by its [`Kernels::name`].
    pub path: Option<String>,
}

/// The names of the tuned paths that this processor can run, fastest first.
pub fn tuned_cpu_paths() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    return crate::cpu::available();
    #[cfg(not(target_arch = "x86_64"))]
    Vec::new()
}

pub fn select(options: &Options) -> Result<Arc<dyn Kernels>> {
    match options.device {
        DeviceChoice::Auto | DeviceChoice::Cpu => select_cpu(options),
        DeviceChoice::Cuda(_) | DeviceChoice::Metal => bail!("this build runs on the CPU only"),
    }
}

fn select_cpu(options: &Options) -> Result<Arc<dyn Kernels>> {
    let mut paths = tuned_cpu_paths();
    paths.push(Portable::NAME);
    let path = options.path.as_deref().unwrap_or(paths[0]);
    if !paths.contains(&path) {
        bail!("this processor cannot run the `{path}` kernels; it can run: {}", paths.join(", "));
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(tuned) = crate::cpu::open(path, options.number_type, options.quantization) {
        return Ok(tuned);
    }
    Ok(Arc::new(Portable::new(Device::Cpu, options.number_type.unwrap_or(NumberType::F32), options.quantization)))
}
