# shellcheck shell=bash
# Podman's service, on runc.

declare work images

install_engine() {
    install_without_starting podman
}

configure_podman() {
    # File locks, because the default ones are in /dev/shm, which every Podman here would share.
    cat >"$work/containers.conf" <<END
[containers]
netns = "none"

[network]
network_config_dir = "$work/state/networks"

[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
runtime = "runc"
END
    # A prefix matches whatever port follows it.
    printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' 127.0.0.1 localhost \
        >"$work/registries.conf"
}

# blob FILE DIGEST FOLDER TYPE: links the file into an OCI layout, and prints its descriptor.
blob() {
    ln -s "$1" "$3/blobs/sha256/${2#sha256:}"
    printf '{"mediaType": "application/vnd.oci.image.%s", "digest": "%s", "size": %d}' \
        "$4" "$2" "$(stat --format=%s "$1")"
}

small_blob() {
    blob "$1" "sha256:$(sha256sum "$1" | head -c 64)" "${@:2}"
}

# oci_layout IMAGE FOLDER
oci_layout() {
    local config layer
    mkdir -p "$2/blobs/sha256"
    config=$(small_blob "$1/config.json" "$2" config.v1+json)
    layer=$(blob "$1/layer.tar" "$(grep -oP 'sha256:\w+' "$1/config.json")" "$2" layer.v1.tar)
    echo "{\"schemaVersion\": 2, \"config\": $config, \"layers\": [$layer]}" >"$2/manifest"
    echo "{\"manifests\": [$(small_blob "$2/manifest" "$2" manifest.v1+json)]}" >"$2/index.json"
}

# load_image NAME PODMAN...: from a layout of links, as "podman load" makes copies first.
# Podman names the image after the layout's path.
load_image() {
    oci_layout "$images/$1" "$work/sandpit-$1"
    in_box env --chdir="$work" "${@:2}" pull --quiet "oci:sandpit-$1" >/dev/null
}

start_engine() {
    export CONTAINER_HOST=unix://$work/podman.sock
    local podman=(
        env CONTAINERS_CONF="$work/containers.conf"
        CONTAINERS_REGISTRIES_CONF="$work/registries.conf" TMPDIR="$work/state"
        podman --storage-driver=overlay
    )
    configure_podman
    load_image bare "${podman[@]}"
    load_image test "${podman[@]}"
    daemon podman "${podman[@]}" system service --time=0 "$CONTAINER_HOST"
    retry 30 podman --url "$CONTAINER_HOST" version
    chmod 666 "$work/podman.sock"
    daemon_pid podman >"$TEST_ENGINE_PIDS"
}
