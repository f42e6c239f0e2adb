#!/usr/bin/env bash
# The allocators of Arrow and DuckDB in two releases each, and those of Polars and TensorFlow.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

floodmark=$(build_release)
check() { python3 validation/bundled.py "$floodmark" "$@"; }

check figures "$(need_python data 'pyarrow==27.*' 'duckdb==2.0.*' 'polars==2.2.*')/python" arrow duckdb polars
check figures "$(need_python data-old 'pyarrow==17.*' 'duckdb==1.4.*')/python" arrow duckdb
check tensorflow "$(need_python tensorflow 'tensorflow-cpu==2.22.*' 'numpy<2.5')/python"
