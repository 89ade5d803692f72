# shellcheck shell=sh
# Compiles a C or C++ cell and execs the program, so that the guest agent sees its exit status.
# docs/wire.md describes the protocol on descriptor 3.
#
#   driver.sh once COMPILER

compiler=$2 here=${0%/*} start=$PWD
read -r number _ <&3
cell=${here%/*}/cell-$number
echo started >&3

send_text() {
    printf '%s %d\n%s' "$1" "$(printf %s "$2" | wc -c)" "$2" >&3
}

if [ -e "$cell.c" ]; then
    suffix=c
    set -- "$here/unbuffer.c"
else
    suffix=cpp
    set -- -std=gnu++2a -x c++ "$here/unbuffer.c" -x none
    # unbuffer.cpp doubles the compile time, so add it only where it is needed.
    grep -q sync_with_stdio "$cell.cpp" && set -- "$@" "$here/unbuffer.cpp"
fi

# Compile in a separate directory, so that diagnostics name main.c and can quote it. With -Og, a
# faulty program fails the way that its source suggests.
trap 'rm -rf "$cell.d"; exit 130' INT
mkdir "$cell.d" && ln "$cell.$suffix" "$cell.d/main.$suffix" && cd "$cell.d" || exit
diagnostics=$("$compiler" -Og -g -pipe -pthread -I "$start" -o "$cell.out" "main.$suffix" "$@" \
    -lm 2>&1 </dev/null 3>&-)
status=$?
cd "$start" && rm -rf "$cell.d"
trap - INT

[ -z "$diagnostics" ] || printf '%s\n' "$diagnostics" >&2
if [ "$status" != 0 ]; then
    send_text name CompileError
    send_text message "$(printf '%s\n' "$diagnostics" | grep -m 1 -e 'error: ' -e 'undefined ref')"
    exit 1
fi
exec "$cell.out" 3>&-
