#!/usr/bin/env bash
# Lets containerd's shim for runc drive runsc, whose own shim Debian does not package.
set -euo pipefail

runsc=(/usr/bin/runsc --platform=ptrace --network=none "$@")

# The shim expects a process for each container. Without the annotations that name its pod, a
# container gets a sandbox, and so a process, of its own.
leave_pod() {
    local config
    config=$(jq 'del(.annotations)' "$1/config.json")
    printf '%s\n' "$config" >"$1/config.json"
}

# The shim must see runc's error text for an exited container, or the pod stays Running.
kill_like_runc() {
    "${runsc[@]}" 2>&1 | sed 's/sandbox is not running/container not running/' >&2
}

while (($#)); do
    case $1 in
    --bundle) leave_pod "$2" ;;
    kill)
        kill_like_runc
        exit
        ;;
    esac
    shift
done
exec "${runsc[@]}"
