#!/usr/bin/env bash
# The library beside the trackers that it replaces, in real runtimes, and on other targets.
# Name parts to run only those: trackers, server, wgpu, candle, targets.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

cache=$(realpath "$FLOODMARK_CI_CACHE")

trackers() {
    CARGO_TARGET_DIR=$cache/trackers cargo build --release --manifest-path bench/rust_trackers/Cargo.toml
    "$cache/trackers/release/compare"
    # The timings need an idle machine, so they are left to `bench speed`.
    "$cache/trackers/release/bench" memory
}

server() {
    CARGO_TARGET_DIR=$cache/trackers cargo run --release --manifest-path bench/library/Cargo.toml
}

wgpu() {
    need_packages mesa-vulkan-drivers libvulkan1
    local drivers=(/usr/share/vulkan/icd.d/lvp_icd*.json)
    VK_ICD_FILENAMES=${drivers[0]} CARGO_TARGET_DIR=$cache/wgpu \
        cargo run --manifest-path examples/wgpu/Cargo.toml
}

candle() {
    local model
    model=$(need_minilm)
    CARGO_TARGET_DIR=$cache/candle \
        cargo run --release --manifest-path examples/candle/Cargo.toml -- "$model"
}

# Runs Cargo VERSION for TARGET.
cross() {
    local toolchain target=$2
    toolchain=$(need_rust "$1" "$target")
    shift 2
    PATH=$toolchain:$PATH CARGO_TARGET_DIR=$cache/cross cargo "$@" --target "$target"
}

targets() {
    local wasm=wasm32-unknown-unknown
    local check=(check -p floodmark -p floodmark-analysis -p floodmark-compat -F floodmark/backtrace)
    cross 1.96 "$wasm" build --manifest-path examples/wasm/Cargo.toml
    node examples/wasm/check.mjs "$cache/cross/$wasm/debug/floodmark_example_wasm.wasm"
    cross 1.96 aarch64-apple-darwin "${check[@]}"
    cross 1.94 aarch64-unknown-linux-gnu "${check[@]}"
}

parts=("$@")
[[ $# -gt 0 ]] || parts=(trackers server wgpu candle targets)
for part in "${parts[@]}"; do
    "$part"
done
