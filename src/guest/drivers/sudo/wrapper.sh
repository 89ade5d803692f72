#!/bin/sh
# Runs as sudo, and in front of the programs that need it. sudo/service.h explains the files below.
# Those programs get sudo by themselves, but only when they are asked to change something.

runtime=/run/sandpit
files=$runtime/sudo
name=${0##*/}
# This lists what the system came with, and is dropped with the database when that system changes.
base=/var/lib/dpkg/base-packages

await_guest_agent() {
    # After a failure, the next use tries again.
    [ ! -e $files/error ] || rm -f $files/ready
    [ ! -e $files/ready ] || return 0
    [ -p $files/request ] || {
        echo "$name: $files/request is gone. Restart the sandbox to get it back." >&2
        exit 1
    }
    echo >$files/request || exit
    until [ -e $files/ready ]; do sleep 0.02; done
    [ ! -e $files/error ] || printf '%s: %s\n' "$name" "$(cat $files/error)" >&2
}

configure_apt() {
    mkdir -p /etc/apt/apt.conf.d /etc/apt/sources.list.d
    cat >/etc/apt/apt.conf.d/00sandpit <<EOF
APT::Sandbox::User "root";
APT::Keep-Downloaded-Packages "false";
Dpkg::Options { "--force-unsafe-io"; "--force-confdef"; "--force-confold"; };
Dpkg::Use-Pty "false";
DPkg::Pre-Install-Pkgs { "$runtime/sbin/sudo --before-unpacking"; };
DPkg::Post-Invoke { "$runtime/sbin/sudo --record-packages"; };
EOF
    add_sources
}

add_sources() (
    # shellcheck source=/dev/null
    . /etc/os-release
    cd /etc/apt || exit
    # In an image, the host's sources fit only if they are for the same release.
    if grep -qsw -- "${VERSION_CODENAME:-none}" $runtime/network/etc/apt/sources.list.d/*; then
        cp -R $runtime/network/etc/apt/. .
    fi

    rm -f sources.list.d/default.list
    ! grep -qsE '^(deb|URIs:)' sources.list sources.list.d/* || exit 0
    case $ID-$(dpkg --print-architecture) in
    debian-*) mirror='http://deb.debian.org/debian' areas=main ;;
    ubuntu-amd64) mirror='http://archive.ubuntu.com/ubuntu' areas='main universe' ;;
    ubuntu-*) mirror='http://ports.ubuntu.com/ubuntu-ports' areas='main universe' ;;
    *) exit 0 ;;
    esac
    for suite in "$VERSION_CODENAME" "$VERSION_CODENAME-updates"; do
        echo "deb [signed-by=/usr/share/keyrings/$ID-archive-keyring.gpg] $mirror $suite $areas"
    done >sources.list.d/default.list
)

installed_packages() {
    # shellcheck disable=SC2016 # these are dpkg-query's fields
    dpkg-query --show --showformat='${db:Status-Status} ${binary:Package}\n' |
        sed -n 's/^installed //p'
}

# Reads the paths of .deb files.
before_unpacking() {
    [ -e $base ] || installed_packages >$base
    while read -r archive; do
        dpkg-deb --field "$archive" Package
    done | xargs -r dpkg-query --listfiles 2>/dev/null | $files/agent copy-up
}

# Leaves out what apt has added only as a dependency. sudo/lost_packages.h reads the result.
record_packages() {
    [ -e $base ] || return 0
    automatic=$(awk '/^Package:/ { name = $2 } /^Auto-Installed: 1/ { print name }' \
        /var/lib/apt/extended_states 2>/dev/null)
    installed_packages | grep -vxFf $base |
        awk -F: -v names="$automatic" 'BEGIN { split(names, list, "\n"); for (i in list) skip[list[i]] }
            !($1 in skip)' >/var/log/sandpit/packages-1
}

changes_system() {
    for word; do
        case $name:$word in
        apt*:*install | apt*:*remove | apt*:*purge | apt*:update | apt*:*upgrade) return 0 ;;
        apt*:build-dep | apt*:satisfy | apt*:*clean) return 0 ;;
        dpkg:-[irP] | dpkg:--install | dpkg:--remove | dpkg:--purge | dpkg:--unpack) return 0 ;;
        dpkg:--configure | dpkg:--*-architecture) [ "$word" = --print-architecture ] || return 0 ;;
        su:--help | su:--version | runuser:--help | runuser:--version) return 1 ;;
        esac
    done
    [ "$name" = su ] || [ "$name" = runuser ]
}

# A new sandbox has no package lists, unlike the machine that a command was written for.
needs_package_lists() {
    ! ls /var/lib/apt/lists/*Packages* >/dev/null 2>&1 || return 1
    is_install=
    for word; do
        case $word in
        install) is_install=yes ;;
        -* | *.deb) ;;
        *) [ -z "$is_install" ] || return 0 ;;
        esac
    done
    return 1
}

real_program() (
    IFS=:
    for directory in $PATH /usr/bin /usr/sbin; do
        [ "$directory" = $runtime/sbin ] || [ ! -x "$directory/$1" ] || break
    done
    echo "$directory/$1"
)

case $name:${1-} in
sudo:--before-unpacking)
    await_guest_agent
    before_unpacking
    exit
    ;;
sudo:--record-packages)
    record_packages
    exit 0
    ;;
sudo:*) ;;
*)
    program=$(real_program "$name")
    changes_system "$@" || exec "$program" "$@"
    ;;
esac

await_guest_agent
if [ ! -e $files/configured ] && [ ! -e $files/error ] && [ -d /var/lib/dpkg ]; then
    configure_apt && : >$files/configured
fi
[ "$name" != sudo ] || exec $files/agent sudo "$@"
case $name in
su | runuser) [ "$(id -u)" = 0 ] || exec $files/agent sudo "$program" "$@" ;;
*) [ "$(id -u)" = 0 ] || exec $files/agent sudo "$0" "$@" ;;
esac

case $name in
apt*) ! needs_package_lists "$@" || "$(real_program apt-get)" -qq update ;;
dpkg)
    for word; do
        case $word in *.deb) echo "$word" ;; esac
    done | before_unpacking
    "$program" "$@"
    status=$?
    record_packages
    exit $status
    ;;
esac
exec "$program" "$@"
