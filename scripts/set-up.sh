# Sourced by the other scripts: moves to the project's root, and gives them two ways to get a tool.
# shellcheck shell=bash

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
# Outside the checkout: before the user's yes, cudamend runs no program that lies in the current project, uv included.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/cudamend-ci/python
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

# debian_packages PROGRAM=PACKAGE...: installs the package of each program that is missing.
debian_packages() {
    local pair missing=() as_root=()
    for pair; do
        command -v "${pair%%=*}" >/dev/null || missing+=("${pair#*=}")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalent of these Debian packages first: ${missing[*]}" >&2
        return 2
    fi
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# python_tools REQUIREMENT...: installs programs into a virtual environment in the cache, and puts it first on PATH.
python_tools() {
    debian_packages python3=python3
    # Debian's Python cannot make a virtual environment without this package.
    python3 -c 'import ensurepip' 2>/dev/null || debian_packages ensurepip=python3-venv
    [[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --disable-pip-version-check "$@"
    PATH=$tools/bin:$PATH
}
