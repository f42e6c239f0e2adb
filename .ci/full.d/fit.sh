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
python=$(need_python fit 'torch==2.13.*' transformers accelerate peft timm gguf safetensors)/python
check sizes "$python"
check changes "$python"

model=$FLOODMARK_CI_CACHE/gpt2-f16.gguf
[ -e "$model" ] || "$python" validation/tensors/gpt2_gguf.py "$model"
check llama "$(need_conda llama llama.cpp)/llama-completion" "$model"

python=$(need_python torch-cuda 'torch==2.16.*' numpy 'nvidia-cuda-crt==13.2.*')/python
stand_in=$FLOODMARK_CI_CACHE/stand-in
validation/allocator/build_stand_in.sh "$("$python" -c 'import site; print(site.getsitepackages()[0])')" "$stand_in"
LD_LIBRARY_PATH=$stand_in LD_PRELOAD=$stand_in/libcuda.so.1 check cards "$python"
