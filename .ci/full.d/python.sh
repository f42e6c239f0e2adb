#!/usr/bin/env bash
# Builds the manylinux wheel, and uses it with no Rust: as a user who is not root, and on glibc 2.28.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages bubblewrap python3-venv util-linux
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cp -r --parents validation/python crates/floodmark-cli/tests/cli/stored "$scratch"

machine=$(uname -m)
# FLOODMARK_WHEEL names a wheel to check in place of a new one.
tools=$(need_python wheel-tools 'maturin[zig]' auditwheel)
if [ -n "${FLOODMARK_WHEEL:-}" ]; then
    cp "$FLOODMARK_WHEEL" "$scratch"
else
    PATH=$tools:$PATH maturin build --release --zig --compatibility manylinux_2_28 --out "$scratch"
fi
wheel=$(echo "$scratch"/floodmark-*-manylinux_2_28_"$machine".whl)
"$tools/auditwheel" show "$wheel" | grep "following platform tag: \"manylinux_2_28_$machine\""

# Makes the environment NAME from PYTHON, with all that the tests need but the wheel.
environment() {
    "$2" -m venv "$scratch/$1"
    "$scratch/$1/bin/pip" install --quiet --disable-pip-version-check -r validation/python/requirements.txt
}

echo "== as a user who is not root"
environment user /usr/bin/python3
as_user=()
if [ "$(id -u)" -eq 0 ]; then
    chown -R 65534:65534 "$scratch/user"
    as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
fi
"${as_user[@]}" env -i -C "$scratch/user" HOME="$scratch/user" PATH="$scratch/user/bin:/usr/bin:/bin" \
    bash -euo pipefail -c '
    pip install --quiet --disable-pip-version-check --no-index "$1"
    floodmark demo | grep -A1 "^Problem 1: growth" | grep demo::training
    pytest --quiet -p no:cacheprovider ../validation/python
    python ../validation/python/many_uses.py' - "$wheel"

# auditwheel cannot see the recorder's library, which is inside the command. Here it has to load.
echo "== on glibc 2.28, with Python 3.10"
old=$(realpath "$(need_conda glibc2.28 python=3.10 "sysroot_linux-${machine#x86_}=2.28" libstdcxx)/..")
environment old "$old/bin/python"
"$scratch/old/bin/pip" install --quiet --disable-pip-version-check --no-index "$wheel"
on_old_glibc() {
    bwrap --ro-bind "$old/$machine-conda-linux-gnu/sysroot/lib64" /lib64 --symlink lib64 /lib --proc /proc --dev /dev --tmpfs /tmp \
        --ro-bind "$old" "$old" --ro-bind "$scratch" "$scratch" --chdir /tmp --clearenv \
        --setenv HOME /tmp --setenv PATH "$scratch/old/bin" --setenv LD_LIBRARY_PATH "$old/lib" "$@"
}
on_old_glibc python -c 'import os; assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"'
on_old_glibc pytest --quiet -p no:cacheprovider "$scratch/validation/python"

echo "== with PyTorch, on Python 3.14"
torch=$(need_conda torch-python3.14 python=3.14 pytorch-cpu=2.10 numpy)
"$torch/python" -m venv --system-site-packages "$scratch/torch"
"$scratch/torch/bin/pip" install --quiet --disable-pip-version-check "${wheel}[tables]"
"$scratch/torch/bin/python" validation/tensors/in_process.py
