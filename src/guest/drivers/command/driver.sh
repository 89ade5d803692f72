# shellcheck shell=sh
# Runs a cell that execs one program, so that the job is that program, with its pid and its exit
# status. docs/wire.md describes the protocol on descriptor 3.
#
#   driver.sh once BASH

here=${0%/*}
read -r number _ <&3
echo started >&3
exec 3>&-

# Bash reads one of these after its profiles, depending on whether it is interactive.
export SANDPIT_PATH="$PATH" SANDPIT_BASH_ENV="${BASH_ENV-}" BASH_ENV="$here/restore_path.sh"
[ ! -t 0 ] || export PROMPT_COMMAND=". $BASH_ENV"
# shellcheck source=/dev/null
. "${here%/*}/cell-$number.sh"
