# shellcheck shell=bash
# An image's /etc/profile sets PATH anew, which loses sudo's wrapper and the image's own programs.

if [ -n "${SANDPIT_PATH-}" ]; then
    [[ :$PATH: == *:/run/sandpit/sbin:* ]] || PATH=$SANDPIT_PATH:$PATH
    BASH_ENV=$SANDPIT_BASH_ENV
    unset SANDPIT_PATH SANDPIT_BASH_ENV
    # shellcheck source=/dev/null
    if [ -z "$BASH_ENV" ]; then unset BASH_ENV; else . "$BASH_ENV"; fi
fi
