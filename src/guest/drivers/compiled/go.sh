# shellcheck shell=sh disable=SC2154 # driver.sh sets the variables

# Builds from the starting directory, so that the cell can import what a go.mod there provides.
compile() {
    cd "$start" || return
    GOCACHE=${GOCACHE:-$cache} GOTMPDIR=$build "$compiler" build -gcflags="-trimpath=$build" \
        -o "$program" "$build/main.go" >"$build/log" 2>&1
    built=$?
    sed -e '/^# command-line-arguments$/d' -e "s|[^[:space:]]*/${build##*/}/||" "$build/log"
    [ "$built" = 0 ] || return
    # For any other package, go build succeeds and writes an archive.
    [ -x "$program" ] || ! echo 'main.go: a cell is a whole program, so it needs "package main"'
}

first_error() {
    grep -m 1 -e '\.go:' -e 'main is undeclared'
}
