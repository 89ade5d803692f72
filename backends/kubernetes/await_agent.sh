# shellcheck shell=sh
# A pod's first process: becomes the agent once deliver.sh has brought it. With no server to do
# that, it gives up after about a minute, and so ends the pod.
folder=$1
shift
tries=0
until [ -x "$folder/agent" ]; do
    tries=$((tries + 1))
    [ "$tries" -lt 1200 ] && sleep 0.05 || exit 1
done
exec "$folder/agent" "--porter=$folder/socket" "$@"
