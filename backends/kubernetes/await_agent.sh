# shellcheck shell=sh
# A pod's first process. Waits for upload_agent.sh to write the guest agent, then executes it. If no
# server uploads one within about a minute, this exits and so ends the pod.
directory=$1
shift
tries=0
until [ -x "$directory/agent" ]; do
    tries=$((tries + 1))
    [ "$tries" -lt 1200 ] && sleep 0.05 || exit 1
done
exec "$directory/agent" "--handoff=$directory/socket" "$@"
