# shellcheck shell=bash
# Installs an engine's packages and builds the test images, before the engine starts.

declare tools
images=$tools/images
export TEST_IMAGE=localhost/sandpit-test:latest TEST_BARE_IMAGE=localhost/sandpit-bare:latest

image_packages=(
    base-files bash coreutils dash debianutils diffutils findutils grep gzip hostname libc-bin mawk
    ncurses-base netbase passwd perl-base procps sed tar util-linux
    apt ca-certificates curl dpkg git openssl wget
    nodejs python3 python3-pip python3-venv ruby sqlite3
    python3-matplotlib python3-pandas python3-pil python3-tqdm
    g++ gcc libc6-dev libjansson4 libzstd1
)
# Ubuntu's Chromium is a snap.
grep -q '^ID=ubuntu' /etc/os-release || image_packages+=(chromium fontconfig fonts-dejavu-core)

# Under a lock, as engines that start together share apt and the cache.
prepare() {
    # Without conda-meta, micromamba would later refuse to install the other tools here.
    mkdir -p "$images" "$tools/conda-meta"
    {
        flock 9
        install_without_starting catatonit iproute2 runc "${image_packages[@]}"
        install_engine
        /usr/bin/python3 tests/env/engines/image.py "$images" "${image_packages[@]}"
    } 9>"$images/lock" >&2 </dev/null
}

# image_archive test|bare|pause: writes it out as "docker save" would.
image_archive() {
    tar --create --blocking-factor=2048 --directory "$images/$1" manifest.json config.json layer.tar
}
