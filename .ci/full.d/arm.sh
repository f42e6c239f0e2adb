#!/usr/bin/env bash
# Cross-builds for 64-bit ARM, and records in QEMU guests with pages of 64, 16 and 4 KiB, or of the
# sizes that FLOODMARK_ARM_PAGES lists.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

need_packages bc bison busybox-static flex g++-aarch64-linux-gnu gcc make qemu-system-arm xz-utils

# Prints a folder with a kernel that has pages of 64 KiB. The first call takes some minutes.
build_kernel() {
    local folder=$FLOODMARK_CI_CACHE/kernel-arm64-64k config=$PWD/validation/guest/kernel-64k.config source
    if ! cmp -s "$config" "$folder/boot/config"; then
        source=$(need_unpacked linux-source amd64 linux-source)
        mkdir -p "$source/tree" "$folder/boot"
        tar -xf "$source"/usr/src/linux-source-*.tar.xz -C "$source/tree" --strip-components 1
        local make=(make -s -C "$source/tree" -j "$(nproc)" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-)
        "${make[@]}" tinyconfig >&2
        cat "$config" >>"$source/tree/.config"
        "${make[@]}" olddefconfig >&2
        if grep '^CONFIG' "$config" | grep -vxFf "$source/tree/.config" >&2; then
            echo "this kernel refuses those settings" >&2
            return 1
        fi
        "${make[@]}" Image >&2
        cp "$source/tree/arch/arm64/boot/Image" "$folder/boot/vmlinuz-64k"
        cp "$config" "$folder/boot/config"
        rm -rf "$source"
    fi
    echo "$folder"
}

suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
kernels=()
for size in ${FLOODMARK_ARM_PAGES:-64 16 4}; do
    case $size in
    4) kernel=$(need_unpacked kernel-arm64-4k arm64 linux-image-arm64) ;;
    16) kernel=$(need_unpacked kernel-arm64-16k arm64 -t "$suite-backports" linux-image-arm64-16k) ;;
    64) kernel=$(build_kernel) ;;
    esac
    kernels+=("$size=$kernel")
done
root=$(need_unpacked root-arm64 arm64 bash binutils busybox-static coreutils dash grep libc-bin \
    libgoogle-perftools-dev libjemalloc-dev mount perl-base python3 sed util-linux)
# The guest cannot write these, and would compile each module at each start.
python3 -m compileall -q -s "$root" -p / "$root"/usr/lib/python3.*

cargo build --locked -p floodmark-cli
native=$(realpath "${CARGO_TARGET_DIR:-target}/debug/floodmark")
use_arm_toolchain
mkdir -p "$CARGO_TARGET_DIR"
cargo test --locked --release --no-run --message-format json-render-diagnostics --lib --test attach --test cli \
    -p floodmark-attach -p floodmark-cli -p floodmark-record >"$CARGO_TARGET_DIR/artifacts.json"

rm -rf "$FLOODMARK_CI_CACHE/arm-guests"
python3 validation/guest/arm.py "$native" "$CARGO_TARGET_DIR/artifacts.json" "$root" \
    "$FLOODMARK_CI_CACHE/arm-guests" "${kernels[@]}"
