# shellcheck shell=sh
# warden.sh FOLDER COMMAND...: becomes a VM's monitor, which ends with the server whatever its guest
# does. The server holds stdin open. Descriptor 3 is the lock on the VM's disk.
cd "$1" || exit
shift
exec 4<&0
{
    read -r _ <&4
    sleep 3 # for the guest to write its files out
    kill -s KILL 0
} >/dev/null 2>&1 &
exec "$@" </dev/null >&2 3<&- 4<&-
