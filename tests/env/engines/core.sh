#!/usr/bin/env bash
# Under scripts/with-engine: runs the core tests, and each backend's own, on these backends.
#
#   core.sh BUILD BACKEND...
set -euo pipefail

pytest=(/usr/bin/python3 -m pytest --quiet "--build=$1" --tools=build-tools)
for backend in "${@:2}"; do
    echo "On $backend:"
    chosen='(core or mocked) and not alone'
    case $backend in
    qemu) workers=2 chosen=brief ;; # it is emulated
    gvisor) workers=2 ;;            # it keeps a processor busy for each
    *-rough) workers=8 ;;           # they wait
    *) workers=4 ;;
    esac
    "${pytest[@]}" "--backend=$backend" --numprocesses "$workers" --dist loadgroup -m "$chosen"
    [[ $backend != docker ]] || "${pytest[@]}" "--backend=$backend" -m alone
done
