#!/usr/bin/env bash
# Records CPython, SQLite and candle, and holds the results to heaptrack and libgcc.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages gcc heaptrack sqlite3
model=$(need_minilm)
cargo build --release --manifest-path programs/workloads/candle_minilm/Cargo.toml --target-dir "$FLOODMARK_CI_CACHE/candle"
floodmark=$(build_release)

python3 validation/recorder.py "$floodmark" "$FLOODMARK_CI_CACHE/candle/release/candle-minilm" "$model"
FLOODMARK_KILLS=200 cargo test -p floodmark-cli --test cli killing_the_whole_group
