#!/usr/bin/env bash
# Runs the command of scripts/in-vm in the guest, and leaves the results in the shared directory.
set -euo pipefail

job=/run/in-vm
systemctl is-active --quiet user@54321.service
mapfile -d '' command <"$job/command"
cd "$(<"$job/checkout")"

# Through pipes, because a command that opens /dev/stdout would truncate a file.
exec 3> >(exec cat >>"$job/stdout")
copiers=($!)
exec 4> >(exec cat >>"$job/stderr" 3>&-)
copiers+=($!)

status=0
(exec -- "${command[@]}") >&3 2>&4 3>&- 4>&- || status=$?
exec 3>&- 4>&-

# A process that was left behind can hold the pipes open for ever.
(sleep 5 && kill "${copiers[@]}") &
wait "${copiers[@]}" || true
echo "$status" >"$job/status"
