# shellcheck shell=sh
# Compiles a cell that is a whole program and execs it, so that the guest agent sees its exit
# status. docs/wire.md describes the protocol on descriptor 3.
#
#   driver.sh once COMPILER [CACHE]
#
# CACHE is relative to the home directory. The file SUFFIX.sh beside this one defines the
# language's `compile` and `first_error`, and may replace `launch`. `compile` starts in $build,
# which has the code as main.SUFFIX, so that diagnostics give that short name and can quote the
# file. The guest agent removes $build when the cell ends.

# shellcheck disable=SC2034 # used by the language's file
compiler=$2 cache=$HOME/$3 here=${0%/*} start=$PWD
read -r number _ <&3
cell=${here%/*}/cell-$number
build=$cell.d
program=$build/main
echo started >&3

send_text() {
    printf '%s %d\n%s' "$1" "$(printf %s "$2" | wc -c)" "$2" >&3
}

launch() {
    exec "$program"
}

for suffix in c cpp go rs java; do
    [ -e "$cell.$suffix" ] && break
done
# shellcheck source=/dev/null
. "$here/$suffix.sh"

trap 'exit 130' INT
mkdir "$build" && ln "$cell.$suffix" "$build/main.$suffix" || exit
diagnostics=$(cd "$build" && compile 2>&1 </dev/null 3>&-)
status=$?
trap - INT

[ -z "$diagnostics" ] || printf '%s\n' "$diagnostics" >&2
if [ "$status" != 0 ]; then
    message=$(printf '%s\n' "$diagnostics" | first_error)
    send_text name CompileError
    send_text message "${message:-$(printf '%s\n' "$diagnostics" | tail -n 1)}"
    exit 1
fi
exec 3>&-
launch
