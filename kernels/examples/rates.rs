//! Prints the rate of single operations in GFLOP/s.
//!
//! The arguments are any of a device, a path, a number type and a quantization.

use std::time::Instant;

use anyhow::Result;
use imjudge_kernels::check::{Inputs, LinearCase};
use imjudge_kernels::{Activation, Heads, NormKind, Options, Qkv, select};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let mut options = Options { path: std::env::var("IMJUDGE_KERNELS").ok(), ..Options::default() };
    for argument in std::env::args().skip(1) {
        match (argument.parse(), argument.parse(), argument.parse()) {
            (Ok(device), _, _) => options.device = device,
            (_, Ok(number_type), _) => options.number_type = Some(number_type),
            (_, _, Ok(quantization)) => options.quantization = Some(quantization),
            _ => options.path = Some(argument),
        }
    }
    let kernels = select(&options)?;
    let report = |name: &str, operations: usize, work: &(dyn Fn() -> Result<()> + Sync)| {
        let time_once = || {
            let start = Instant::now();
            work()?;
            kernels.device().synchronize()?;
            Ok(start.elapsed().as_secs_f64())
        };
        let seconds = rayon::scope(|_| (0..30).map(|_| time_once()).collect::<Result<Vec<_>>>())?;
        println!("{name}\t{:.0}", operations as f64 / seconds.into_iter().fold(f64::MAX, f64::min) / 1e9);
        anyhow::Ok(())
    };

    let (norm, activation) = (Some(NormKind::Layer), Some(Activation::GeluTanh));
    let layers = [
        ("plain product", LinearCase::plain(2048, 2048, 4096)),
        ("tower up", LinearCase { norm, activation, bias: true, ..LinearCase::plain(1024, 768, 3072) }),
        ("tower down", LinearCase::plain(1024, 3072, 768)),
        ("tower out", LinearCase::plain(1024, 768, 768)),
        ("decoder up", LinearCase::gated(96, 960, 2560)),
        ("decoder up, 4 rows", LinearCase::gated(4, 960, 2560)),
    ];
    let mut inputs = Inputs::new(&*kernels);
    for (name, case) in layers {
        let weights = inputs.weights(&case)?;
        let operations = 2 * case.rows * weights.weight.elem_count();
        let (layer, x) = (kernels.linear(weights)?, inputs.activations(case.rows, case.inputs)?);
        report(name, operations, &|| layer.forward(&x, None).map(drop))?;
    }
    let heads = Heads { query: 12, key_value: 12, size: 64 };
    let qkv = Qkv { rows: &inputs.activations(1024, heads.fused_width())?, heads, head_norms: None, rotary: None };
    let attention = kernels.attention(heads)?;
    report("tower attention", 4 * 1024 * 1024 * heads.query_width(), &|| attention.attend(&qkv, &[1024]).map(drop))
}
