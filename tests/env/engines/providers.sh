# shellcheck shell=bash
# Mocks of E2B, Modal and Vercel. They listen on this machine's loopback, and their machines have
# no network.

declare work images tools

install_engine() {
    install_packages socat
    install_tools
}

# Makes a copy, because the tests' ordinary user may be unable to read the checkout.
copy_modals_sdk() {
    PATH=$tools/bin:$PATH npm query '#modal, #modal *' |
        sed -n 's/^    "location": "\(.*\)",$/\1/p' | xargs cp -r --parents -t "$work"
    export NODE_PATH=$work/node_modules
}

start_engine() {
    copy_modals_sdk
    daemon mocks nsenter --net=/proc/self/fd/8 "$tools/bin/node" "$PWD/tests/mocks/providers/mocks.mjs" \
        "$images/test/root" "$work/state" 8</proc/self/ns/net
    retry 30 grep -q ^TEST_PROVIDERS= "$work/log/mocks"
    local variables
    mapfile -t variables < <(grep '^[A-Z2_]*=' "$work/log/mocks")
    export "${variables[@]?}"
    daemon_pid node >"$work/engine.pid"
}
