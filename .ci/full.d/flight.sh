#!/usr/bin/env bash
# Holds `run --max-size` to its size and to known answers over 1,000M events, and kills it.
set -euo pipefail
source .ci/common.sh

need_packages gcc
cargo build --release -p floodmark-cli
python3 validation/flight.py target/release/floodmark
