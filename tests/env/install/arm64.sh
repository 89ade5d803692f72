#!/usr/bin/env bash
# A cross build. QEMU runs its programs, but emulates no seccomp, so the filters are interpreted.
set -euo pipefail
# shellcheck source=tests/env/install/lib.sh
source /checks/lib.sh

dpkg --add-architecture arm64
clone_as_user
# shellcheck source=scripts/lib.sh
source ~user/sandpit/scripts/lib.sh
add_packages gcc gcc-aarch64-linux-gnu libc6-dev libseccomp-dev meson pkgconf qemu-user \
    {libcmocka-dev,pkgconf}:arm64 "${build_libraries[@]/%/:arm64}"

printf "[binaries]\nexe_wrapper = 'qemu-aarch64'\n" >/srv/qemu.ini
as_user 'cd sandpit
    meson setup build --cross-file packaging/arm64.ini --cross-file /srv/qemu.ini -Dtests=true
    ninja -C build -k 0
    python3 tests/env/install/filters.py aarch64 aarch64-linux-gnu-gcc build/backends/native
    qemu-aarch64 build/sandpit --version
    meson test -C build --timeout-multiplier 10 --print-errorlogs'
