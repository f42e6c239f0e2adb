#!/bin/bash
# Builds the stand-in for the PyTorch in SITE_PACKAGES, as OUT/libcuda.so.1.
#   build_stand_in.sh SITE_PACKAGES OUT
#   LD_LIBRARY_PATH=OUT LD_PRELOAD=OUT/libcuda.so.1 python ...
set -euo pipefail
packages=$1 out=$2
mkdir -p "$out"
nm --dynamic --undefined-only --just-symbols --without-symbol-versions \
    "$packages"/torch/lib/lib{c10_cuda,torch_cuda,torch_python}.so |
    grep -E '^((cuda|cublas)[A-Z]|__cuda(LaunchKernel|GetKernel|(Push|Pop)CallConfiguration))' |
    grep -vE 'GetError(Name|String)|GetStatus' | sort -u |
    sed 's/.*/__attribute__((weak)) int &(void) { return 0; }/' >"$out/succeed.c"
gcc -O1 -shared -fPIC -I"$packages/nvidia/cu13/include" \
    "$(dirname "$0")/stand_in.c" "$out/succeed.c" -o "$out/libcuda.so.1"
