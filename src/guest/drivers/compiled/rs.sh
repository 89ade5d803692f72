# shellcheck shell=sh disable=SC2154 # driver.sh sets the variables

# Optimized a little, as C is, but with the overflow checks of a debug build.
compile() {
    "$compiler" --edition 2021 --color never -C opt-level=1 -C debug-assertions=on \
        -o "$program" main.rs
}

# rustc gives the location on the line after the message.
first_error() {
    sed -n '/^error/ { N; s/\(.*\)\n *--> \(.*\)/\2: \1/; P; q; }'
}
