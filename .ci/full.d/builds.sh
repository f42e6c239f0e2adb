#!/usr/bin/env bash
# Each build of CPython and of PyTorch in docs/validation.md. A wheel takes up to 6 GB.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages python3
floodmark=$(build_release)
check() { python3 validation/tensors/check.py "$floodmark" build "$@"; }

pythons=python3:/usr/bin/python3
for version in 3.10 3.11 3.12 3.13 3.14; do
    pythons+=:$(need_conda "python$version" "python=$version")/python
done
for version in 3.13 3.14; do
    pythons+=:$(need_conda "python${version}t" "python=$version" python-freethreading)/python
done
FLOODMARK_TEST_PYTHONS=$pythons cargo test --locked --workspace --test cli -- python:: holders:: small_objects teardown::python

for versions in 3.10:2.6 3.11:2.9 3.12:2.13 3.13:2.14 3.14:2.10; do
    python=python=${versions%:*}
    check "$(need_conda "torch-python${versions%:*}" "$python" "pytorch-cpu=${versions#*:}" numpy)/python"
done
check "$(need_python torch-cuda 'torch==2.16.*' numpy)/python"

wheels=$(mktemp -d)
trap 'rm -rf "$wheels"' EXIT
# Installs PyTorch's wheel with all that it needs but its compiler.
install() {
    local pip=("$wheels/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir --no-compile)
    "${pip[@]}" --no-deps "torch==$1"
    sed -n '/triton\|extra ==/d; s/^Requires-Dist: //p' "$wheels"/lib/*/site-packages/torch-*/METADATA >"$wheels/needs"
    "${pip[@]}" --no-warn-conflicts -r "$wheels/needs"
}

python3 -m venv --clear "$wheels"
for version in 2.1.2 2.2.2 2.3.1 2.4.1; do
    install $version
    check "$wheels/bin/python" "tensors on GPUs"
done
for version in 2.5.1 2.6.0 2.7.1; do
    install $version
    check "$wheels/bin/python"
done
for versions in 3.13t:2.7.1 3.14t:2.9.1; do
    "$FLOODMARK_CI_CACHE/python${versions%:*}/bin/python" -m venv --clear "$wheels"
    install "${versions#*:}"
    check "$wheels/bin/python"
done
