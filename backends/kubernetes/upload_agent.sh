# shellcheck shell=sh
# Runs under `kubectl exec`. Reads the guest agent, $2 bytes, from stdin into the directory $1, then
# runs it to hand the rest of the stream to the pod's first process.
set -e
head -c "$2" >"$1/arriving"
chmod 755 "$1/arriving"
mv "$1/arriving" "$1/agent"
exec "$1/agent" handoff "$1/socket"
