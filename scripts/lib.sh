# shellcheck shell=bash
# Functions shared by the scripts. Sourcing this file changes to the top of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Programs that Debian 12 lacks, or has too old: Node 22, ruff, uv and the Python MCP client.
tools=$PWD/build-tools

# show_help_if_asked ARGUMENT...: a script's help is the comment at its top.
show_help_if_asked() {
    [[ " $* " == *' --help '* ]] || return 0
    sed -n '2,/^[^#]/s/^# \?//p' "scripts/${0##*/}"
    exit
}

# Two scripts cannot use apt at once, so they lock this directory first.
apt_lock=$PWD/scripts
with_apt_lock() {
    flock --close "$apt_lock" "$@"
}

# Installs whichever of these Debian packages are missing, with sudo if necessary.
install_packages() {
    local name missing=() become=()
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt here, so this assumes that you have the equivalents of: $*" >&2
        return
    fi
    for name; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] ||
            missing+=("$name")
    done
    ((${#missing[@]})) || return 0

    echo "Installing ${missing[*]}"
    ((EUID == 0)) || become=(sudo)
    with_apt_lock "${become[@]}" apt-get -qq update
    with_apt_lock "${become[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -y --no-install-recommends install "${missing[@]}" >/dev/null
}

# Debian starts a package's daemon on installation unless policy-rc.d forbids it.
install_without_starting() (
    policy=/usr/sbin/policy-rc.d
    if ((EUID == 0)) && [[ ! -e $policy ]]; then
        trap 'rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' >"$policy"
        chmod 755 "$policy"
    fi
    install_packages "$@"
)

build_libraries=(
    libc6-dev libarchive-dev libcurl4-openssl-dev libexpat1-dev libgit2-dev libjansson-dev libjpeg-dev
    libpcre2-dev libmicrohttpd-dev libpng-dev libseccomp-dev libsqlite3-dev libssl-dev libuv1-dev
    libzstd-dev zlib1g-dev
)
install_build_packages() {
    install_packages gcc meson ninja-build pkg-config python3 "${build_libraries[@]}" "$@"
}

# build DIR [MESON OPTION...]
build() {
    local directory=$1
    shift
    if [[ ! -e $directory/build.ninja ]]; then
        meson setup "$directory" "$@"
    elif (($#)); then
        meson configure "$directory" "$@"
    fi
    ninja -C "$directory"
}

# install_modules DIRECTORY: installs the npm packages in its package-lock.json.
install_modules() {
    [[ $1/node_modules/.package-lock.json -nt $1/package-lock.json ]] ||
        PATH=$tools/bin:$PATH npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund
}

install_tools() {
    flock 8
    if ! command -v micromamba >/dev/null; then
        echo "This needs micromamba on PATH, to get programs from conda-forge." >&2
        return 1
    fi
    local create=(micromamba create --yes --quiet --override-channels --channel conda-forge)
    [[ -x $tools/bin/uv ]] ||
        "${create[@]}" --prefix "$tools" nodejs=22 mcp=1.28 ruff=0.16 python=3.14 pip uv
    [[ -x $tools/oldest-python/bin/python3 ]] ||
        "${create[@]}" --prefix "$tools/oldest-python" python=3.9 pip
    [[ -x $tools/data-python/bin/python3 ]] ||
        "${create[@]}" --prefix "$tools/data-python" python=3.12 polars pyarrow python-duckdb scikit-learn \
            'pytorch=*=cpu_generic*'
    [[ -x $tools/cosign/bin/cosign ]] || "${create[@]}" --prefix "$tools/cosign" cosign=3.0
    install_modules .
    install_modules examples/web_app
} 8<scripts/lib.sh
