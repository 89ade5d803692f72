#!/usr/bin/env bash
# Does in namespaces what the guest agent does as a microVM's init, and then starts the guest agent.
#
#   guest.sh ROOT_DISK OWN_DISK VARIABLE=VALUE... AGENT ARGUMENT...
set -euo pipefail
mkdir mounted
mount -o loop,ro "$1" mounted
mount -o loop,noinit_itable "$2" mounted/.sandpit
cd mounted
mount -t proc proc proc
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev
mount --mkdir -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
cp ../agent dev/agent
mount --move . /
# Without CAP_SYS_ADMIN the guest agent makes a user namespace, which has its own process count.
exec chroot . setpriv --bounding-set=-sys_admin /usr/bin/env -i "${@:3}"
