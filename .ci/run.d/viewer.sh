#!/usr/bin/env bash
# Lints the viewer's page, checks that its committed build is current, and uses it in Chromium.
set -euo pipefail
source .ci/common.sh
need_packages chromium fonts-dejavu-core
command -v npm >/dev/null || PATH=$(need_conda node 'nodejs>=22'):$PATH

npm --prefix viewer ci --silent --ignore-scripts
npm --prefix viewer run --silent check
# Builds the command with the features that the tests have just used.
cargo test --quiet --locked --workspace --no-run
FLOODMARK=$(realpath "${CARGO_TARGET_DIR:-target}/debug/floodmark") npm --prefix viewer test --silent
