#!/usr/bin/env bash
# The first process of a mock's machine, in namespaces of its own. Prints its pid once it is ready.
#
#   machine.sh IMAGE FOLDER
set -euo pipefail
read -r pid _ </proc/self/stat
cd "$2"
mkdir changes work root
mount -t overlay -o "lowerdir=$1,upperdir=changes,workdir=work,volatile" overlay root
cd root
mount --mkdir -t proc proc proc
mount --mkdir -t sysfs -o ro sysfs sys
mount --mkdir -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev
mount --mkdir -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -sf ../run/systemd/resolve/stub-resolv.conf etc/resolv.conf # as on Ubuntu
install -dm 777 usr/local/bin                               # as at E2B
ip link set lo up
cp /usr/bin/catatonit providers-daemon
mount --move . /
# Before the chroot, a write through /proc/PID/root would reach the host.
exec chroot . sh -c "echo $pid && exec /providers-daemon -P >/dev/null"
