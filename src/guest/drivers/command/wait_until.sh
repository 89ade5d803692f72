# shellcheck shell=bash
# Repeats a template's ready command until it succeeds.
#
#   wait_until.sh COMMAND

until bash -c "$1" >/dev/null 2>&1; do sleep 0.05; done
