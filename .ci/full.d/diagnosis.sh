#!/usr/bin/env bash
# Holds whatif to PyTorch's real allocator over the stand-in, and growth to real programs.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages gcc binutils sqlite3
floodmark=$(build_release)

tools=$(need_python hub huggingface_hub)
model=$("$tools/python" -c 'import huggingface_hub as hub
print(hub.snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=["config.json", "model.safetensors"]))')
cargo build --release --manifest-path programs/workloads/candle_minilm/Cargo.toml --target-dir "$FLOODMARK_CI_CACHE/candle"
python3 validation/growth.py "$floodmark" "$FLOODMARK_CI_CACHE/candle/release/candle-minilm" "$model"

# About 5.5 GB: the CUDA build, whose allocator is the one under test.
python=$(need_python torch-cuda 'torch==2.16.*' numpy 'nvidia-cuda-crt==13.2.*')/python
stand_in=$FLOODMARK_CI_CACHE/stand-in runs=$FLOODMARK_CI_CACHE/allocator-runs
validation/allocator/build_stand_in.sh "$("$python" -c 'import site; print(site.getsitepackages()[0])')" "$stand_in"
LD_LIBRARY_PATH=$stand_in LD_PRELOAD=$stand_in/libcuda.so.1 \
    "$python" validation/allocator/record.py "$runs" --stand-in --jobs 2
python3 validation/allocator/compare.py "$runs" "$floodmark"
