#!/usr/bin/env bash
# Has every export read by its real consumer, and runs each fuzz target briefly.
# Arguments are further files to export.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

cache=$(realpath "$FLOODMARK_CI_CACHE")/interop
mkdir -p "$cache"
export PATH="$cache/bin:$PATH"

need_packages g++ zstd
command -v go >/dev/null || need_packages golang-go
[[ -x $cache/bin/inferno-flamegraph ]] ||
  cargo install -q inferno --debug --no-default-features --features cli \
    --bin inferno-flamegraph --root "$cache"
need_python interop/venv duckdb perfetto >/dev/null

# The module needs nothing else of PyTorch, so the rest of the wheel stays packed.
viz=torch/cuda/_memory_viz.py
if [[ ! -f $cache/$viz ]]; then
  "$cache/venv/bin/pip" download -q --no-deps torch -d "$cache/wheel"
  python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1]).extract(*sys.argv[2:])' \
    "$cache"/wheel/torch-*.whl "$viz" "$cache"
  rm -r "$cache/wheel"
fi

floodmark=$(build_release)
"$floodmark" run --quiet --force -o "$cache/python.fmk" -- \
  sh -c '"$0" -c "import json, mmap; mmap.mmap(-1, 1 << 24)"; ls >/dev/null' "$cache/venv/bin/python"
python3 bench/make_snapshot.py "$cache/snapshot.pickle" --events 500000 --depth 8 >/dev/null
fixtures=crates/floodmark-interop/tests/fixtures
"$cache/venv/bin/python" validation/exports/read_back.py "$floodmark" "$cache/$viz" \
  "$cache"/{python.fmk,snapshot.pickle} \
  "$fixtures"/{profiler.json,grow-dhat.json,grow.heaptrack,grow.pprof,timeline.csv,tensorlogic.csv} \
  "$@"

# No stored recording has a search for what holds its blocks.
mkdir -p "$cache/seeds"
seed() { "$floodmark" run --quiet --force -o "$cache/seeds/$1.fmk" "${@:2}" >/dev/null; }
seed python --min-size 1MiB -- "$cache/venv/bin/python" -c 'kept = [bytes(1 << 21) for _ in range(40)]'
seed native --native-references -- sort README.md
FLOODMARK_FUZZ_SEEDS=$cache/seeds CARGO_TARGET_DIR=$cache/fuzz fuzz/run.sh "${FLOODMARK_FUZZ_SECONDS:-20}"
