#!/usr/bin/env bash
# Ranks under real launchers, SQL on DuckDB and Spark, a real Prometheus, and `top` in tmux.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages bindfs default-jre-headless gcc mpich openmpi-bin prometheus time tmux
torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)
sql=$(need_python sql 'duckdb==2.0.*' 'pyspark==4.3.*')
floodmark=$(build_release)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

python3 validation/fleet/metrics.py "$floodmark" "$scratch"
python3 validation/fleet/top.py "$floodmark" "$scratch"
python3 validation/fleet/relay.py "$floodmark" "$scratch"
python3 validation/fleet/launchers.py "$floodmark" "$torch/torchrun" "$scratch"
"$sql/python" validation/fleet/queries.py "$floodmark" "$scratch" "$scratch/torchrun.fmk"
python3 bench/ranks.py "$floodmark"
