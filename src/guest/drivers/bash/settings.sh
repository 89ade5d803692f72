# shellcheck shell=bash disable=SC2154 # driver.sh sets variables
# Applies a cell's directory and variables, which docs/wire.md describes. It leaves the commands that
# take them back in __sandpit_undo.

# Prints the commands that repeat what an earlier shell did to its directory and exported variables.
# The file has that shell's `export -p` from its start and from its end, each terminated by a NUL.
__sandpit_print_changes() {
    local -A __sandpit_was=()
    local __sandpit_parts __sandpit_name IFS=$'\n'
    builtin mapfile -d '' __sandpit_parts <"$1"
    ((${#__sandpit_parts[@]} == 2)) || builtin return
    # shellcheck disable=SC2046
    builtin unset -v $(builtin compgen -e)
    builtin eval "${__sandpit_parts[0]}"
    for __sandpit_name in $(builtin compgen -e); do
        __sandpit_was[$__sandpit_name]=x${!__sandpit_name}
        builtin unset -v "$__sandpit_name"
    done

    builtin eval "${__sandpit_parts[1]}"
    for __sandpit_name in "${!__sandpit_was[@]}" $(builtin compgen -e); do
        if [[ $__sandpit_name =~ ^(_|SHLVL|OLDPWD)$ ||
            ${__sandpit_was[$__sandpit_name]} == "${!__sandpit_name+x}${!__sandpit_name}" ]]; then
            continue
        elif [[ $__sandpit_name == PWD ]]; then
            builtin printf 'builtin cd -- %q\n' "$PWD"
        elif [[ -v $__sandpit_name ]]; then
            builtin printf 'builtin export %q\n' "$__sandpit_name=${!__sandpit_name}"
        else
            builtin printf 'builtin unset -v %s\n' "$__sandpit_name"
        fi
    done
}

builtin mapfile -d '' __sandpit_settings <"$__sandpit_cells$__sandpit_next.env"
for __sandpit_setting in "${__sandpit_settings[@]}"; do
    __sandpit_value=${__sandpit_setting#* }
    case $__sandpit_setting in
    resume\ *)
        [[ $__sandpit_is_new ]] &&
            builtin eval "$(__sandpit_print_changes "$__sandpit_value" 2>/dev/null)"
        ;;
    keep\ *) builtin export "${__sandpit_value?}" 2>/dev/null ;;
    set\ *)
        __sandpit_undo="builtin unset -v ${__sandpit_value%%=*}
            $(builtin declare -p "${__sandpit_value%%=*}" 2>/dev/null)
            $__sandpit_undo"
        builtin export "${__sandpit_value?}"
        ;;
    cd\ *)
        __sandpit_undo="builtin cd -- ${PWD@Q}; OLDPWD=${OLDPWD@Q}; $__sandpit_undo"
        builtin cd -- "$__sandpit_value" || builtin exit 1
        ;;
    esac
done
builtin unset __sandpit_settings __sandpit_setting __sandpit_value
builtin unset -f __sandpit_print_changes
