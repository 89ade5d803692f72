# shellcheck shell=bash
# Docker, with gVisor.

declare work box images

install_engine() {
    install_without_starting docker.io runsc
}

# With Docker's --network=none, runsc must be given --network=none too.
configure_docker() {
    cat >"$work/daemon.json" <<END
{
    "hosts": ["unix://$work/docker.sock"],
    "deprecated-key-path": "$work/state/key.json",
    "bridge": "none",
    "iptables": false,
    "oom-score-adjust": 0,
    "runtimes": {
        "runsc": {"path": "/usr/bin/runsc", "runtimeArgs": ["--platform=ptrace", "--network=none"]},
        "kata": {"path": "$(command -v runc)"}
    }
}
END
}

start_dockerd() {
    daemon dockerd dockerd --config-file "$work/daemon.json"
    retry 30 docker --host "unix://$work/docker.sock" version
    chmod 666 "$work/docker.sock"
    daemon_pid dockerd >"$work/engine.pid"
}

restart_dockerd() {
    local pid
    if pid=$(daemon_pid dockerd); then
        kill -TERM "$pid"
        kill -CONT "$pid" || true # a test may have stopped it
        retry 60 test ! -e "/proc/$pid"
    fi
    start_dockerd
}

# Unlike "docker load", this unpacks the layer without first making a copy.
import_image() {
    docker import --change "ENV $(<"$images/environment")" - "$2" <"$images/$1/layer.tar" >/dev/null
}

start_engine() {
    export DOCKER_HOST=unix://$work/docker.sock TEST_ENGINE_RESTART=$work/bin/restart
    write_program "$TEST_ENGINE_RESTART" env --chdir="$PWD/tests/env/engines" work="$work" box="$box" \
        bash -euc 'source ./box.sh; source ./docker.sh; restart_dockerd'
    configure_docker
    start_dockerd
    import_image test "$TEST_IMAGE"
    import_image bare "$TEST_BARE_IMAGE"
}
