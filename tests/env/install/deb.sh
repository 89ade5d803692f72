#!/usr/bin/env bash
# /srv/sandpit.deb, with nothing but what it depends on, and then with Python and AppArmor.
set -euo pipefail
# shellcheck source=tests/env/install/lib.sh
source /checks/lib.sh

profile=/etc/apparmor.d/sandpit

add_packages /srv/sandpit.deb
[[ $(as_user "sandpit run -l bash -c 'echo \$((6 * 7))'") == 42 ]]
for library in lib{archive,curl,git2,jpeg,microhttpd,png16}; do
    ldconfig -p | grep -F "$library.so"
done

add_packages python3
check_installed /usr
as_user 'sandpit doctor'

# The profile is installed once AppArmor can parse it, even if AppArmor arrives later.
[[ ! -e $profile ]]
add_packages apparmor
if [[ -e /etc/apparmor.d/abi/4.0 ]]; then
    [[ $(apparmor_parser --names "$profile") == sandpit ]]
    grep -F '"/usr/bin/sandpit"' "$profile"
    dpkg --remove sandpit
    [[ ! -e $profile ]]

    echo '# mine' >"$profile"
    dpkg --install /srv/sandpit.deb
    dpkg --purge sandpit
    [[ $(<"$profile") == '# mine' ]]
else
    dpkg --install /srv/sandpit.deb
    [[ ! -e $profile ]]
    dpkg --purge sandpit
fi
[[ ! -e /usr/bin/sandpit && ! -e /usr/share/sandpit ]]
