//! Compiles the CUDA kernels, for a GPU or for the emulator.

fn main() {
    println!("cargo::rerun-if-changed=src/cuda/device");
    #[cfg(feature = "cuda")]
    compile_for_gpu();
    #[cfg(feature = "cuda-emulation")]
    compile_for_cpu();
}

/// PTX for Ampere, which the driver compiles for that or any newer card.
#[cfg(feature = "cuda")]
fn compile_for_gpu() {
    let toolkit = cudaforge::CudaToolkit::detect().expect("the cuda feature needs the CUDA toolkit");
    let output = std::path::Path::new(&std::env::var("OUT_DIR").expect("cargo sets it")).join("kernels.ptx");
    let mut nvcc = std::process::Command::new(toolkit.nvcc_path);
    nvcc.args(["--ptx", "-arch=compute_80", "-std=c++17", "-O3", "src/cuda/device/kernels.cu", "-o"]).arg(output);
    assert!(nvcc.status().expect("cannot run nvcc").success(), "nvcc failed");
}

#[cfg(feature = "cuda-emulation")]
fn compile_for_cpu() {
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(2).file("src/cuda/device/emulator.cpp");
    build.flag("-fno-strict-aliasing").flag("-Wno-unknown-pragmas").flag("-Wno-sign-compare");
    // A GPU faults on a vector access that is not aligned.
    build.flag("-fsanitize=alignment").flag("-fsanitize-undefined-trap-on-error").compile("emulator");
}
