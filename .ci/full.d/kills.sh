#!/usr/bin/env bash
# Has a real kernel kill jobs in a QEMU guest, and measures what sampling costs.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages busybox-static gcc qemu-system-x86
torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)
floodmark=$(build_release)

kernel=$(need_unpacked kernel-amd64 amd64 linux-image-amd64)

rm -rf "$FLOODMARK_CI_CACHE/kills"
python3 validation/guest/kills.py "$floodmark" "$kernel" "$FLOODMARK_CI_CACHE/kills" "$torch/python"
python3 bench/sampling.py "$floodmark"
