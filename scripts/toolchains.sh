# Sourced by the scripts that need more than Rust. What they install goes into one kept folder.

tools=${IMJUDGE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/imjudge-tools}

# conda_environment NAME PACKAGE...: installs the packages into $tools/NAME, once.
conda_environment() {
    local folder=$tools/$1
    shift
    [ -e "$folder/.complete" ] && return
    command -v micromamba >/dev/null || { echo "installing $* needs micromamba on the PATH" >&2 && return 1; }
    rm -rf "$folder"
    micromamba create -y -q -p "$folder" -c conda-forge "$@" >&2
    touch "$folder/.complete"
}

# Sets this shell up to build with `--features cuda`, on a machine that need not have a card.
use_cuda_toolkit() {
    conda_environment cuda cuda-version=13.0 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev cuda-nvrtc-dev \
        libcublas-dev libcurand-dev cuda-cccl cuda-driver-dev cuda-cuobjdump
    local root=$tools/cuda/targets/x86_64-linux
    export PATH="$tools/cuda/bin:$tools/cuda/nvvm/bin:$PATH" CUDA_ROOT=$root CUDA_PATH=$root
    export LIBRARY_PATH="$root/lib:$root/lib/stubs" CUDA_COMPUTE_CAP=${CUDA_COMPUTE_CAP:-90}
    # candle's own kernels take a quarter of an hour to compile, so the build is kept.
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$tools/target}
}
