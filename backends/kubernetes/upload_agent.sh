# shellcheck shell=sh
# Under `kubectl exec`: takes an agent of $2 bytes from stdin, and hands it the rest of the stream.
set -e
head -c "$2" >"$1/arriving"
chmod 755 "$1/arriving"
mv "$1/arriving" "$1/agent"
exec "$1/agent" porter "$1/socket"
