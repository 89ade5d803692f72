#!/bin/sh
# Runs as sudo, and in front of the programs that need it. sudo/first_use.h explains the files below.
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
DPkg::Path "$files/bin:/usr/sbin:/usr/bin:/sbin:/bin";
DPkg::Pre-Install-Pkgs { "$runtime/sbin/sudo --before-unpacking"; };
DPkg::Post-Invoke { "$runtime/sbin/sudo --after-installing"; };
EOF
    mkdir -p $files/bin
    ln -sf $runtime/sbin/sudo $files/bin/dpkg-divert
    add_sources
    [ ! -d /var/lib/sandpit ] || [ -e $base ] || complete_host_packages
}

# The host's packages count as installed, so their scripts expect their accounts and directories.
complete_host_packages() (
    for file in passwd group; do
        added=$(awk -F: 'NR == FNR { known[$1]; next } !($1 in known)' /etc/$file /var/lib/sandpit/$file)
        [ -z "$added" ] || echo "$added" >>/etc/$file
    done
    # dpkg does not record which paths are directories, but it has checksums of the files.
    cd /var/lib/dpkg/info || exit
    {
        grep -hE '  (etc|var)/' -- *.md5sums | sed 's|^[^ ]*  |file /|'
        sed -n 's|^ \(/[^ ]*\) .*|file \1|p' ../status
        grep -hE '^/(etc|var)/' -- *.list | grep -E '/[^./]+(\.d|[0-9]\.[0-9]+)?$'
    } | awk '$1 == "file" { seen[$2]; next } !($0 in seen) { seen[$0]; print }' |
        xargs -rd '\n' mkdir -p 2>/dev/null
    :
)

add_sources() (
    # shellcheck source=/dev/null
    . /etc/os-release
    cd /etc/apt || exit
    # In an image, the host's sources fit only if they are for the same release.
    if grep -qsw -- "${VERSION_CODENAME:-none}" $runtime/network/etc/apt/sources.list.d/*; then
        for own in sources.list "sources.list.d/$ID.sources"; do
            [ ! -e "$own" ] || mv "$own" "$own.disabled"
        done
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

# When the system has changed under a sandbox, its files were set aside. Only those that are not as
# a package shipped them are worth keeping.
prune_old_systems() (
    for old in /var/log/sandpit/old-system*/; do
        [ -d "$old/var/lib/dpkg" ] || continue
        cd "$old" || continue
        find var/lib/dpkg -type f -name '*.md5sums' -exec sed -E 's,  (s?bin|lib[^/]*)/,  usr/\1/,' {} + |
            LC_ALL=C md5sum --check | sed -n 's/: OK$//p' | xargs -rd '\n' rm -f --
        rm -r var/lib/dpkg
        find . \( -type c -o -name '*.pyc' -o -type d -empty \) -delete
    done 2>/dev/null
)

# Reads the paths of .deb files.
before_unpacking() {
    prune_old_systems </dev/null
    [ -e $base ] || installed_packages >$base
    # shellcheck disable=SC2016 # these are dpkg-deb's fields
    while read -r archive; do
        dpkg-deb --show --showformat='${Package},${Replaces}\n' "$archive"
    done | sed 's/([^)]*)//g; s/[,|]/ /g' | xargs -n 1 | sort -u |
        LC_ALL=C xargs -r dpkg-query --listfiles 2>/dev/null |
        sed 's/^[^/].* to: //' | $files/agent copy-up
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

has_several_ids() {
    [ -S $files/socket ] || grep -q '^Uid:.0' /proc/self/status
}

explain_failure() {
    grep -qE '^Status: install .* (half-configured|half-installed)' /var/lib/dpkg/status || return 0
    echo 'A package is broken, and blocks other installs until it is fixed or purged. See dpkg --audit.'
    has_several_ids ||
        echo 'This sandbox has one user id, so sudo cannot switch users. If the package was' \
            'only recommended, install with --no-install-recommends.'
} >&2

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
dpkg-divert:*)
    # It may rename a file of the host's, or move that back.
    printf '%s\n' "$@" | $files/agent copy-up
    exec /usr/bin/dpkg-divert "$@"
    ;;
service:postgresql) program=/usr/sbin/service ;;
service:*)
    # The real one clears the environment, and with it LD_PRELOAD.
    if [ -z "$LD_PRELOAD" ] || [ $# -lt 2 ] || [ ! -x "/etc/init.d/$1" ]; then
        exec /usr/sbin/service "$@"
    fi
    script=/etc/init.d/$1
    shift
    cd / && exec "$script" "$@"
    ;;
sudo:--after-installing)
    record_packages
    explain_failure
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
    if ! has_several_ids || ! chmod g+s $files/request 2>/dev/null; then
        : >$files/needs-preload
    fi
    configure_apt && : >$files/configured
fi
[ "${PATH#*"$files/bin"}" != "$PATH" ] || PATH=$files/bin:$PATH
# preload.c says why.
if [ -e $files/needs-preload ] && [ "${LD_PRELOAD#*"$files/"}" = "$LD_PRELOAD" ]; then
    export LD_PRELOAD="$files/preload.so${LD_PRELOAD:+ $LD_PRELOAD}"
fi

# With one id, PostgreSQL has to run as the user. That user cannot give the socket's directory away,
# and may not own a key that a group can read.
case "$name $*" in
'service postgresql '* | 'sudo service postgresql '*)
    if ! has_several_ids; then
        mkdir -p /run/postgresql
        chmod -f go= /etc/ssl/private/*.key
        [ "$name" = service ] || shift
        exec /etc/init.d/postgresql "$2" ${3:+"$3"}
    fi
    ;;
esac

[ "$name" != sudo ] || exec $files/agent sudo "$@"
case $name in
service) exec "$program" "$@" ;;
su | runuser) [ "$(id -u)" = 0 ] || exec $files/agent sudo "$program" "$@" ;;
*) [ "$(id -u)${SUDO_UID:+ by sudo}" = '0 by sudo' ] || exec $files/agent sudo "$0" "$@" ;;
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
