# shellcheck shell=bash
# Runs bash cells for the agent; docs/wire.md gives the exchange on descriptor 3.
#
#   driver.sh serve|once [here]
#
# After each cell the shell saves its state as a script. Given one on descriptor 4, a new shell
# goes on from there: after `exit`, beside a shell that is busy, or in the background. With
# `here` it stays in the folder where it was started.
#
# Cells share this shell, so its names have a prefix and it asks for builtins by `builtin`.

readonly __sandpit_mode=$1 __sandpit_place=$2 __sandpit_cells=${0%/*}/cell-
set --
BASH_ARGV0=bash
exec 60<&3 61>&1 62>&2 3<&- >/dev/null 2>&1

__sandpit_save() {
    {
        builtin echo "shopt -s ${BASHOPTS//:/ }"
        builtin umask -p
        builtin declare -p
        builtin declare -f
        builtin alias -p
        builtin echo '#saved'
    } >|"$__sandpit_cells$__sandpit_cell.state"
}

# What a cell could have changed, without what changes by itself.
__sandpit_fingerprint() {
    for __sandpit_name in $(builtin compgen -v); do
        [[ $__sandpit_name =~ ^(_|__sandpit.*|BASH.*|EPOCH.*|S?RANDOM|SECONDS|LINENO|PIPESTATUS)$ ]] ||
            builtin declare -p "$__sandpit_name"
    done
    builtin declare -f
}

# shellcheck disable=SC2016 # these expand when the trap fires
{
    # `return` leaves one function, so the DEBUG trap repeats it until the cell itself is left.
    readonly __sandpit_on_interrupt='builtin set +e; [[ $__sandpit_cell ]] && builtin trap "builtin return 130 2>&-" DEBUG'
    readonly __sandpit_on_exit='{ builtin set +eux; builtin trap - DEBUG; } 2>&-; [[ $__sandpit_cell ]] && __sandpit_save'
}

shopt -s expand_aliases
if [[ -e /dev/fd/4 ]]; then
    # At the top level, so that the declarations are global. Those of bash's own variables fail.
    # shellcheck disable=SC2046
    unset $(compgen -e)
    # shellcheck source=/dev/null
    source /dev/fd/4
    exec 4<&-
    [[ $PWD -ef . ]] || { [[ ! $__sandpit_place ]] && builtin cd -- "$PWD"; } || builtin cd -P . || :
fi
__sandpit_cell='' __sandpit_before=''

if [[ $__sandpit_mode == once ]]; then
    IFS=' ' builtin read -r -u 60 __sandpit_cell _
    builtin echo started >&60
    exec >&61 2>&62 60>&- 61>&- 62>&-
    # shellcheck source=/dev/null
    builtin source "$__sandpit_cells$__sandpit_cell.sh"
    builtin exit
fi

[[ $__sandpit_place ]] && __sandpit_before=$(IFS=$'\n' __sandpit_fingerprint)
# shellcheck disable=SC2064
builtin trap "$__sandpit_on_exit" EXIT

while IFS=' ' TMOUT='' builtin read -r -u 60 __sandpit_next __sandpit_input; do
    if [[ $__sandpit_next == tidy ]]; then
        builtin jobs # else the next cell's output would announce the jobs that were killed
        continue
    fi
    # shellcheck disable=SC2064
    builtin trap "$__sandpit_on_interrupt" INT
    __sandpit_stdin=/dev/null __sandpit_status=''
    [[ $__sandpit_input == file ]] && __sandpit_stdin=$__sandpit_cells$__sandpit_next.in

    # The loop catches a stray `break` or `continue`.
    # shellcheck disable=SC2066
    for __sandpit_cell in "$__sandpit_next"; do
        builtin echo started >&60
        # shellcheck source=/dev/null
        builtin source "$__sandpit_cells$__sandpit_cell.sh" <"$__sandpit_stdin" >&61 2>&62 60>&- 61>&- 62>&-
        __sandpit_status=$?
    done

    # Options and traps that scripts set at their top last for one call.
    builtin set +euxv +o pipefail
    builtin trap '' INT
    builtin trap - DEBUG ERR RETURN
    __sandpit_save
    __sandpit_cell=''
    if [[ $__sandpit_before && $__sandpit_before != "$(IFS=$'\n' __sandpit_fingerprint)" ]]; then
        __sandpit_before=''
        builtin echo changed >&60
    fi
    builtin echo "done ${__sandpit_status:-0}" >&60
done
