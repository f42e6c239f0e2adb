#!/usr/bin/env bash
# What holds the memory, in each version of CPython and five of PyTorch, and what the search costs.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

floodmark=$(build_release)

for versions in 3.10:2.6 3.11:2.9 3.12:2.13 3.13:2.14 3.14:2.10; do
    version=${versions%:*} torch=${versions#*:}
    echo "== Python $version, PyTorch $torch"
    base=$(need_conda "torch-python$version" "python=$version" "pytorch-cpu=$torch" numpy)
    "$base/python" -m venv --system-site-packages "$FLOODMARK_CI_CACHE/holders$version"
    needs=$(python3 validation/casebook.py "$floodmark" --needs held)
    # The pin keeps pip from replacing conda's PyTorch.
    # shellcheck disable=SC2086
    python=$(need_python "holders$version" "torch==$torch.*" huggingface_hub $needs)/python
    python3 validation/casebook.py "$floodmark" --python "$python" --jobs 2 held
    python3 validation/holders.py "$floodmark" "$python" harmless
done
python3 validation/holders.py "$floodmark" "$python" limits cost
