# shellcheck shell=bash disable=SC2154,SC2317 # driver.sh sets variables; functions are passed by name
# Merges another shell's changes into this one. driver.sh sources this when the busy shell that this
# one replaced has finished. The .merge file holds that shell's state before and after its last
# cell, each terminated by a NUL. A change is applied unless this shell has changed the same name.
#
# settings.sh passes a file of the same form, from before the sandbox stopped or from a snapshot.
# Its changes always win, as this shell has only read ~/.bashrc. A snapshot's values may refer to
# __sandpit_environment (exec/shell_changes.c). For a shell that has run cells, settings.sh also
# passes the file with its initial state, to go back to first.

# Unlike compgen, this includes those without a value, as after `declare -A table`.
__sandpit_variable_names() {
    local - __sandpit_line IFS=$'\n'
    builtin set -f
    for __sandpit_line in $(builtin declare -p); do
        [[ $__sandpit_line == 'declare -'* ]] || continue
        __sandpit_line=${__sandpit_line%%=*}
        [[ $__sandpit_line == *' __sandpit'* ]] || builtin echo "${__sandpit_line##* }"
    done
}

# Prints the name and declaration of each variable, function and alias, each terminated by a NUL.
__sandpit_list() {
    local __sandpit_name IFS=$'\n'
    for __sandpit_name in $(__sandpit_variable_names); do
        case $__sandpit_name in
        _ | BASH* | IFS | OLDPWD | SHLVL | EPOCH* | RANDOM | SRANDOM | SECONDS | LINENO | PIPESTATUS | FUNCNAME) continue ;;
        esac
        builtin printf -- '-v %s\0' "$__sandpit_name"
        builtin declare -p "$__sandpit_name"
        builtin printf '\0'
    done
    for __sandpit_name in $(builtin compgen -A function -X '__sandpit*'); do
        builtin printf -- '-f %s\0' "$__sandpit_name"
        builtin declare -pf "$__sandpit_name"
        builtin printf '\0'
    done
    for __sandpit_name in $(builtin compgen -a); do
        builtin printf -- '-a %s\0' "$__sandpit_name"
        builtin alias -- "$__sandpit_name"
        builtin printf '\0'
    done
}

# Prints commands for the rest of a state, in the same form.
__sandpit_list_options() {
    builtin printf 'shopt\0builtin shopt -s %s\0umask\0' "${BASHOPTS//:/ }"
    builtin umask -p
    builtin printf '\0last\0'
    [[ ! ${OLDPWD+set} ]] || builtin printf 'OLDPWD=%q\n' "$OLDPWD"
    [[ ! ${IFS+set} ]] || builtin printf 'IFS=%q\n' "$IFS"
    builtin printf '\0'
}

__sandpit_disable_options() {
    local IFS=:
    # shellcheck disable=SC2086
    [[ ! $BASHOPTS ]] || builtin shopt -u $BASHOPTS
}

# Like __sandpit_list, for a saved state. An empty state stands for a shell that has run nothing.
__sandpit_list_saved() (
    IFS=$'\n'
    # shellcheck disable=SC2046
    builtin unset -f $(builtin compgen -A function -X '__sandpit*')
    # shellcheck disable=SC2046
    builtin unset -v $(__sandpit_variable_names)
    builtin unalias -a
    __sandpit_disable_options
    builtin declare -A __sandpit_environment
    if [[ ! $1 || $1 == *__sandpit_environment* ]]; then
        while IFS='' builtin read -r -d '' __sandpit_entry; do
            # shellcheck disable=SC2034
            __sandpit_environment["${__sandpit_entry%%=*}"]=${__sandpit_entry#*=}
            [[ $1 ]] || builtin export "${__sandpit_entry?}"
        done <"/proc/$$/environ"
    fi
    builtin eval "$1"
    __sandpit_list
    [[ ! $__sandpit_record ]] || __sandpit_list_options
)

# __sandpit_load TABLE COMMAND...
__sandpit_load() {
    local -n __sandpit_table=$1
    local __sandpit_key __sandpit_value
    while IFS='' builtin read -r -d '' __sandpit_key && IFS='' builtin read -r -d '' __sandpit_value; do
        __sandpit_table["$__sandpit_key"]=$__sandpit_value
    done < <("${@:2}")
}

__sandpit_merge_one() {
    local -A __sandpit_was __sandpit_became __sandpit_is
    local __sandpit_key __sandpit_new __sandpit_directory=$PWD
    __sandpit_load __sandpit_was __sandpit_list_saved "$1"
    __sandpit_load __sandpit_became __sandpit_list_saved "$2"
    [[ $__sandpit_record ]] || __sandpit_load __sandpit_is __sandpit_list

    # The options come first, as a function may need extglob to be parsed.
    if [[ ${__sandpit_became[shopt]} != "${__sandpit_was[shopt]}" ]]; then
        __sandpit_disable_options
        builtin eval "${__sandpit_became[shopt]}"
    fi
    [[ ${__sandpit_became[umask]} == "${__sandpit_was[umask]}" ]] || builtin eval "${__sandpit_became[umask]}"

    # The aliases come last, as those in a function's body have been expanded already.
    local __sandpit_aliases=''
    for __sandpit_key in "${!__sandpit_was[@]}" "${!__sandpit_became[@]}"; do
        __sandpit_new=${__sandpit_became[$__sandpit_key]}
        if [[ $__sandpit_key != -* ]]; then
            continue
        elif [[ $__sandpit_key == '-v PWD' && $__sandpit_record ]]; then
            builtin eval "builtin cd -- ${__sandpit_new#*=}" ||
                __sandpit_refusal="the shell's directory ${__sandpit_new#*=} is gone. Pass cwd, or repeat the call without background to run it in $PWD."
        elif [[ $__sandpit_key == '-v PWD' ]]; then
            [[ $__sandpit_directory == "$__sandpit_initial_directory" ]] &&
                builtin eval "builtin cd -- ${__sandpit_new#*=}"
        elif [[ $__sandpit_new == "${__sandpit_was[$__sandpit_key]}" ||
            ! $__sandpit_record && ${__sandpit_is[$__sandpit_key]} != "${__sandpit_was[$__sandpit_key]}" ]]; then
            continue
        elif [[ $__sandpit_key == -a* ]]; then
            __sandpit_key=${__sandpit_key#* }
            __sandpit_aliases+="builtin ${__sandpit_new:-unalias -- ${__sandpit_key@Q}}"$'\n'
        else
            builtin unset "${__sandpit_key%% *}" "${__sandpit_key#* }"
            builtin eval "${__sandpit_new/#declare /declare -g }"
        fi
    done
    builtin eval "$__sandpit_aliases${__sandpit_became[last]}"
}

__sandpit_record=$1
[[ ! ${2-} ]] || __sandpit_merge_one "$(__sandpit_print_state)" "$(<"$2")"
while IFS='' builtin read -r -d '' __sandpit_before && IFS='' builtin read -r -d '' __sandpit_after; do
    __sandpit_merge_one "$__sandpit_before" "$__sandpit_after"
done <"${1:-$__sandpit_cells$__sandpit_next.merge}"

builtin unset __sandpit_record __sandpit_before __sandpit_after
builtin unset -f __sandpit_variable_names __sandpit_list __sandpit_list_options \
    __sandpit_disable_options __sandpit_list_saved __sandpit_load __sandpit_merge_one
