#!/usr/bin/env bash
# Lints the viewer's page, checks that its committed build is current, and uses it in two browsers.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh
need_packages chromium firefox-esr fonts-dejavu-core
command -v npm >/dev/null || PATH=$(need_conda node 'nodejs>=22'):$PATH
torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)

npm --prefix viewer ci --silent --ignore-scripts
npm --prefix viewer run --silent check
# Builds the command with the features that the tests have just used.
cargo test --quiet --locked --workspace --no-run
FLOODMARK=$(realpath "${CARGO_TARGET_DIR:-target}/debug/floodmark") FLOODMARK_TEST_TORCH=$torch/python \
    npm --prefix viewer test --silent
