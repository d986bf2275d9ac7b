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

# debian_packages COMMAND:PACKAGE...: installs each package whose command is missing.
debian_packages() {
    local pair missing=()
    for pair in "$@"; do
        command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} = 0 ] || { apt-get update -qq && apt-get install -y -qq --no-install-recommends "${missing[@]}"; } >&2
}

# Makes $tools/check, a Python environment with the linters and all that the Python tests use.
check_environment() {
    local packages=(maturin mypy numpy openai pandas pandas-stubs pillow playwright pyarrow pytest 'ray[data]' ruff scipy)
    [ "$(cat "$tools/check/.complete" 2>/dev/null)" = "${packages[*]}" ] && return
    python3 -m venv "$tools/check"
    "$tools/check/bin/pip" install -q "${packages[@]}" >&2
    echo "${packages[*]}" >"$tools/check/.complete"
}

# Builds the wheel, and installs it in $tools/check.
install_wheel() {
    check_environment
    rm -rf "$tools/wheel"
    "$tools/check/bin/maturin" build --release --locked --quiet --interpreter "$tools/check/bin/python" --out "$tools/wheel" >&2
    "$tools/check/bin/pip" install -q --force-reinstall --no-deps "$tools"/wheel/*.whl >&2
}
