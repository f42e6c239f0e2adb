#!/usr/bin/env bash
# Holds `run --max-size` to its size and to known answers over 1,000M events, and kills it.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages gcc
floodmark=$(build_release)
python3 validation/flight.py "$floodmark"
