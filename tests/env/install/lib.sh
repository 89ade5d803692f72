# shellcheck shell=bash
# Functions shared by the install checks, which run as root inside a fresh Debian root.

add_packages() {
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends install "$@" >/dev/null
}

# as_user COMMAND: in a login shell, which starts in the user's home.
as_user() {
    runuser --login user --command "set -e; $1"
}

# Leaves ~user/sandpit, and lets the user install packages as the README expects.
clone_as_user() {
    add_packages git sudo
    echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
    chown -R user /srv/sandpit.git
    as_user 'git clone --quiet file:///srv/sandpit.git'
}

add_build_packages() (
    # shellcheck source=/dev/null
    source ~user/sandpit/scripts/lib.sh
    install_build_packages "$@"
)

# build_as_user COMPILER: ~user/sandpit, with the tests' programs. The project
# makes a compiler's warning an error, and this does so for Meson's and the linker's.
build_as_user() {
    add_build_packages libcmocka-dev "$1"
    as_user "cd sandpit
        CC=$1 LDFLAGS=-Wl,--fatal-warnings meson setup build --fatal-meson-warnings -Dtests=true
        ninja -C build -k 0"
}

# The program on PATH serves an ordinary user, and its manual and completions are in PREFIX.
check_installed() {
    local file
    as_user 'python3 /checks/first_exchange.py sandpit' | tee /tmp/exchange
    grep -qx '=> 285' /tmp/exchange
    for file in man/man1/sandpit.1 bash-completion/completions/sandpit; do
        compgen -G "$1/share/$file*"
    done
}
