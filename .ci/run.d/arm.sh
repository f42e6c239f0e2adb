#!/usr/bin/env bash
# Lints the crates that record, as they are built for 64-bit ARM. The command's build script also
# assembles and links the recorder's library.
set -euo pipefail
shopt -s inherit_errexit
source .ci/common.sh

use_arm_toolchain
cargo clippy --locked --all-targets --features floodmark-preload/interpose \
    -p floodmark-attach -p floodmark-cli -p floodmark-collect -p floodmark-preload -p floodmark-record \
    -- -D warnings
