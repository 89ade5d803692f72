"""Isolation. Each test also shows that its probe finds the canary outside a sandbox."""

import errno
import fcntl
import json
import os
import platform
import shutil
import socket
import subprocess
import sys

import pytest
from harness import children_of, marker, process_field

NAMESPACES = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"]


def outside(host, code, **options):
    """What a bash probe prints as the same user, with no sandbox."""
    options = host.options(capture_output=True, text=True, **options)
    return subprocess.run(["bash", "-c", code], check=False, **options).stdout


def inside(server, code):
    return server.bash(code)["stdout"]


def test_host_home_is_hidden(host, server):
    (host.home / "canary").write_text("secret")
    probe = f"cat {host.home}/canary /proc/*/root{host.home}/canary; ls -d {host.state}"
    server.bash("true")
    assert "secret" in outside(host, probe)
    assert inside(server, probe) == ""


@pytest.mark.needs("host")
def test_only_listed_host_paths_are_visible(server):
    probe = "ls -d /{root,mnt,opt,srv,var/spool,run}/* /root/.[a-z]* /etc/{shadow,ssh,ssl/private}"
    assert inside(server, probe) == "/run/lock\n/run/sandpit\n"
    assert inside(server, "ls /var/lib | xargs") == "apt dpkg sandpit\n"
    assert inside(server, "ls -A /home /workspace /tmp ~ | grep -v : | xargs") == "sandpit\n"


@pytest.mark.core
def test_server_environment_is_not_inherited(host, serve):
    canary = {"CANARY": marker()}
    probe = f"cat /proc/*/environ /proc/*/cmdline <(env) | grep -ac 'CANAR[Y]={canary['CANARY']}'"
    assert outside(host, probe, env=canary) != "0\n"
    assert inside(serve(env=canary), probe) == "0\n"


def test_host_processes_are_hidden(host, server):
    word = marker()
    with subprocess.Popen(["sleep", word], **host.options()) as canary:
        probe = f"grep -ls '^{word}' -z /proc/*/cmdline; kill -0 {canary.pid} && echo signalled"
        try:
            assert outside(host, probe) == f"/proc/{canary.pid}/cmdline\nsignalled\n"
            assert inside(server, probe) == ""
        finally:
            canary.kill()


@pytest.mark.parametrize("kind", ["tcp", "path", "abstract"])
def test_host_servers_are_unreachable(host, server, scratch, kind):
    family = socket.AF_INET if kind == "tcp" else socket.AF_UNIX
    address = {"tcp": ("127.0.0.1", 0), "path": f"{scratch}/s", "abstract": f"\0{marker()}"}[kind]
    with socket.socket(family) as listener:
        listener.bind(address)
        listener.listen()
        if kind == "path":
            os.chmod(address, 0o777)
        probe = (
            "python3 - <<'END'\nimport socket\n"
            f"print(socket.socket({int(family)}).connect_ex({listener.getsockname()!r}) == 0)\nEND"
        )
        assert outside(host, probe) == "True\n"
        assert inside(server, probe) == "False\n"


def test_loopback_is_the_only_interface(server):
    assert server.python("import socket; socket.if_nameindex()")["result"] == "[(1, 'lo')]"


def test_no_descriptor_is_inherited(host, serve, scratch):
    probe = "ls /proc/self/fd | xargs"
    with (scratch / "canary").open("w") as canary:
        leaked = {"pass_fds": [canary.fileno()]}
        assert outside(host, probe, **leaked) != "0 1 2 3\n"
        server = serve(**leaked)
    assert inside(server, probe) == "0 1 2 3\n"
    assert server.python(f"import os; os.system('{probe}')")["stdout"] == "0 1 2 3\n"
    assert "canary" not in inside(server, "ls -l /proc/*/fd/")


def test_sandboxes_do_not_see_each_other(server):
    for name in "ab":
        server.call("create_sandbox", name=name)
    word = marker()
    server.bash(f"touch /workspace/x /tmp/x /dev/shm/x ~/x /run/x; sleep {word} &", sandbox_id="a")
    probe = f"ls /workspace/x /tmp/x /dev/shm/x ~/x /run/x; grep -ls '{word}' /proc/*/cmdline"
    assert len(server.bash(probe, sandbox_id="a")["stdout"].split()) >= 6
    assert (
        server.bash(probe.replace(word, f"{word[:-1]}[{word[-1]}]"), sandbox_id="b")["stdout"] == ""
    )


@pytest.mark.needs("host")
def test_every_namespace_is_new(host, server):
    probe = "readlink " + " ".join(f"/proc/self/ns/{name}" for name in NAMESPACES)
    ours, theirs = set(outside(host, probe).split()), set(inside(server, probe).split())
    assert len(ours) == len(theirs) == len(NAMESPACES) and not ours & theirs


@pytest.mark.no_pool
@pytest.mark.needs("host")
def test_ids_and_capabilities(host, serve):
    server = serve("--no-subids")
    guest = "00000000000004fb" if host.uid == 0 else "0000000000000000"
    status = inside(server, "grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status").split()
    assert dict(zip(status[::2], status[1::2])) == {
        "CapInh:": "0000000000000000",
        "CapPrm:": guest,
        "CapEff:": guest,
        "CapBnd:": guest,
        "CapAmb:": "0000000000000000",
        "NoNewPrivs:": "1",
        "Seccomp:": "2",
    }
    assert inside(server, "id -un; id -u") == ("root\n0\n" if host.uid == 0 else "sandpit\n1000\n")
    (agent,) = children_of(server.pid)
    assert int(process_field(agent, "Uid")) == (host.uid or 0x70000000)


@pytest.mark.needs("host")
def test_only_own_directories_are_writable(host, server):
    """The system's directories are overlays of its own: see test_writable_system.py."""
    system = {"/", "/usr", "/etc/alternatives", "/var/lib/dpkg"} if host.uid == 0 else {"/"}
    writable = [
        fields[4]
        for fields in map(str.split, inside(server, "cat /proc/self/mountinfo").splitlines())
        if "rw" in fields[5].split(",")
    ]
    assert sorted(set(writable) - system) == [
        "/dev/pts",
        "/dev/shm",
        "/home/sandpit",
        "/proc",
        "/run",
        "/tmp",
        "/var/log/sandpit",
        "/workspace",
    ]
    places = "/sys/x /dev/x /proc/sys/kernel/hostname /proc/1/oom_score_adj /tmp/x"
    places += "" if host.uid == 0 else " /usr/x /etc/fonts/x /var/lib/dpkg/x"
    assert inside(server, f"for f in {places}; do echo 1 >$f && echo $f; done") == "/tmp/x\n"


SYSTEM_CALLS = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#define TRY(name, ...) printf("%s %d\n", name, syscall(__VA_ARGS__) < 0 ? errno : 0)
int main(void) {
    int fds[2];
    if (pipe(fds)) return 1;
    TRY("unshare", SYS_unshare, 0);
    TRY("setns", SYS_setns, -1, 0);
    TRY("mount", SYS_mount, 1, 1, 1, 0, 0);
    TRY("clone", SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0);
    TRY("TIOCSTI", SYS_ioctl, fds[0], TIOCSTI, 0);
    TRY("TIOCSTI+", SYS_ioctl, fds[0], TIOCSTI | 1UL << 32, 0);
    TRY("TIOCLINUX", SYS_ioctl, fds[0], TIOCLINUX, 0);
    TRY("prlimit", SYS_prlimit64, 1 | 1UL << 32, 0, 1, 0);
    TRY("clone3", SYS_clone3, 0, 0);
    TRY("io_uring_setup", SYS_io_uring_setup, 0, 0);
    TRY("bpf", SYS_bpf, -1, 0, 0);
    TRY("keyctl", SYS_keyctl, -1);
    TRY("add_key", SYS_add_key, 0, 0, 0, 0, 0);
    TRY("request_key", SYS_request_key, 0, 0, 0, 0);
    TRY("open_by_handle_at", SYS_open_by_handle_at, -1, 0, 0);
    TRY("userfaultfd", SYS_userfaultfd, -1);
    TRY("perf_event_open", SYS_perf_event_open, 0, 0, 0, 0, 0);
    TRY("fsopen", SYS_fsopen, 0, 0);
    TRY("vsock", SYS_socket, AF_VSOCK, -1, 0);
    TRY("packet", SYS_socket, AF_PACKET, -1, 0);
}
"""
REFUSED = ["unshare", "setns", "mount", "clone", "TIOCSTI", "TIOCSTI+", "TIOCLINUX", "prlimit"]


def test_dangerous_system_calls_are_blocked(host, server):
    probe = f"cc -x c -o probe - <<'END' && ./probe\n{SYSTEM_CALLS}\nEND"
    free, confined = (
        {name: int(number) for name, number in map(str.split, output.splitlines())}
        for output in (outside(host, probe), inside(server, probe))
    )
    assert confined == {name: errno.EPERM if name in REFUSED else errno.ENOSYS for name in free}
    for name in [*REFUSED, "clone3", "vsock", "packet"]:
        assert free[name] != confined[name], name


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has the x32 ABI")
def test_another_abi_is_fatal(host, server):
    probe = "python3 -c 'import ctypes; ctypes.CDLL(None).syscall(0x40000027)'; echo $?"
    assert outside(host, probe) == "0\n"
    assert inside(server, probe) == "159\n"


@pytest.mark.needs("linux")
def test_code_cannot_tamper_with_the_guest_agent(server):
    probe = """
import ctypes, os, resource
def works(attempt):
    try: attempt(); return True
    except OSError: return False
def trace(pid):
    if ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0) < 0: raise OSError
def attempts(pid):
    return [works(attempt) for attempt in (
        lambda: open(f'/proc/{pid}/mem', 'rb'),
        lambda: open(f'/proc/{pid}/environ').read(),
        lambda: os.readlink(f'/proc/{pid}/fd/0'),
        lambda: open(f'/proc/{pid}/oom_score_adj', 'wb', 0).write(b'1000'),
        lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
        lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, 3)),
        lambda: trace(pid))]
import subprocess
cat = subprocess.Popen('cat', bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
cat.stdin.write(b'x'); cat.stdout.read(1)  # it could not load its libraries under the limit
set(attempts(cat.pid)), set(attempts(1))
"""
    assert server.python(probe)["result"] == "({True}, {False})"
    server.bash("for number in $(seq 64); do kill -$number 1; done; kill -9 -1")
    after = server.bash("echo alive")
    assert after["stdout"] == "alive\n" and "restarted" not in after


@pytest.mark.needs("host")
def test_guest_agent_runs_from_sealed_memory(server):
    server.bash("true")
    fds = [f"/proc/{server.pid}/fd/{fd}" for fd in os.listdir(f"/proc/{server.pid}/fd")]
    (memory,) = (fd for fd in fds if os.path.realpath(fd).startswith("/memfd:sandpit-agent"))
    with open(memory, "rb") as file:
        assert fcntl.fcntl(file, fcntl.F_GET_SEALS) & 0xF == 0xF


@pytest.mark.needs("host")
def test_other_users_cannot_read_sandbox_files(host, serve, scratch):
    state = scratch / "open"
    (state / "sandboxes").mkdir(parents=True, mode=0o755)
    host.own(state)
    serve("--state-dir", state).bash("true")
    assert {path.stat().st_mode & 0o777 for path in state.iterdir() if path.is_dir()} == {0o700}


def assert_refused(host, serve, wrapper, *hints):
    server = serve(wrapper=wrapper)
    messages = [
        server.refusal("unavailable", "create_sandbox", name="work"),
        server.refusal("unavailable", "run_code", code="open('ran', 'w')"),
    ]
    doctor = host.run("doctor", "--json", wrapper=wrapper)
    run = host.run("run", "-c", "open('ran', 'w')", wrapper=wrapper)
    assert (doctor.returncode, run.returncode) == (1, 125)
    messages += [json.loads(doctor.stdout)["checks"][-1]["detail"], run.stderr.decode()]

    for message in messages:
        assert all(hint in message for hint in hints), message
    assert server.states() == {}
    assert not list(host.home.rglob("ran"))


@pytest.mark.needs("host")
def test_container_without_user_namespaces_is_diagnosed(host, serve, programs):
    wrapper = [programs / "deny", "userns"]
    assert_refused(host, serve, wrapper, "user namespaces", "seccomp=unconfined")


@pytest.mark.needs("host")
def test_host_without_user_namespaces_is_diagnosed(host, serve):
    script = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
    wrapper = ["unshare", "-Ur", "sh", "-c", script, "-"]
    assert_refused(host, serve, wrapper, "user namespaces", "user.max_user_namespaces")


@pytest.mark.needs("host")
def test_apparmor_restriction_is_diagnosed(host, serve, programs):
    """Fakes the sysctl in a private mount namespace, and simulates AppArmor's denial with
    seccomp."""
    script = (
        "mount -t tmpfs none /proc/sys/kernel && "
        "echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns && "
        'exec unshare --map-user=1000 --map-group=1000 "$@"'
    )
    wrapper = ["unshare", "-Urm", "sh", "-c", script, "-", programs / "deny", "mount"]
    assert_refused(host, serve, wrapper, "AppArmor", f'"{host.program}"', "apparmor_parser")


@pytest.mark.parametrize(
    "call", ["pivot_root", "mount_setattr", "seccomp", "capset", "close_range"]
)
@pytest.mark.needs("host")
def test_failed_isolation_layer_aborts_the_launch(host, serve, programs, call):
    assert_refused(host, serve, [programs / "deny", call], "nothing ran", "could not")


@pytest.mark.needs("host")
def test_private_directories_under_usr_are_hidden(host, serve):
    script = (
        "mount -t tmpfs none /usr/local && mkdir -p /usr/local/{home,state,etc,shown} && "
        "for d in /usr/local/*; do touch $d/canary; done && "
        'HOME=/usr/local/home exec unshare --map-user=1000 --map-group=1000 "$@"'
    )
    wrapper = ["unshare", "-Urm", "bash", "-c", script, "-"]
    server = serve("--state-dir", "/usr/local/state", wrapper=wrapper)
    assert inside(server, "find /usr/local -type f") == "/usr/local/shown/canary\n"


def install_python(prefix):
    """A real interpreter in a prefix of its own, as pyenv, uv and conda lay them out."""
    (prefix / "bin").mkdir(parents=True)
    (prefix / "lib").mkdir()
    name = f"python3.{sys.version_info.minor}"
    shutil.copy(f"/usr/bin/{name}", prefix / "bin")
    (prefix / "bin/python3").symlink_to(name)
    (prefix / "lib" / name).symlink_to(f"/usr/lib/{name}")
    (prefix / ".condarc").write_text("secret")
    return prefix


def prefix_in(server):
    return server.python("import sys; print(sys.prefix, end='')")["stdout"]


def with_path(host, serve, *folders, **env):
    host.own(host.home)
    return serve(env={"PATH": ":".join(map(str, (*folders, "/usr/bin"))), **env})


@pytest.mark.needs("host")
def test_interpreter_in_the_home_directory(host, serve):
    prefix = install_python(host.home / "miniconda3/envs/data")
    node = host.home / ".nvm/versions/node/v22/bin/node"
    node.parent.mkdir(parents=True)
    shutil.copy("/usr/bin/true", node)
    server = with_path(host, serve, node.parent, prefix / "bin")

    assert prefix_in(server) == str(prefix)
    assert server.output("node && command -v node python3") == f"{node}\n{prefix}/bin/python3\n"
    assert inside(server, f"touch {prefix}/bin/x; ls -A {prefix} {prefix}/bin/x") == (
        f"{prefix}:\nbin\nlib\n"
    )


@pytest.mark.parametrize(
    ("choice", "version"),
    [("global", "3.9.1"), ("local", "3.12.10"), ("variable", "3.12.2"), ("system", None)],
)
@pytest.mark.needs("host")
def test_pyenv(host, serve, choice, version):
    root = host.home / ".pyenv"
    for name in ("3.9.1", "3.12.2", "3.12.10"):
        install_python(root / "versions" / name)
    (root / "shims").mkdir()
    (root / "shims/python3").write_text(f"#!/bin/sh\ntouch {host.home}/shim-ran\n")
    (root / "shims/python3").chmod(0o755)
    (root / "version").write_text("system\n" if choice == "system" else "3.9.1\n")
    if choice in ("local", "variable"):
        (host.home / ".python-version").write_text("\ufeff3.12\r\n")
    env = {"PYENV_VERSION": "3.12.2"} if choice == "variable" else {}

    server = with_path(host, serve, root / "shims", **env)
    assert prefix_in(server) == (str(root / "versions" / version) if version else "/usr")
    assert not (host.home / "shim-ran").exists()


@pytest.mark.parametrize("links", ["--symlinks", "--copies"])
@pytest.mark.needs("host")
def test_uv_and_a_virtual_environment_made_in_a_project(host, serve, links):
    base = install_python(host.home / ".local/share/uv/python/cpython")
    launcher = host.home / ".local/bin/python3"
    launcher.parent.mkdir()
    launcher.symlink_to(base / "bin/python3")
    (launcher.parent / "canary").touch()
    project = host.home / "project"
    subprocess.run([launcher, "-m", "venv", "--without-pip", links, project], check=True)
    (project / ".env").write_text("secret")
    (next(project.glob("lib/*/site-packages")) / "installed.py").write_text("value = 42")

    assert prefix_in(with_path(host, serve, launcher.parent)) == str(base)
    server = with_path(host, serve, project / "bin")
    assert prefix_in(server) == str(project)
    assert server.python("import installed; installed.value")["result"] == "42"
    assert inside(server, f"ls {project}/.env {launcher.parent}/canary") == ""


@pytest.mark.parametrize("where", [".", ".local"])
@pytest.mark.needs("host")
def test_private_prefix_is_skipped(host, serve, where):
    prefix = install_python(host.home / where)
    (prefix / "lib/canary").touch()
    server = with_path(host, serve, prefix / "bin")
    assert prefix_in(server) == "/usr"
    assert inside(server, f"ls {host.home}") == ""
    doctor = host.run("doctor", env={"PATH": f"{prefix}/bin:/usr/bin"})
    assert b"was skipped" in doctor.stdout and doctor.returncode == 0


@pytest.mark.needs("host")
def test_planted_symlink_does_not_redirect_the_next_launch(host, serve, scratch):
    """An interpreter under /tmp is mounted inside a directory that the guest owns."""
    prefix = install_python(scratch / "tools/python")
    (scratch / "canary").mkdir(mode=0o777)
    (scratch / "canary").chmod(0o777)
    server = with_path(host, serve, prefix / "bin")
    server.call("create_sandbox", name="work")
    assert prefix_in(server) == str(prefix)
    if not str(scratch).startswith("/tmp/"):
        pytest.skip("the tests' own folder is not under /tmp")
    server.output(f"mv {scratch}/tools /tmp/moved; ln -s {scratch}/canary {scratch}/tools")
    server.call("kill")

    server.call("create_sandbox", name="work")
    assert prefix_in(server) == "/usr"
    assert list((scratch / "canary").iterdir()) == []
