# shellcheck shell=sh
# Starts driver.R.
#
#   driver.sh serve|once RSCRIPT
#
# The only open descriptor that R can make a connection of is 0. So the socket goes there, and the
# real stdin waits on 4.
exec "$2" "${0%/*}/driver.R" "$1" 4<&0 0<&3 3<&-
