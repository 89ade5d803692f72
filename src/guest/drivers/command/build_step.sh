# shellcheck shell=bash
# A step of a template's build that needs root, with the rules of a Dockerfile's.
#
#   build_step.sh copy PATTERN DESTINATION OWNER MODE    stdin is a tar of the matching files
#   build_step.sh workdir DIRECTORY OWNER
#   build_step.sh user NAME
set -e
shopt -s dotglob globstar nullglob

# Where /etc is read-only, the sandbox's user has no such name.
set_owner() {
    owner=$1
    [ "$owner" != user ] || id user >/dev/null 2>&1 || owner=${SUDO_UID:-0}
    [[ $owner == *:* ]] || owner=$owner:$(id -g "$owner")
}

make_directory() {
    [ ! -d "$1" ] || return 0
    make_directory "$(dirname "$1")"
    mkdir "$1" && chown "$owner" "$1"
}

# unpack PATTERN MODE: sets `sources`.
unpack() {
    local IFS=
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    mkdir "$work/files"
    cat >"$work/archive"
    tar -xf "$work/archive" --no-same-owner -C "$work/files"
    chown -hR "$owner" "$work/files"
    [ -z "$2" ] || chmod -R "$2" "$work/files"
    sources=("$work/files/$1")
    # shellcheck disable=SC2206 # the pattern is to be expanded
    [ -e "${sources[0]}" ] || [ -L "${sources[0]}" ] || sources=("$work/files/"$1)
    ((${#sources[@]})) || { echo "Nothing matches $1." >&2 && exit 1; }
}

# Of a directory, only the contents are copied.
copy_sources() {
    local source items destination=$1
    for source in "${sources[@]}"; do
        items=("$source")
        [ ! -d "$source" ] || [ -L "$source" ] || items=("$source"/*)
        if [[ ${items[0]-} != "$source" || $destination == */ || ${#sources[@]} -gt 1 ]]; then
            make_directory "$destination"
        else
            make_directory "$(dirname "$destination")"
        fi
        ((${#items[@]} == 0)) || cp -a -- "${items[@]}" "$destination"
    done
}

case $1 in
copy)
    set_owner "$4"
    unpack "$2" "$5"
    copy_sources "$3"
    ;;
workdir)
    set_owner "$3"
    make_directory "$2"
    ;;
user)
    [ "$2" = user ] || id "$2" >/dev/null 2>&1 || useradd --create-home "$2"
    ;;
esac
