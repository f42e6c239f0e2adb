#!/usr/bin/env bash
# The viewer's slow tests, which ask their questions of real users' files too, and its benchmark.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh
need_packages chromium firefox-esr fonts-dejavu-core time
command -v npm >/dev/null || PATH=$(need_conda node 'nodejs>=22'):$PATH
torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)

npm --prefix viewer ci --silent --ignore-scripts
FLOODMARK=$(build_release)
export FLOODMARK
FLOODMARK_TEST_FULL=1 FLOODMARK_TEST_TORCH=$torch/python npm --prefix viewer test --silent
node bench/viewer.mjs
