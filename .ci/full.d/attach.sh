#!/usr/bin/env bash
# Attaches 500 times to five kinds of program, and kills `floodmark` in 50 of those.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages gcc
floodmark=$(build_release)

build=$FLOODMARK_CI_CACHE/attach-build
cargo build --locked --release --manifest-path programs/attach/tokio_server/Cargo.toml --target-dir "$build"
torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)
"$torch/python" -m venv --system-site-packages "$FLOODMARK_CI_CACHE/attach"
python=$(need_python attach fastapi uvicorn)/python

python3 validation/attach.py "$floodmark" "$python" "$build/release/tokio-server"
