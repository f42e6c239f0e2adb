#!/usr/bin/env bash
# Scores every case of the casebook, $FLOODMARK_CASEBOOK_RUNS times. Arguments go to casebook.py.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages g++ gcc sqlite3
floodmark=$(build_release)

torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)
"$torch/python" -m venv --system-site-packages "$FLOODMARK_CI_CACHE/casebook"
needs=$("$torch/python" validation/casebook.py "$floodmark" --needs)
# The pin keeps pip from replacing conda's PyTorch.
# shellcheck disable=SC2086
python=$(need_python casebook 'torch==2.13.*' safetensors huggingface_hub $needs)/python

need_conda llama llama.cpp >/dev/null
need_gpt2_gguf >/dev/null

PATH=$(dirname "$python"):$PATH python validation/manual.py "$floodmark" --needing transformers
"$python" validation/casebook.py "$floodmark" --runs "${FLOODMARK_CASEBOOK_RUNS:-1}" "$@"
