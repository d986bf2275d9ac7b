//! Choosing the device, the precision and the implementation.

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::{Guarded, Kernels, Portable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NumberType {
    F32,
    Bf16,
    F16,
    /// Linear layers multiply 16-bit integers, and all else is f32. Only the tuned CPU kernels have it.
    I16,
}

impl NumberType {
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::I16 => DType::F32,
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

impl Quantization {
    /// How the portable and CUDA paths hold such weights.
    pub(crate) fn block_format(self) -> GgmlDType {
        match self {
            Self::Q8 => GgmlDType::Q8_0,
            Self::Q4 => GgmlDType::Q4_1,
        }
    }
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
    /// For tests of the GPU kernels, whose faults the check at load time would hide.
    pub unguarded: bool,
}

/// The names of the tuned paths that this processor can run, fastest first.
pub fn tuned_cpu_paths() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    return crate::cpu::available();
    #[cfg(not(target_arch = "x86_64"))]
    Vec::new()
}

const CUDA_BUILD: &str = "build imjudge with `--features cuda`, which needs the CUDA toolkit";

pub fn select(options: &Options) -> Result<Arc<dyn Kernels>> {
    let kernels = select_device(options)?;
    anyhow::ensure!(
        kernels.number_type() != NumberType::I16 || tuned_cpu_paths().contains(&kernels.name()),
        "the {} kernels have no i16, which is for x86-64 processors; choose another --dtype or --device",
        kernels.name()
    );
    Ok(kernels)
}

fn select_device(options: &Options) -> Result<Arc<dyn Kernels>> {
    match options.device {
        DeviceChoice::Cpu => select_cpu(options),
        DeviceChoice::Cuda(index) => select_cuda(index, options),
        DeviceChoice::Metal => select_metal(options),
        DeviceChoice::Auto => {
            let gpu = if cfg!(feature = "metal") { select_metal(options) } else { select_cuda(0, options) };
            gpu.or_else(|error| {
                static WARNING: std::sync::Once = std::sync::Once::new();
                if cfg!(any(feature = "cuda", feature = "metal")) {
                    WARNING.call_once(|| log::warn!("using the CPU: {error:#}"));
                } else if crate::system::has_nvidia_driver() {
                    WARNING.call_once(|| {
                        log::warn!("this machine has an NVIDIA card, but this build uses the CPU alone; {CUDA_BUILD}")
                    });
                }
                select_cpu(options)
            })
        }
    }
}

/// Whether a GPU's tuned path, called `name`, may be used.
fn allows_tuned(name: &str, options: &Options) -> Result<bool> {
    let path = options.path.as_deref().unwrap_or(name);
    anyhow::ensure!(
        [name, Portable::NAME].contains(&path),
        "this GPU cannot run the `{path}` kernels; it can run: {name}, portable"
    );
    Ok(path == name)
}

#[cfg(feature = "cuda")]
fn select_cuda(index: usize, options: &Options) -> Result<Arc<dyn Kernels>> {
    use crate::cuda::{Cuda, driver};
    let device = driver::open(index).with_context(|| format!("cannot open the CUDA device {index}"))?;
    let is_recent = driver::is_recent(&device)?;
    let number_type = options.number_type.unwrap_or(if is_recent { NumberType::Bf16 } else { NumberType::F16 });
    anyhow::ensure!(is_recent || number_type != NumberType::Bf16, "this card has no bf16; use --dtype f16 or f32");
    if !(allows_tuned("cuda", options)? && is_recent && number_type != NumberType::F32) {
        return Ok(Arc::new(Portable::new(device, number_type, options.quantization)));
    }
    let tuned = Cuda::new(driver::Card::new(&device)?, number_type, options.quantization)?;
    Ok(guard(tuned, options))
}

#[cfg(not(feature = "cuda"))]
fn select_cuda(_index: usize, _options: &Options) -> Result<Arc<dyn Kernels>> {
    bail!("this build has no CUDA support; {CUDA_BUILD}")
}

fn select_metal(options: &Options) -> Result<Arc<dyn Kernels>> {
    anyhow::ensure!(
        cfg!(feature = "metal"),
        "this build has no Metal support; build imjudge on a Mac with `--features metal`"
    );
    let device = Device::new_metal(0).context("cannot open the Metal device")?;
    let portable = Portable::new(device, options.number_type.unwrap_or(NumberType::Bf16), options.quantization);
    Ok(if allows_tuned("metal", options)? {
        guard(portable.with_fused_attention(), options)
    } else {
        Arc::new(portable)
    })
}

fn guard(tuned: impl Kernels + 'static, options: &Options) -> Arc<dyn Kernels> {
    if options.unguarded { Arc::new(tuned) } else { Arc::new(Guarded::new(Box::new(tuned))) }
}

fn select_cpu(options: &Options) -> Result<Arc<dyn Kernels>> {
    #[cfg(feature = "cuda-emulation")]
    if options.path.as_deref() == Some(crate::cuda::emulator::Emulator::NAME) {
        let number_type = options.number_type.unwrap_or(NumberType::Bf16);
        return Ok(guard(
            crate::cuda::Cuda::new(crate::cuda::emulator::Emulator, number_type, options.quantization)?,
            options,
        ));
    }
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
