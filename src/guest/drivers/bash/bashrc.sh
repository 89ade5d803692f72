# shellcheck shell=bash disable=SC2154 # driver.sh sets variables
# Reads ~/.bashrc, before a new shell's first cell. It runs in a subshell whose state is then copied,
# so that `exit`, `exec` or `set -e` there cannot take the shell away.

__sandpit_state=$(
    # shellcheck source=/dev/null
    builtin source ~/.bashrc </dev/null >&2
    { builtin set +eux; } 2>/dev/null
    __sandpit_print_state
)
if [[ $__sandpit_state == *'#saved' ]]; then
    # shellcheck disable=SC2046
    builtin unset $(builtin compgen -e)
    builtin eval "$__sandpit_state" 2>/dev/null
    [[ $PWD -ef . ]] || builtin cd -- "$PWD" || builtin cd -P . || :
else
    builtin echo 'sandpit: ~/.bashrc was skipped, as it ends the shell with exit, exec or set -e.' >&2
fi
builtin unset __sandpit_state
