#!/usr/bin/env bash
# Type-checks the workspace with the oldest Rust that it claims. Needs micromamba.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
rust=$(need_conda "rust-$version" "rust=$version")
PATH=$rust:$PATH cargo check --quiet --locked --workspace --target-dir "$FLOODMARK_CI_CACHE/minimum"
