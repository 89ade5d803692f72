#!/usr/bin/env bash
# A clone, built with gcc, installed and deleted. It leaves its .deb in /srv.
set -euo pipefail
# shellcheck source=tests/env/install/lib.sh
source /checks/lib.sh

clone_as_user
build_as_user gcc
as_user 'cd sandpit; sudo meson install -C build --quiet; scripts/deb'
mv ~user/sandpit/build/sandpit_*.deb /srv/sandpit.deb
rm -r ~user/sandpit /srv/sandpit.git
check_installed /usr/local

add_packages lintian
as_user 'lintian --fail-on error,warning /srv/sandpit.deb'
