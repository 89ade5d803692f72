# shellcheck shell=bash
# Fresh Debian roots, for scripts/check-install.

# The mirror that this machine's apt uses. With none, debootstrap takes its own default.
debian_mirror() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n '/^http/{p;q}'
}

# new_root RELEASE FOLDER: with the ordinary user "user", and this directory's scripts in /checks.
new_root() {
    local release=$1 root=$2 archive=build-roots/$1.tar mirror
    install -d build-roots "$root"
    if [[ -e $archive ]]; then
        tar -C "$root" --numeric-owner -xf "$archive"
    else
        install_packages debootstrap debian-archive-keyring
        mirror=$(debian_mirror)
        unshare --mount debootstrap --variant=minbase "$release" "$root" ${mirror:+"$mirror"} \
            >"$root.log" || { tail "$root.log" >&2 && return 1; }
        rm "$root"/var/cache/apt/archives/*.deb
        tar -C "$root" --numeric-owner -cf "$archive.$$" .
        mv "$archive.$$" "$archive"
    fi

    cp --dereference /etc/resolv.conf "$root/etc"
    echo "127.0.0.1 localhost $HOSTNAME" >"$root/etc/hosts"
    apt-config dump Acquire::http Acquire::Check-Date Acquire::Check-Valid-Until \
        >"$root/etc/apt/apt.conf.d/host"
    printf '%s\n' 'Acquire::Retries "3";' 'Acquire::Languages "none";' 'Dpkg::Use-Pty "false";' \
        >"$root/etc/apt/apt.conf.d/checks"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/checks"
    install -m 755 <(printf '#!/bin/sh\nexit 101\n') "$root/usr/sbin/policy-rc.d"
    install -D -m 755 -t "$root/checks" tests/env/install/*.* examples/first_exchange.py
    in_root "$root" useradd --create-home --shell /bin/bash user
}

# in_root FOLDER COMMAND...: not by chroot, in which the kernel makes no user namespaces.
in_root() {
    unshare --mount --pid --fork --kill-child tests/env/install/enter.sh "$@" </dev/null
}
