#!/usr/bin/env bash
# Installs the committed tree from a git URL, deletes the build, and records with the result.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git clone --quiet . "$scratch/clone"
cargo install --locked --git "file://$scratch/clone" --root "$scratch" --target-dir "$scratch/build" floodmark-cli
rm -rf "$scratch/clone" "$scratch/build"

cd "$scratch"
export XDG_CACHE_HOME="$scratch/cache"
bin/floodmark run -o sort.fmk -- sort /etc/passwd >/dev/null
bin/floodmark report sort.fmk | grep 'Live at the peak'
bin/floodmark demo | grep 'network.rs'
