"""Behaviour on every container engine, and on Docker's API in particular. The engines are real."""

import base64
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from engines import Cluster, Engine
from harness import eventually

pytestmark = [pytest.mark.core, pytest.mark.on("docker", "podman", "gvisor", "kubernetes")]
on_docker_api = pytest.mark.on("docker", "podman", "gvisor")


@pytest.fixture
def engine(backend):
    return Cluster() if backend.name == "kubernetes" else Engine(backend.name)


@pytest.mark.users("both")
def test_container_exposes_no_secrets_and_grants_no_privileges(serve, backend):
    server = serve(env={"SERVERS_SECRET": "hunter2"})
    made = server.call("create_sandbox")
    assert (made["backend"], made["isolation"]) == (backend.name, backend.isolation)
    assert (made["image"], made["network_enforced_by"]) == (os.environ["TEST_IMAGE"], "namespace")
    status = dict(
        line.split(":", 1) for line in server.output("cat /proc/self/status").splitlines()
    )
    assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapBnd")} == {0}
    assert server.value("import os; os.getuid() > 0") == "True"
    assert server.value("import ctypes; ctypes.CDLL(None).prctl(39, 0, 0, 0, 0)") == "1"
    assert server.value("import socket; [n for _, n in socket.if_nameindex()]") == "['lo']"
    assert "hunter2" not in server.output("env")
    assert (server.output("uname -r").strip() == os.uname().release) == ("linux" in backend.traits)
    for attempt in (
        "touch /usr/x",
        "echo >> /etc/passwd",
        "cd /.sandpit-*",
        "echo x > /proc/1/mem",
        "unshare -U true",
        "cd /run/secrets/kubernetes.io",
    ):
        assert server.bash(attempt)["status"] == "error", attempt
    server.output("touch /workspace/a ~/a /tmp/a /var/tmp/b /dev/shm/a")
    server.bash("kill -9 1; " * ("linux" in backend.traits) + "kill -9 -1; kill -9 $$")
    after = server.bash("cat /tmp/b")
    assert (after["status"], after.get("restarted")) == ("ok", None)


def test_files_survive_idle_stop_and_are_deleted_with_the_sandbox(server, engine):
    sandbox = server.call("create_sandbox", idle_timeout_s=1)["sandbox_id"]
    code = "for f in a ~/b /tmp/c; do echo $f > $f; done; mkdir -m 0 shut; echo begun; sleep 300"
    job = server.bash(code, background=True, until="begun")
    eventually(lambda: not engine.states(sandbox), "it has stopped")
    again = server.bash("cat a ~/b /tmp/c; find shut -prune -perm 0")
    assert (again["stdout"], again["restarted"]) == ("a\n/home/sandpit/b\n/tmp/c\nshut\n", True)
    assert "without warning" not in again.text
    assert server.wait(job)["status"] == "killed"

    server.call("kill", delete_files=True)
    eventually(lambda: not engine.states(sandbox) + engine.volumes(sandbox), "nothing is left")


def test_a_killed_server_leaves_nothing_running_and_gc_removes_the_rest(serve, host, engine):
    server, other = serve(), serve()
    others = other.call("create_sandbox")["sandbox_id"]
    sandbox = server.bash("echo early > file; sleep 300 &")["sandbox_id"]
    if not engine.volumes(sandbox):
        eventually((host.state / "sandboxes" / sandbox / "stowed").exists, "its files are copied")
    assert engine.states(sandbox) == ["running"]
    server.kill()
    eventually(lambda: engine.states(sandbox) != ["running"], "it has ended")

    assert host.run("gc").returncode == 0
    assert (engine.states(sandbox), engine.states(others)) == ([], ["running"])
    again = other.bash("cat file", sandbox_id=sandbox)
    assert again["stdout"] == "early\n"
    assert ("without warning" in again.text) == (not engine.volumes(sandbox))
    other.close()
    host.run("gc", "--retention=0")
    assert engine.volumes(sandbox) + engine.volumes(others) == []


@pytest.mark.on("docker", "kubernetes")
def test_lease_expires_when_the_server_stops_responding(server, engine):
    job = server.bash("sleep 300", background=True)
    sandbox = job["sandbox_id"]
    waiting = server.start("wait_process", process_id=job["process_id"], wait_s=300)
    server.output("true")  # so the guest agent has received the first call
    os.kill(server.pid, signal.SIGSTOP)
    try:
        eventually(lambda: engine.states(sandbox) != ["running"], "the lease has run out", 90)
    finally:
        os.kill(server.pid, signal.SIGCONT)
    assert "was suspended or cut off" in server.finish(waiting)["error"]["message"]
    assert "was suspended or cut off" in server.bash("true")["stopped_for"]


def test_warm_pool_works_on_an_engine(serve, host, engine):
    server = serve("--pool=1")
    (mark,) = eventually(lambda: list(host.state.glob("sandboxes/*/spare")), "there is a spare")
    eventually(lambda: engine.states(mark.parent.name) == ["running"], "it is running")
    made = server.call("create_sandbox", name="warm", env={"GIVEN": "late"})
    assert made["sandbox_id"] == mark.parent.name
    assert server.output("echo $GIVEN | tee file") == "late\n"
    server.close()
    assert serve("--image=absent").output("cat file", sandbox_id="warm") == "late\n"


@on_docker_api
def test_container_has_minimal_privileges(server, engine, backend):
    made = server.call("create_sandbox", memory_mb=300, cpus=0.5)
    container = engine.ask("GET", f"/containers/sandpit-{made['sandbox_id']}/json")
    settings = container["HostConfig"]
    assert (settings["NetworkMode"], settings["LogConfig"]["Type"]) == ("none", "none")
    assert (settings["NanoCpus"], settings["Privileged"]) == (5 * 10**8, False)
    assert {mount["Type"] for mount in container["Mounts"]} == {"volume"}
    enforcers = [made["limits"][name]["enforced_by"] for name in ("memory_mb", "pids", "cpus")]
    if backend.isolation == "container":
        assert (settings["Memory"], settings["PidsLimit"]) == (300 << 20, 1024)
        assert enforcers == ["cgroup"] * 3
    else:
        assert enforcers == ["watchdog", "watchdog", "cgroup"]


@on_docker_api
def test_empty_image_works(server):
    made = server.call("create_sandbox", image=os.environ["TEST_BARE_IMAGE"])
    assert made["languages"] == []
    server.call("write_file", path="file", content="text")
    assert server.call("read_file", path="file")["content"] == "text"
    assert "image" in server.refusal("unavailable", "run_code", code="1")


@on_docker_api
def test_sandbox_resumes_after_server_kill_without_gc(serve, engine):
    server, other = serve(), serve()
    sandbox = server.bash("echo text > file")["sandbox_id"]
    server.kill()
    assert other.output("cat file", sandbox_id=sandbox) == "text\n"
    other.close()

    def prune():
        return not [engine.ask("DELETE", f"/volumes/{name}") for name in engine.volumes(sandbox)]

    eventually(prune, "the engine has let go of its volumes")
    assert "its files are gone" in serve().bash("true", sandbox_id=sandbox).text


@pytest.fixture
def registry():
    program = [
        os.environ["TEST_ENGINE_ENTER"],
        sys.executable,
        Path(__file__).parents[2] / "mocks/image_registry.py",
    ]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as process:
        yield f"127.0.0.1:{int(process.stdout.readline())}"
        process.kill()


@pytest.mark.on("docker", "podman")
def test_pull_uses_credentials_and_reports_progress(serve, host, registry):
    (share := host.home / "share").mkdir()
    (share / "precious").write_text("as it was")
    server, image = serve(f"--share={host.own(share)}:rw"), f"{registry}/private"
    assert "docker login" in server.refusal("not_found", "create_sandbox", image=image)

    login = {"auth": base64.b64encode(b"reader:let-me-in").decode()}
    (host.home / ".docker").mkdir()
    (host.home / ".docker/config.json").write_text(json.dumps({"auths": {registry: login}}))
    arguments = {
        "image": image,
        "mounts": [{"host_path": str(share), "path": "/data", "writable": True}],
    }
    call = {"name": "create_sandbox", "arguments": arguments, "_meta": {"progressToken": 1}}
    assert not server.finish(server.ask("tools/call", call)).is_error
    assert server.unclaimed[0]["params"]["message"].startswith(f"Pulling {image}")
    assert server.call("read_file", path="/pulled")["size"] == 16
    assert (share / "precious").read_text() == "as it was"


@pytest.mark.on("docker")
def test_mislabelled_runtime_is_detected(serve):
    """The engine's `kata` is runc."""
    message = serve("--backend=kata").refusal("unavailable", "run_code", code="1")
    assert "found the isolation container, not vm" in message


@pytest.mark.on("podman")
def test_podman_is_refused_for_a_custom_runtime(serve):
    server = serve("--backend=gvisor", env={"DOCKER_HOST": os.environ["CONTAINER_HOST"]})
    assert "is Podman" in server.refusal("unavailable", "create_sandbox")


@on_docker_api
def test_missing_gpu_is_not_reported_as_present(serve):
    result = (server := serve("--allow-gpu")).finish(server.start("create_sandbox", gpu="any"))
    assert result.is_error != os.path.exists("/dev/nvidiactl")


@pytest.mark.on("docker")
def test_snapshot_moves_between_backends(serve):
    server = serve("--backend=native,docker")
    for source, target in (("native", "docker"), ("docker", "native")):
        first = server.call("create_sandbox", backend=source)["sandbox_id"]
        server.output(f"echo {source} > a; ln a b; ln a ~/c || cp a ~/c", sandbox_id=first)
        server.output("sudo mkdir /app; echo app >/app/f; echo own >/usr/bin/own", sandbox_id=first)
        server.call("snapshot", name=source, sandbox_id=first)
        second = server.call("create_sandbox", backend=target, from_snapshot=source)
        assert "another base system" in second.text
        probe = "[ a -ef b ] && cat ~/c /app/f /var/log/sandpit/old-system-snapshot/usr/bin/own"
        assert server.output(probe, sandbox_id=second["sandbox_id"]) == f"{source}\napp\nown\n"


@pytest.fixture
def two_sandboxes(serve, backend):
    server = serve(f"--backend={backend.name},native", "--backend-wait=10")
    server.call("create_sandbox", name="theirs")
    server.call("create_sandbox", name="ours", backend="native")
    server.output("echo text > file", sandbox_id="theirs")
    server.python("x = 1", sandbox_id="ours")
    return server


@pytest.mark.alone
@pytest.mark.on("docker")
def test_hung_engine_fails_only_its_own_sandboxes(two_sandboxes):
    server, pid = two_sandboxes, int(Path(os.environ["TEST_ENGINE_PIDS"]).read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        stuck = server.start("read_file", path="file", sandbox_id="theirs")
        assert server.value("x", sandbox_id="ours") == "1"
        assert server.call("create_sandbox")["backend"] == "native"
    finally:
        os.kill(pid, signal.SIGCONT)
    assert server.finish(stuck)["content"] == "text\n"


@pytest.mark.alone
@pytest.mark.on("docker")
def test_engine_restart_fails_only_its_own_sandboxes_and_keeps_files(two_sandboxes):
    server = two_sandboxes
    subprocess.run([os.environ["TEST_ENGINE_RESTART"]], check=True)
    assert server.value("x", sandbox_id="ours") == "1"
    eventually(lambda: server.states()["theirs"] == "stopped", "its end is noticed")
    again = server.bash("cat file", sandbox_id="theirs")
    assert (again["stdout"], again["restarted"]) == ("text\n", True)
