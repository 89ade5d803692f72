# shellcheck shell=sh disable=SC2154 # driver.sh sets the variables

# With -Og, a faulty program fails the way that its source suggests.
compile_with() {
    "$compiler" -Og -g -pipe -pthread -I "$start" -o "$program" "main.$suffix" "$@" -lm
}

compile() {
    compile_with "$here/unbuffer.c"
}

first_error() {
    grep -m 1 -e 'error: ' -e 'undefined ref'
}
