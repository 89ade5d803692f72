# shellcheck shell=sh
# supervise.sh DIRECTORY COMMAND...: runs a VM's monitor, and kills it when the server dies,
# whatever the guest does. The server holds stdin open, so end of file means that it has gone.
# Descriptor 3 is the lock on the VM's data disk, which the background subshell holds until then.
cd "$1" || exit
shift
exec 4<&0
{
    read -r _ <&4
    sleep 3 # lets the guest flush its files
    kill -s KILL 0
} >/dev/null 2>&1 &
exec "$@" </dev/null >&2 3<&- 4<&-
