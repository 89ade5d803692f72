#!/usr/bin/env bash
# enter.sh FOLDER COMMAND...: the first process of new mount and PID namespaces.
set -euo pipefail

mount --bind "$1" "$1"
cd "$1"
shift
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys # with no securityfs, so no package loads a profile into this kernel
mount --rbind /dev dev
pivot_root . .
hash -r
umount --lazy .
cd /

# No exec: this shell reaps the orphans.
env -i HOME=/root LANG=C.UTF-8 PATH=/usr/local/bin:/usr/sbin:/usr/bin "$@"
