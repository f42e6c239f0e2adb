# shellcheck shell=bash
# What the CI scripts share. Source it from the repository root.

export FLOODMARK_CI_CACHE="${FLOODMARK_CI_CACHE:-$PWD/target/ci}"
mkdir -p "$FLOODMARK_CI_CACHE"

# Installs those of the Debian packages named that are missing.
need_packages() {
    local package missing=() as_root=()
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}" >/dev/null
}

# Makes the virtual environment NAME with the requirements that follow, and prints its bin folder.
need_python() {
    local folder="$FLOODMARK_CI_CACHE/$1"
    shift
    [ -x "$folder/bin/pip" ] || python3 -m venv "$folder" >&2
    "$folder/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
    echo "$folder/bin"
}

# Runs each script named, saying how long it took.
run_scripts() {
    local script started
    for script; do
        echo "== $script"
        started=$SECONDS
        bash "$script"
        echo "== $script passed in $((SECONDS - started)) s"
    done
}

# Makes the conda-forge environment NAME with the packages that follow, and prints its bin folder.
need_conda() {
    local folder="$FLOODMARK_CI_CACHE/$1"
    shift
    if [ ! -e "$folder/conda-meta/complete" ]; then
        rm -rf "$folder"
        micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@" >&2
        touch "$folder/conda-meta/complete"
    fi
    echo "$folder/bin"
}

# Unpacks the Debian packages that follow NAME and ARCHITECTURE, and all that they depend on, into a
# folder, and prints its path. Nothing is installed, so this machine's kernel stays as it is.
need_unpacked() {
    local folder="$FLOODMARK_CI_CACHE/$1" architecture=$2 suite mirror package
    shift 2
    if [ "$(cat "$folder/.packages" 2>/dev/null)" != "$*" ]; then
        rm -rf "$folder"
        local state=$folder/.apt
        mkdir -p "$state"/{lists,archives}/partial
        : >"$state/status"
        suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
        mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" 'Origin: Debian' | sed -n 1p)
        printf "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror %s main\n" \
            "$suite" "$suite-backports" >"$state/sources.list"
        local apt=(-qq -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
            -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=-
            -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
            -o APT::Sandbox::User="$(id -un)" -o APT::Install-Recommends=false)
        apt-get "${apt[@]}" update >&2
        apt-get "${apt[@]}" --yes --download-only install "$@" >&2
        for package in "$state"/archives/*.deb; do dpkg -x "$package" "$folder"; done
        rm -rf "$state"
        echo "$*" >"$folder/.packages"
    fi
    echo "$folder"
}

# Prints the folder of a Rust toolchain that can build for TARGET. conda-forge has each standard
# library in only some versions.
need_rust() {
    local version=$1 target=$2
    need_conda "rust-$target" "rust=$version" "rust-std-$target=$version"
}

# Makes Cargo build for 64-bit ARM, in a folder of its own, for the rest of the script.
use_arm_toolchain() {
    local target=aarch64-unknown-linux-gnu toolchain
    need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    toolchain=$(need_rust 1.94 "$target")
    export PATH=$toolchain:$PATH CARGO_BUILD_TARGET=$target CARGO_TARGET_DIR=$FLOODMARK_CI_CACHE/arm
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
}

# Builds the command with optimisations, and prints its absolute path.
build_release() {
    cargo build --locked --release -p floodmark-cli >&2
    realpath "${CARGO_TARGET_DIR:-target}/release/floodmark"
}

# Prints the folder of the model that the candle programs run.
need_minilm() {
    local tools
    tools=$(need_python hub huggingface_hub)
    "$tools/python" -c 'import huggingface_hub as hub
print(hub.snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=["config.json", "model.safetensors"]))'
}

# Prints the path of the model that llama.cpp runs.
need_gpt2_gguf() {
    local model=$FLOODMARK_CI_CACHE/gpt2-f16.gguf tools
    if [ ! -e "$model" ]; then
        tools=$(need_python gguf numpy gguf safetensors huggingface_hub)
        "$tools/python" validation/tensors/gpt2_gguf.py "$model" >&2
    fi
    echo "$model"
}

# Sets `python` to one with PyTorch's CUDA build, which takes about 5.5 GB, and `stand_in` to the
# folder of a mock driver for it.
use_cuda_stand_in() {
    python=$(need_python torch-cuda 'torch==2.16.*' numpy 'nvidia-cuda-crt==13.2.*')/python
    stand_in=$FLOODMARK_CI_CACHE/stand-in
    validation/allocator/build_stand_in.sh "$("$python" -c 'import site; print(site.getsitepackages()[0])')" "$stand_in"
}
