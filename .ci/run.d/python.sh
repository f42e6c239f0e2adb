#!/usr/bin/env bash
# Tests the Python package from its sources: record(), the pytest marker and the cell magic.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

python=$(need_python notebook -r validation/python/requirements.txt)/python
# Builds the command with the features that the tests have just used.
cargo test --quiet --locked --workspace --no-run
PATH=$(realpath "${CARGO_TARGET_DIR:-target}/debug"):$PATH
# Only an installed package has its entry point.
export PYTHONPATH=$PWD/python PYTEST_PLUGINS=floodmark._pytest_plugin
"$python" -m pytest --quiet -p no:cacheprovider validation/python
