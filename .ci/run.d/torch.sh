#!/usr/bin/env bash
# Names the tensors of a training program on the CPU, and finds its leak. Needs micromamba.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)
# Builds the command with the features that the tests have just used.
cargo test --quiet --locked --workspace --no-run
python3 validation/tensors/check.py "${CARGO_TARGET_DIR:-target}/debug/floodmark" training "$torch/python"
