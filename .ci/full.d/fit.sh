#!/usr/bin/env bash
# Holds what `fit` predicts to real runs: published models, llama.cpp, full cards and each change.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages gcc binutils
floodmark=$(build_release)
check() { python3 validation/fit.py "$floodmark" "$@"; }

torch=$(need_conda torchvision python=3.12 pytorch-cpu=2.13 numpy torchvision)
"$torch/python" -m venv --system-site-packages "$FLOODMARK_CI_CACHE/fit"
# The pin keeps pip from replacing conda's PyTorch.
python=$(need_python fit 'torch==2.13.*' transformers accelerate peft timm safetensors)/python
check sizes "$python"
check changes "$python"

model=$(need_gpt2_gguf)
check llama "$(need_conda llama llama.cpp)/llama-completion" "$model"

use_cuda_stand_in
LD_LIBRARY_PATH=$stand_in LD_PRELOAD=$stand_in/libcuda.so.1 check cards "$python"
