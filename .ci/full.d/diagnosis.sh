#!/usr/bin/env bash
# Holds whatif to PyTorch's real allocator over the stand-in, and growth to real programs.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages gcc binutils sqlite3
floodmark=$(build_release)

model=$(need_minilm)
cargo build --release --manifest-path programs/workloads/candle_minilm/Cargo.toml --target-dir "$FLOODMARK_CI_CACHE/candle"
python3 validation/growth.py "$floodmark" "$FLOODMARK_CI_CACHE/candle/release/candle-minilm" "$model"

use_cuda_stand_in
runs=$FLOODMARK_CI_CACHE/allocator-runs
LD_LIBRARY_PATH=$stand_in LD_PRELOAD=$stand_in/libcuda.so.1 \
    "$python" validation/allocator/record.py "$runs" --stand-in --jobs 2
python3 validation/allocator/compare.py "$runs" "$floodmark"
