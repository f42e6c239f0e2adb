#!/usr/bin/env bash
# Real programs behave the same when they are recorded, also as their address space runs out.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages bc bison bubblewrap busybox bzip2 cmake cpio curl dc default-jdk-headless ed fakeroot \
    faketime file fish flex g++ gawk gdb git guile-3.0 jq ksh less libjemalloc2 libxml2-utils lua5.4 \
    luajit m4 make man-db mawk ninja-build nodejs openssh-client openssl patch php-cli pigz ripgrep \
    rsync ruby sqlite3 strace tcl tcsh unzip vim xz-utils zip zsh zstd
torch=$(need_conda torch python=3.12 pytorch-cpu=2.13 numpy)
llama=$(need_conda llama llama.cpp)
floodmark=$(build_release)

python3 validation/transparency/compare.py "$floodmark"
python3 validation/transparency/limits.py "$floodmark" "$torch/python" "$llama/.."
