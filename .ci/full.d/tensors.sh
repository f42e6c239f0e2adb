#!/usr/bin/env bash
# PyTorch beside its own tools and on CUDA, llama.cpp, and the wheel.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

floodmark=$(build_release)
check() { python3 validation/tensors/check.py "$floodmark" "$@"; }

torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)
check neighbours "$torch/python"
"$torch/python" -m venv --system-site-packages "$FLOODMARK_CI_CACHE/transformers"
check fine-tuning "$(need_python transformers transformers)/python"

use_cuda_stand_in
"$python" validation/allocator/settings.py
LD_LIBRARY_PATH=$stand_in LD_PRELOAD=$stand_in/libcuda.so.1 STAND_IN_BYTES=$((512 << 20)) check cuda "$python" --oom

model=$(need_gpt2_gguf)
check llama "$(need_conda llama llama.cpp)/llama-completion" "$model" -ngl 0

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$(need_python maturin maturin)/maturin" build --release --out "$scratch"
"$torch/python" -m venv --system-site-packages "$scratch/user"
"$scratch/user/bin/pip" install --quiet "$(echo "$scratch"/*.whl)[tables]"
(
    PATH=$scratch/user/bin:/usr/bin:/bin
    python validation/tensors/check.py floodmark training python
    python validation/tensors/in_process.py
    floodmark demo -o "$scratch/demo.fmk" | grep demo::training
)
