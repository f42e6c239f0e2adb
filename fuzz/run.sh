#!/usr/bin/env bash
# Usage: fuzz/run.sh [SECONDS [TARGET...]]
# Fuzzes each target under a memory cap, from the test fixtures. The readers are safe Rust, so
# this needs no sanitizer and no nightly compiler, only g++, python3 and zstd.
# FLOODMARK_FUZZ_SEEDS may give the absolute path of a folder of further recordings.
set -euo pipefail
cd "$(dirname "$0")"
seconds=${1:-300}
targets=("${@:2}")
((${#targets[@]})) || targets=(pickle json heaptrack pprof csv recording query http)
host=$(rustc -vV | sed -n 's/^host: //p')
built=${CARGO_TARGET_DIR:-target}

coverage=(level=4 inline-8bit-counters pc-table trace-compares)
RUSTFLAGS="-Cpasses=sancov-module ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage-}" \
  cargo build --release --target "$host"

for target in "${targets[@]}"; do
  mkdir -p "corpus/$target" artifacts
  python3 seeds.py "$target" "corpus/$target"
  [[ $target == recording ]] && max_len=65536 || max_len=16384
  echo "fuzzing $target for $seconds s"
  "$built/$host/release/$target" "corpus/$target" -max_total_time="$seconds" -max_len="$max_len" \
    -rss_limit_mb=512 -timeout=30 -artifact_prefix=artifacts/ -verbosity=0 -print_final_stats=1 2>&1 |
    grep -Ev '# Uses|NEW_FUNC|__sanitizer|dictionary'
done
