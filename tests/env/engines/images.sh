# shellcheck shell=bash
# Starts no engine. Provides an image store with the test image, and a kernel, for the other
# backends.

declare work images tools
# Firecracker's own description of its API. The fake checks each request against it, if it is there.
firecracker_spec=${TEST_FIRECRACKER_SPEC:-../shared/specs/firecracker/firecracker.yaml}

install_engine() {
    install_without_starting e2fsprogs python3-jsonschema python3-yaml qemu-system-x86
    [[ -s $tools/kernel/flags && $(ls "$tools/kernel/modules") == *overlay.ko* ]] ||
        scripts/vm-kernel "$tools/kernel" >"$work/flags"
    [[ ! -e $work/flags ]] || mv "$work/flags" "$tools/kernel"
}

# Makes copies, because the tests' ordinary user may be unable to read the checkout.
start_engine() {
    export TEST_IMAGE_DIR=$work/images TEST_FAKE_DIR=$work/firecracker TEST_VM_FLAGS
    "${TEST_BUILD:-build}/sandpit" image --state-dir="$work/state" --image-dir="$TEST_IMAGE_DIR" \
        import --disk "$images/test" >"$work/log/import"

    cp -r "$tools/kernel" tests/mocks/firecracker "$work"
    TEST_VM_FLAGS=$(<"$tools/kernel/flags")
    TEST_VM_FLAGS=${TEST_VM_FLAGS//"$tools"/$work}
    if [[ ! -e $firecracker_spec ]]; then
        echo "The fake Firecracker's requests are not checked against its API's description, as" \
            "TEST_FIRECRACKER_SPEC names no file." >&2
        return
    fi
    /usr/bin/python3 tests/mocks/firecracker/yaml_to_json.py <"$firecracker_spec" >"$TEST_FAKE_DIR/spec.json"
}
