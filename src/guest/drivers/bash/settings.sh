# shellcheck shell=bash disable=SC2154 # driver.sh sets variables
# Applies a cell's directory and variables, which docs/wire.md describes. It leaves the commands that
# take them back in __sandpit_undo.

builtin mapfile -d '' __sandpit_settings <"$__sandpit_cells$__sandpit_next.env"
for __sandpit_setting in "${__sandpit_settings[@]}"; do
    __sandpit_value=${__sandpit_setting#* }
    case $__sandpit_setting in
    resume\ *)
        # shellcheck source=/dev/null
        [[ $__sandpit_is_new ]] && builtin source "${__sandpit_cells%/*}/bash/merge.sh" "$__sandpit_value" 2>/dev/null
        ;;
    rewind\ *)
        # shellcheck source=/dev/null
        builtin source "${__sandpit_cells%/*}/bash/merge.sh" "$__sandpit_value" "${__sandpit_cells%/*}/bash.initial" 2>/dev/null
        ;;
    keep\ *) builtin export "${__sandpit_value?}" 2>/dev/null ;;
    set\ *)
        __sandpit_undo="builtin unset -v ${__sandpit_value%%=*}
            $(builtin declare -p "${__sandpit_value%%=*}" 2>/dev/null)
            $__sandpit_undo"
        builtin export "${__sandpit_value?}" 2>/dev/null ||
            __sandpit_refusal="${__sandpit_value%%=*} is read-only in bash. Leave it out of env."
        ;;
    cd\ *)
        __sandpit_undo="builtin cd -- ${PWD@Q}; OLDPWD=${OLDPWD@Q}; $__sandpit_undo"
        __sandpit_refusal=''
        builtin cd -- "$__sandpit_value" || __sandpit_refusal='cwd cannot be entered.'
        ;;
    esac
done
builtin unset __sandpit_settings __sandpit_setting __sandpit_value
if [[ $__sandpit_refusal ]]; then
    builtin echo "sandpit: nothing was run, as $__sandpit_refusal" >&2
    builtin unset __sandpit_refusal
    __sandpit_is_new=''
    builtin exit 1
fi
