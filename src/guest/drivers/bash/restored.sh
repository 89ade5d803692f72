# shellcheck shell=bash
# After a restore, reopens or closes each of the shell's descriptors whose file was replaced.
# docs/wire.md has the format of the list.

# shellcheck disable=SC2154 # driver.sh sets it
builtin mapfile -d '' __sandpit_handles <"${__sandpit_cells%/*}/restored.bash"
for __sandpit_handle in "${__sandpit_handles[@]}"; do
    __sandpit_fd=${__sandpit_handle#* }
    __sandpit_fd=${__sandpit_fd%% *}
    case $__sandpit_handle in
    append\ * | end\ *) builtin eval "exec $__sandpit_fd>&-; command exec $__sandpit_fd>>\"\${__sandpit_handle#* * }\"" ;;
    close\ *) builtin eval "exec $__sandpit_fd>&-" ;;
    esac
done
builtin unset __sandpit_handles __sandpit_handle __sandpit_fd
: >|"${__sandpit_cells%/*}/restored.bash"
