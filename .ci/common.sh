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
