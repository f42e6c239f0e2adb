#!/usr/bin/env bash
# Has every export read by its real consumer, and fuzzes each importer briefly.
# Arguments are further files to export.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

cache=$(realpath "$FLOODMARK_CI_CACHE")/interop
mkdir -p "$cache"
export PATH="$cache/bin:$PATH"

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

CARGO_TARGET_DIR=$cache/fuzz fuzz/run.sh "${FLOODMARK_FUZZ_SECONDS:-20}"
