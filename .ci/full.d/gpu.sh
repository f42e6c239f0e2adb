#!/usr/bin/env bash
# Real CUDA clients over the stand-in driver, compiled against NVIDIA's own cuda.h, and
# burn and llama.cpp on lavapipe.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

cargo build -q --locked -p floodmark-cli
floodmark=${CARGO_TARGET_DIR:-target}/debug/floodmark
python=$(need_python cuda 'cuda-bindings==13.*' 'nvidia-cuda-runtime==13.*' 'nvidia-nvtx==13.*')/python
toolkit=$("$python" -c 'import site; print(site.getsitepackages()[0])')/nvidia/cu13
driver=$FLOODMARK_CI_CACHE/cuda-driver
mkdir -p "$driver"
gcc -DREAL_CUDA_H -I "$toolkit/include" -shared -fPIC -Wl,-Bsymbolic,-soname,libcuda.so.1 \
    programs/gpu/cuda_driver.c -o "$driver/libcuda.so.1"

report() {
    LD_LIBRARY_PATH=$driver "$floodmark" run -q --force -o "$driver/run.fmk" -- "$@"
    "$floodmark" report --json "$driver/run.fmk"
}

for per_thread in 0 1; do
    CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM=$per_thread report "$python" programs/gpu/bindings.py |
        "$python" validation/gpu/driver_calls.py
done

built=$FLOODMARK_CI_CACHE/cudarc
cargo build -q --locked --manifest-path programs/gpu/cudarc_buffers/Cargo.toml --target-dir "$built"
report "$built/debug/cudarc-buffers" | "$python" validation/gpu/driver_calls.py

python3 validation/gpu/lookups.py "$floodmark" "$driver/every-variant" "$toolkit"

gcc -I "$toolkit/include" programs/gpu/ranges.c "$driver/libcuda.so.1" -ldl -o "$driver/ranges"
report "$driver/ranges" | python3 -c '
import json, sys
(pool,) = [pool for pool in json.load(sys.stdin)["pools"] if pool["name"] == "cuda"]
scopes = [site["scope"] for site in reversed(pool["sites"])]
assert scopes == ["step.init", "step", "reduce", "reduce", None], scopes
'

need_packages mesa-vulkan-drivers libvulkan1
built=$FLOODMARK_CI_CACHE/burn
cargo build -q --locked --manifest-path programs/gpu/burn_training/Cargo.toml --target-dir "$built"
# On several threads, the last digit of a loss differs between plain runs.
LP_NUM_THREADS=1 VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/lvp_icd.x86_64.json \
    python3 validation/gpu/software.py "$floodmark" "$driver" burn "$built/debug/burn-training"

llama=$(need_conda llama-vulkan llama.cpp mesa-lavapipe)
model=$(need_gpt2_gguf)
GGML_VK_VISIBLE_DEVICES=0 VK_ICD_FILENAMES=$llama/../share/vulkan/icd.d/lvp_icd.x86_64.json \
    python3 validation/gpu/software.py "$floodmark" "$driver" llama "$llama/llama-completion" -m "$model" \
    -p "The capital of France is" -n 4 -no-cnv --temp 0 -c 512 -t 1 -ngl 99 --no-warmup -fit off -v
