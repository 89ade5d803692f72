# shellcheck shell=sh disable=SC2154 # driver.sh sets the variables

# shellcheck source=/dev/null
. "$here/c.sh"

compile() {
    set -- -std=gnu++2a -x c++ "$here/unbuffer.c" -x none
    # unbuffer.cpp doubles the compile time, so add it only where it is needed.
    grep -q sync_with_stdio main.cpp && set -- "$@" "$here/unbuffer.cpp"
    compile_with "$@"
}
