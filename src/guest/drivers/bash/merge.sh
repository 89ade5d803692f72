# shellcheck shell=bash disable=SC2154,SC2317 # driver.sh sets variables; functions are passed by name
# Sourced by driver.sh when a shell that this one had stood in for has finished. The .merge file
# holds that shell's saved state from before and after its last cell, each ended by a NUL.
# What the cell changed is changed here too, unless this shell has changed it meanwhile.

# Prints a name and a declaration, each ended by a NUL, for all that a cell could have changed.
__sandpit_list() {
    local __sandpit_name IFS=$'\n'
    for __sandpit_name in $(builtin compgen -v); do
        [[ $__sandpit_name =~ ^(_|__sandpit.*|BASH.*|IFS|OLDPWD|SHLVL|EPOCH.*|S?RANDOM|SECONDS|LINENO|PIPESTATUS|FUNCNAME)$ ]] && continue
        builtin printf -- '-v %s\0' "$__sandpit_name"
        builtin declare -p "$__sandpit_name"
        builtin printf '\0'
    done
    for __sandpit_name in $(builtin compgen -A function -X '__sandpit*'); do
        builtin printf -- '-f %s\0' "$__sandpit_name"
        builtin declare -f "$__sandpit_name"
        builtin printf '\0'
    done
}

# The same for a saved state. An empty one is a shell that has run nothing.
__sandpit_list_saved() (
    IFS=$'\n'
    # shellcheck disable=SC2046
    builtin unset -f $(builtin compgen -A function -X '__sandpit*')
    # shellcheck disable=SC2046
    builtin unset -v $(builtin compgen -v -X '__sandpit*')
    if [[ ! $1 ]]; then
        while IFS='' builtin read -r -d '' __sandpit_entry; do
            builtin export "${__sandpit_entry?}"
        done <"/proc/$$/environ"
    fi
    builtin eval "$1"
    __sandpit_list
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
    local __sandpit_key __sandpit_new __sandpit_folder=$PWD
    __sandpit_load __sandpit_was __sandpit_list_saved "$1"
    __sandpit_load __sandpit_became __sandpit_list_saved "$2"
    __sandpit_load __sandpit_is __sandpit_list

    for __sandpit_key in "${!__sandpit_was[@]}" "${!__sandpit_became[@]}"; do
        __sandpit_new=${__sandpit_became[$__sandpit_key]}
        if [[ $__sandpit_key == '-v PWD' ]]; then
            [[ $__sandpit_folder == "$__sandpit_first_folder" ]] &&
                builtin eval "builtin cd -- ${__sandpit_new#*=}"
        elif [[ ${__sandpit_is[$__sandpit_key]} != "${__sandpit_was[$__sandpit_key]}" ||
            ${__sandpit_is[$__sandpit_key]} == "$__sandpit_new" ]]; then
            continue
        else
            builtin unset "${__sandpit_key%% *}" "${__sandpit_key#* }"
            builtin eval "${__sandpit_new/#declare /declare -g }"
        fi
    done
}

while IFS='' builtin read -r -d '' __sandpit_before && IFS='' builtin read -r -d '' __sandpit_after; do
    __sandpit_merge_one "$__sandpit_before" "$__sandpit_after"
done <"$__sandpit_cells$__sandpit_next.merge"

builtin unset __sandpit_before __sandpit_after
builtin unset -f __sandpit_list __sandpit_list_saved __sandpit_load __sandpit_merge_one
