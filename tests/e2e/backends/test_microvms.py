"""The microVM backends. QEMU is real. Firecracker is a fake, except with firecracker-real."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from backends import MONITORS
from harness import children_of, descendants_of, eventually, process_field
from selection import variants

pytestmark = [pytest.mark.core, pytest.mark.brief, pytest.mark.on(*MONITORS)]


@pytest.fixture
def fake(host):
    """Returns a function that configures the fake Firecracker, and one that lists its requests."""
    (log := host.home / "requests").touch()
    host.own(log)

    def configure(**settings):
        (host.home / "fake.json").write_text(json.dumps({"log": str(log), **settings}))

    configure()
    return configure, lambda: [*map(json.loads, log.read_text().splitlines())]


def has_ended(pid):
    try:
        return process_field(pid, "State") == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.users("both")
@variants("real_vm", pytest.mark.mocked(invert=True))
def test_vm_is_isolated_ends_with_its_server_and_keeps_its_files(serve, host, real_vm):
    server = serve(env={"SERVERS_SECRET": "hunter2"})
    made = server.call("create_sandbox", name="one", memory_mb=256)
    assert (made["isolation"], made["network_enforced_by"]) == ("vm", "namespace")
    attempts = (
        "touch /usr/x || cd /.sandpit || cat /dev/vd? || echo x > /proc/1/mem || unshare -U true"
    )
    seen = server.output(
        f"echo text > file; kill -9 1; env; uname -r; grep CapEff /proc/self/status; ! ({attempts})"
    )
    assert "hunter2" not in seen and "CapEff:\t0000000000000000" in seen
    (monitor,) = children_of(server.pid)
    assert b"hunter2" not in Path(f"/proc/{monitor}/environ").read_bytes()
    if real_vm:
        assert os.uname().release not in seen.split()
        assert made["limits"]["memory_mb"]["enforced_by"] == "cgroup"
        assert server.output("ls /sys/class/net") == "lo\n"
        assert int(process_field(monitor, "Uid")) != 0

    processes = descendants_of(server.pid)
    server.kill()
    assert serve().output("cat file", sandbox_id="one") == "text\n"
    assert all(map(has_ended, processes))


@pytest.mark.on("qemu")
def test_stuck_monitor_is_killed(server):
    server.call("create_sandbox", memory_mb=128)
    (monitor,) = children_of(server.pid)
    os.kill(monitor, signal.SIGSTOP)
    server.kill()
    eventually(lambda: has_ended(monitor), "it has ended")


@pytest.mark.on("qemu")
def test_panic_is_reported_and_snapshot_moves_between_native_and_vm(serve):
    server = serve("--backend=qemu,native", "--vm-kernel-args=sysctl.vm.panic_on_oom=2")
    here = server.call("create_sandbox", backend="native")["sandbox_id"]
    server.output("echo here > a; ln a b; cp a ~/c", sandbox_id=here)
    server.call("snapshot", name="here", sandbox_id=here)
    there = server.call("create_sandbox", from_snapshot="here", memory_mb=64)["sandbox_id"]
    assert server.output("[ a -ef b ] && cat ~/c; echo there > d", sandbox_id=there) == "here\n"
    server.call("snapshot", name="there", sandbox_id=there)
    server.call("snapshot", action="restore", name="there", sandbox_id=here)
    assert server.output("cat b d", sandbox_id=here) == "here\nthere\n"

    hog = {"language": "bash", "code": "sync; tail /dev/zero", "sandbox_id": there}
    message = server.refusal("unavailable", "run_code", **hog)
    assert "kernel panicked" in message and "Out of memory" in message
    again = server.bash("cat d", sandbox_id=there)
    assert (again["stdout"], again["restarted"]) == ("there\n", True)


def test_kernel_with_wrong_digest_is_not_booted(serve, scratch):
    flags = dict(flag.split("=") for flag in os.environ["TEST_VM_FLAGS"].split())
    modules = Path(shutil.copytree(flags["--vm-modules"], scratch / "modules"))
    with next(modules.iterdir()).open("ab") as module:
        module.write(b"\0")
    (scratch / "kernel").write_bytes(b"\x7fELF")
    for flag in (f"--vm-modules={modules}", f"--vm-kernel={scratch}/kernel", "--vm-kernel-sha256="):
        server = serve(flag)
        assert "--vm-kernel-sha256" in server.refusal("denied", "create_sandbox")
        assert children_of(server.pid) == []
    assert "No such file" in serve("--vm-kernel=/absent").refusal("unavailable", "create_sandbox")


@pytest.mark.mocked
def test_firecracker_vm_is_jailed_has_no_network_and_pauses(serve, fake):
    configure, asked = fake
    server = serve()
    server.call("create_sandbox", cpus=1)
    server.python("x = 42")
    paths = ["/machine-config", "/boot-source", "/drives/root", "/drives/own", "/vsock", "/actions"]
    assert [path for _, path, *_ in asked()] == paths
    assert asked()[0][2]["vcpu_count"] == 1 and int(asked()[0][3]) > 65535
    assert [body["is_read_only"] for _, _, body, _ in asked()[2:4]] == [True, False]

    def states():
        return [body["state"] for _, path, body, _ in asked() if path == "/vm"]

    server.call("pause")
    eventually(states, "it is paused")
    assert server.value("x") == "42" and states() == ["Paused", "Resumed"]
    server.call("pause")
    eventually(lambda: len(states()) == 3, "it is paused again")
    assert server.close() == 0 and states()[3:] == ["Resumed"]

    configure(version="1.16.1", is_deaf=True)
    faulty = serve()
    faulty.python("1")
    faulty.call("pause")
    eventually(lambda: [path for _, path, *_ in asked()].count("/version") == 3, "it has asked")
    assert faulty.value("2") == "2" and len(states()) == 4


@pytest.mark.users("ordinary")
@pytest.mark.mocked
def test_api_refusal_and_missing_kvm_are_reported(host, fake):
    configure, asked = fake
    configure(fault="no KVM object")
    done = host.run("doctor", "--json")
    found = {check["name"]: check["detail"] for check in json.loads(done.stdout)["checks"]}
    assert "no KVM object" in found["firecracker"] and "only against mocks" in found["tests"]
    assert asked()[-1][1] == "/actions" and asked()[-1][3] is None
    if os.path.exists("/dev/kvm") and os.stat("/dev/kvm").st_mode & 0o006:
        pytest.skip("every user may open /dev/kvm here, so the hint about it cannot be checked")
    assert "/dev/kvm" in found["firecracker"]


@pytest.mark.mocked
def test_warm_pool_boots_vms_ahead(serve, fake, host):
    _, asked = fake
    server = serve("--pool=1")
    eventually(lambda: len(asked()) == 6, "the spare boots")
    (mark,) = host.state.glob("sandboxes/*/spare")
    assert server.call("create_sandbox")["sandbox_id"] == mark.parent.name


@pytest.mark.mocked
def test_one_failed_boot_does_not_trigger_fallback_for_others(serve, fake):
    configure, _ = fake
    server = serve("--backend=firecracker,native")
    configure(is_broken=True)
    server.refusal("unavailable", "create_sandbox", backend="firecracker", memory_mb=99)
    configure()
    assert server.call("create_sandbox")["backend"] == "firecracker"
