#!/usr/bin/env bash
# The tarball of `meson dist`, built with clang, installed and deleted.
set -euo pipefail
# shellcheck source=tests/env/install/lib.sh
source /checks/lib.sh

clone_as_user
add_build_packages xz-utils libclang-rt-dev # for a header of the fuzz targets
as_user 'cd sandpit; meson setup build >/dev/null; meson dist -C build --no-tests; cd
    tar -xf sandpit/build/meson-dist/sandpit-*.tar.xz
    rm -rf sandpit /srv/sandpit.git/*; mv sandpit-* sandpit'
build_as_user clang
as_user 'cd sandpit; meson test -C build --timeout-multiplier 5; sudo meson install -C build --quiet'
rm -r ~user/sandpit
check_installed /usr/local
