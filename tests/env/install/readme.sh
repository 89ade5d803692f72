#!/usr/bin/env bash
# The README's two commands, as a user with sudo types them.
set -euo pipefail
# shellcheck source=tests/env/install/lib.sh
source /checks/lib.sh

clone_as_user
as_user 'cd sandpit; scripts/quickstart; scripts/test'
