# shellcheck shell=bash
# Runs bash cells for the guest agent. docs/wire.md describes the protocol on descriptor 3.
#
#   driver.sh serve|once [here]
#
# After each cell the shell saves its state as a script. A new shell that gets such a script on
# descriptor 4 continues from it: after `exit`, beside a busy shell, or in the background. With
# `here`, it stays in its initial directory instead of changing to the saved one.
#
# Cells share this shell, so the driver prefixes its names and calls builtins through `builtin`.

readonly __sandpit_mode=$1 __sandpit_stay=$2 __sandpit_cells=${0%/*/*}/cell-
set --
BASH_ARGV0=bash
exec 27<&3 28>&1 29>&2 3<&- >/dev/null 2>&1

# exec/shell_changes.c parses this.
__sandpit_print_state() {
    builtin echo "shopt -s ${BASHOPTS//:/ }"
    builtin umask -p
    builtin declare -p
    builtin declare -f
    builtin echo '#aliases'
    builtin alias -p
    builtin echo '#saved'
}

__sandpit_save() {
    __sandpit_print_state >|"$__sandpit_cells$__sandpit_cell.state"
}

# A cell is like a script: an EXIT trap that it sets runs when it ends.
# shellcheck disable=SC2120
__sandpit_run_exit_trap() {
    builtin trap -p EXIT >|"$__sandpit_cells$__sandpit_cell.state"
    IFS='' builtin read -r -d '' __sandpit_trap <"$__sandpit_cells$__sandpit_cell.state"
    [[ $__sandpit_trap == *__sandpit_save* ]] && builtin return
    # shellcheck disable=SC2064
    builtin trap "$__sandpit_on_exit" EXIT
    builtin eval "builtin set -- $__sandpit_trap"
    (builtin exit "$__sandpit_status")
    builtin eval "$3" </dev/null >&28 2>&29 27>&- 28>&- 29>&-
}

# shellcheck disable=SC2016 # these expand when they run
{
    # `return` leaves only one function, so a DEBUG trap repeats it until the cell has returned.
    # `source` suspends that trap, so a cell that has not been read yet is replaced by an empty one.
    readonly __sandpit_on_interrupt='{ builtin set +ex; } 2>&-; __sandpit_script=/dev/null; [[ $__sandpit_cell ]] && builtin trap "builtin return 130 2>&-" DEBUG'
    readonly __sandpit_on_exit='{ builtin set +eux; builtin trap - DEBUG; } 2>&-; builtin eval "$__sandpit_undo" 2>&-; __sandpit_undo=; [[ $__sandpit_cell ]] && __sandpit_save'
    readonly __sandpit_merge='[[ -e $__sandpit_cells$__sandpit_next.merge ]] && builtin source "${__sandpit_cells%/*}/bash/merge.sh" ""'
    # The state of a new shell is the base of the record in exec/shell_record.h.
    readonly __sandpit_prepare='{
        if [[ $__sandpit_is_new ]]; then
            [[ -f ~/.bashrc ]] && builtin source "${__sandpit_cells%/*}/bash/bashrc.sh"
            [[ $__sandpit_mode == serve ]] && __sandpit_print_state >|"${__sandpit_cells%/*}/bash.initial"
        fi
        [[ $__sandpit_has_settings ]] && builtin source "${__sandpit_cells%/*}/bash/settings.sh"
        __sandpit_is_new=
    } 27>&- 28>&- 29>&-'
}

shopt -s expand_aliases
set +h # no command hashing: a new .venv or an install can change what a name runs
# Without hashing the builtin always fails, and a venv's activate script ends with it.
hash() {
    local -
    builtin set -h
    builtin hash "$@"
}
__sandpit_is_new=1 __sandpit_undo=''
if [[ -e /dev/fd/4 ]]; then
    # This runs at the top level, so the declarations are global. Those of bash's own variables fail
    # harmlessly.
    # shellcheck disable=SC2046
    unset $(compgen -e)
    # shellcheck source=/dev/null
    source /dev/fd/4
    exec 4<&-
    [[ $PWD -ef . ]] || { [[ ! $__sandpit_stay ]] && builtin cd -- "$PWD"; } || builtin cd -P . || :
fi
# shellcheck disable=SC2034 # merge.sh reads it
__sandpit_cell='' __sandpit_initial_directory=$PWD

if [[ $__sandpit_mode == once ]]; then
    IFS=' ' builtin read -r -u 27 __sandpit_next _ __sandpit_has_settings
    builtin eval "$__sandpit_merge"
    builtin echo started >&27
    exec >&28 2>&29 27>&- 28>&- 29>&-
    builtin eval "$__sandpit_prepare"
    # shellcheck source=/dev/null
    builtin source "$__sandpit_cells$__sandpit_next.sh"
    builtin exit
fi

# shellcheck disable=SC2064
builtin trap "$__sandpit_on_exit" EXIT

while IFS=' ' TMOUT='' builtin read -r -u 27 __sandpit_next __sandpit_input __sandpit_has_settings; do
    if [[ $__sandpit_next == reap ]]; then
        builtin jobs # otherwise the next cell's output would report the killed jobs
        continue
    elif [[ $__sandpit_next == chdir ]]; then
        [[ $PWD -ef . ]] || OLDPWD='' builtin cd -- "$PWD" || :
        continue
    elif [[ $__sandpit_next == restored ]]; then
        # shellcheck source=/dev/null
        builtin source "${__sandpit_cells%/*}/bash/restored.sh"
        continue
    fi
    builtin eval "$__sandpit_merge"
    __sandpit_script=$__sandpit_cells$__sandpit_next.sh
    # shellcheck disable=SC2064
    builtin trap "$__sandpit_on_interrupt" INT
    __sandpit_stdin=/dev/null __sandpit_status=0
    [[ $__sandpit_input == file ]] && __sandpit_stdin=$__sandpit_cells$__sandpit_next.in

    # Redirect with exec, because `set -e` undoes a command's own redirections before it runs an
    # EXIT trap. The loop catches a top-level `break` or `continue`.
    exec >&28 2>&29
    # shellcheck disable=SC2066
    for __sandpit_cell in "$__sandpit_next"; do
        builtin echo started >&27
        [[ ! $__sandpit_is_new$__sandpit_has_settings ]] || builtin eval "$__sandpit_prepare"
        # shellcheck source=/dev/null
        builtin source "$__sandpit_script" <"$__sandpit_stdin" 27>&- 28>&- 29>&-
        { __sandpit_status=$?; } 2>/dev/null
    done

    # Options and traps that scripts set at their top last for one call.
    { builtin set +euxv +o pipefail && builtin trap - DEBUG ERR RETURN; } 2>/dev/null
    exec >/dev/null 2>&1
    __sandpit_run_exit_trap
    builtin trap '' INT
    builtin trap - DEBUG
    builtin eval "$__sandpit_undo"
    __sandpit_undo='' __sandpit_is_new=''
    builtin echo "done $__sandpit_status" >&27
    __sandpit_save
    __sandpit_cell=''
    builtin echo saved >&27
done
