#!/usr/bin/env bash
# Installs the committed tree from a git URL and from its packaged crates, deletes the sources and
# the builds, and uses each result as a user who is not root and cannot write to their home.
set -euo pipefail

scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
git clone --quiet . "$scratch/clone"
cd "$scratch"
export CARGO_TARGET_DIR=$scratch/build
# A new user has fetched no crate yet.
mkdir cargo
find "${CARGO_HOME:-$HOME/.cargo}" -maxdepth 1 -name config.toml -exec cp {} cargo \;
export CARGO_HOME=$scratch/cargo

cargo install --quiet --locked --git "file://$scratch/clone" --root from-git floodmark-cli

# The crates stand in for a registry by being patched in, which only the outer Cargo knows of.
cargo package --quiet --locked --workspace --no-verify --manifest-path clone/Cargo.toml
mkdir crates
patches=()
for crate in build/package/*.crate; do
    tar -xzf "$crate" -C crates
    folder=$scratch/crates/$(basename "$crate" .crate)
    ls "$folder"/LICENSE-{MIT,APACHE} >/dev/null
    patches+=(--config "patch.crates-io.$(basename "${folder%-*}").path='$folder'")
done
rm -rf clone
cargo install --quiet --path crates/floodmark-cli-* --root from-crates "${patches[@]}"
rm -rf crates build

as_user=()
[ "$(id -u)" -ne 0 ] || as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
mkdir -m 555 read-only-home
for source in git crates; do
    for home in read-only-home "home-$source"; do
        work=$scratch/work-$source-$home
        mkdir -p -m 777 "$home" "$work" "$work/tmp"
        "${as_user[@]}" env -i -C "$work" HOME="$scratch/$home" TMPDIR="$work/tmp" \
            PATH="$scratch/from-$source/bin:/usr/bin:/bin" bash -euo pipefail -c '
            floodmark run -q -o sort.fmk -- sort /etc/passwd >/dev/null
            floodmark report sort.fmk | grep "Live at the peak"
            floodmark demo | grep -A1 "^Problem 1: growth" | grep "demo::"
            floodmark export sort.fmk --to html -o sort.html'
    done
done
