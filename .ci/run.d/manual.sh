#!/usr/bin/env bash
# Runs the commands of the README and the how-tos, and checks the output shown. Needs micromamba.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)
pytest=$(need_python notebook -r validation/python/requirements.txt)
# Builds the command and the examples with the features that the tests have just used.
cargo build --quiet --locked --workspace --bins --examples
PATH=$torch:$pytest:$PATH python validation/manual.py "${CARGO_TARGET_DIR:-target}/debug/floodmark"
