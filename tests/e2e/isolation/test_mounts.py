"""A mount must not let code control what the host's git runs, or reach the host's sockets."""

import contextlib
import os
import socket
import subprocess

import pytest
from fake_engine import FakeEngine
from harness import eventually
from selection import variants

pytestmark = pytest.mark.needs("mounts")

IDENTITY = "-c user.name=a -c user.email=a@a.test -c protocol.file.allow=always"


class Share:
    """A shared directory, with helpers that act in it as the host's user."""

    def __init__(self, host, serve):
        self.host, self.serve = host, serve
        self.path = host.home / "share"
        self.path.mkdir()
        host.own(self.path)
        self.canary = host.home / "git-ran-it"

    def run(self, script, check=True):
        prelude = f'set -e; git() {{ command git {IDENTITY} "$@"; }}\n'
        prelude += 'repo() { git init -qb main "$1"; git -C "$1" commit -qm 1 --allow-empty; }\n'
        options = self.host.options(cwd=self.path, capture_output=True, text=True)
        done = subprocess.run(["bash", "-c", prelude + script], check=False, **options)
        assert not check or done.returncode == 0, done.stderr
        return done.stdout

    def mounts(self, below="", path="/workspace", writable=True):
        return [{"host_path": str(self.path / below), "path": path, "writable": writable}]

    def mount(self, server=None, **how):
        server = server or self.serve("--share", f"{self.path}:rw")
        server.made = server.call("create_sandbox", name="work", mounts=self.mounts(**how))
        return server

    def tools(self):
        """Shell functions that each make git create the canary."""
        return f"""
            config() {{ mkdir -p "$(dirname "$1")"
                        printf '[core]\\nfsmonitor = touch {self.canary}; :\\n' >>"$1"; }}
            hook() {{ mkdir -p "$(dirname "$1")"
                      printf '#!/bin/sh\\ntouch {self.canary}\\n' >"$1" && chmod +x "$1"; }}
            fake() {{ mkdir -p "$1"/{{objects,refs}}; echo 'ref: refs/heads/x' >"$1/HEAD"
                      config "$1/config"; }}
            set +e
        """


@pytest.fixture
def share(host, serve):
    return Share(host, serve)


STATUS, COMMIT = "git status", "git commit -m 2 --allow-empty"
SUBMODULE = "repo .; repo ../upstream; git submodule add -q ../upstream libs/sub; git commit -qm 2"
# The host's layout, the sandbox's change to it, and the command that the host's user then runs.
CASES = {
    "commondir": ("repo .", "fake x; echo ../x >.git/commondir", STATUS),
    "nested": ("repo a/b", "config a/b/.git/config", "git -C a/b status"),
    "nested hooks": ("repo a", "hook a/.git/hooks/pre-commit", f"cd a; {COMMIT}"),
    "missing hooks": ("repo .; rm -r .git/hooks", "hook .git/hooks/pre-commit", COMMIT),
    "missing config": ("repo .; rm .git/config", "config .git/config", STATUS),
    "parent moved": ("repo a/b/c", "mv a z; fake a/b/c/.git", "git -C a/b/c status"),
    "git dir moved": ("repo a", "mv a/.git a/z; fake a/.git", "git -C a status"),
    "worktree config": (
        "repo .",
        "config .git/config.worktree",
        f"git config extensions.worktreeConfig true; {STATUS}",
    ),
    "submodule config": (SUBMODULE, "config .git/modules/libs/sub/config", STATUS),
    "submodule file": (SUBMODULE, "fake x; echo 'gitdir: ../../x' >libs/sub/.git", STATUS),
    "submodule commondir": (
        SUBMODULE,
        "fake x; echo ../../../../x >.git/modules/libs/sub/commondir",
        "git -C libs/sub status",
    ),
    "worktree outside": (
        "repo .; git worktree add -q ../linked",
        "fake x; echo ../../../x >.git/worktrees/linked/commondir",
        "git -C ../linked status",
    ),
    "bare": (
        "git init -q --bare b; repo ../clone",
        "hook b/hooks/pre-receive",
        'git -C ../clone push "$PWD/b" main:new$$',
    ),
    "bare commondir": (
        "git init -q --bare b; repo ../clone",
        "fake x; hook x/hooks/pre-receive; echo ../x >b/commondir",
        'git -C ../clone push "$PWD/b" main:new$$',
    ),
    "include": (
        "repo .; git config include.path ../one; mkdir d; echo '[include] path = \"d/t w\"o' >one",
        "config 'd/t wo'",
        STATUS,
    ),
    "conditional include": (
        "repo .; git config includeIf.onbranch:main.path ../new/file",
        "config new/file",
        STATUS,
    ),
    "hooks path": ("repo .; git config core.hooksPath a/h", "hook a/h/pre-commit", COMMIT),
    "global hooks path": (
        "repo .; git config --global core.hooksPath h",
        "hook h/pre-commit",
        COMMIT,
    ),
    "global config": (
        "repo ../r; : >c; ln -s share/c ../.gitconfig",
        "config c",
        "git -C ../r status",
    ),
    "repository above": (
        "repo ..; git config core.hooksPath share/h",
        "hook h/pre-commit",
        COMMIT,
    ),
    "linked hook": (
        "repo .; : >check; ln -s ../../check .git/hooks/pre-commit",
        "rm check; hook check",
        COMMIT,
    ),
    "linked hooks": (
        "repo .; rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks",
        "hook h/pre-commit; rm .git/hooks; hook .git/hooks/pre-commit",
        COMMIT,
    ),
    "unreadable": (
        "repo a/b; chmod 0 a",
        "chmod 755 a; config a/b/.git/config",
        "chmod 755 a; git -C a/b status",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_code_cannot_make_the_hosts_git_run_a_command(share, backend, case):
    if case == "linked hooks" and backend.name != "native":
        pytest.skip("an engine cannot protect a link, and refuses the mount")
    layout, change, use = CASES[case]
    share.run(layout)
    server = share.mount()
    server.bash(share.tools() + change)
    server.call("kill")
    share.run(use, check=False)
    assert not share.canary.exists()

    share.run(share.tools() + change, check=False)
    share.run(use, check=False)
    assert share.canary.exists()


@pytest.mark.core
def test_git_works_on_both_sides_and_no_placeholder_remains(share):
    share.run(f"{SUBMODULE}; git init -q --bare libs/bare")
    server = share.mount()
    other = share.serve("--share", f"{share.path}:rw")
    other.call("create_sandbox", mounts=share.mounts())
    server.output("""set -e; echo libs/bare >.gitignore; git checkout -qb topic
        git -C libs/sub commit -qm inner --allow-empty; git add .; git commit -qm outer
        git push -q libs/bare topic; git tag v; git gc -q; git checkout -q main; git merge -q topic
        git fetch -q libs/bare topic; git rebase -qf HEAD~""")
    assert (
        share.run("git log -1 --format=%s; git -C libs/sub log -1 --format=%s") == "outer\ninner\n"
    )
    assert (
        share.run("git status --short; git --git-dir=libs/bare rev-parse --is-bare-repository")
        == "true\n"
    )
    share.run(f"{COMMIT}; git submodule update; git fsck; git clone -q . ../copy")

    server.call("kill")
    assert other.bash("echo x >.git/commondir")["status"] == "error"
    other.call("kill")
    assert share.run("find . -name commondir -o -name config.worktree -o -name 'tmp*'") == ""


@pytest.mark.needs("host")
def test_files_move_freely_around_a_nested_repository(share):
    share.run("repo .; repo libs/a; echo >libs/f; git add libs/f")
    share.mount().output("git mv libs/f g && ln g libs/a/h")


def test_a_mount_that_is_itself_a_bare_repository(share):
    share.run("git init -qb main --bare .")
    server = share.mount(path="/remote")
    server.output("git init -q; git commit -qm 1 --allow-empty; git push -q /remote @:refs/heads/a")
    assert server.bash("echo x >/remote/commondir || echo x >>/remote/config")["status"] == "error"
    assert share.run("git log --format=%s a") == "1\n"


def test_a_mounted_repository_can_be_cloned(share):
    share.run("repo .")
    server = share.mount()
    clone = server.call("create_sandbox", repo=str(share.path))["sandbox_id"]
    assert server.output("git log --format=%s", sandbox_id=clone) == "1\n"


@pytest.mark.core
@variants("keeps_variables", pytest.mark.on("native"))
def test_a_config_that_the_host_replaces_is_protected_again(share, keeps_variables):
    share.run("repo .")
    server = share.mount()
    server.python("x = 1")
    for _ in range(2):
        share.run("git config a.b 1; git config a.b 2")
        result = server.bash(share.tools() + "config .git/config")
        assert "Read-only" in result.text and "code was running" not in result.text
        assert keeps_variables or (result["restarted"] and ".git/config" in result["stopped_for"])
        share.run(STATUS)
        assert not share.canary.exists()
    if keeps_variables:
        assert server.value("x") == "1"


@pytest.mark.needs("host")
def test_a_repository_that_the_host_adds_is_protected(share):
    share.run("mkdir a")
    server = share.mount()
    server.output("cd a")
    share.run("repo a/b")
    server.bash(share.tools() + "config b/.git/config; mv b c; fake b/.git")
    share.run("git -C a/b status")
    assert not share.canary.exists()


def reported(result, field="new_repositories"):
    return sorted(each["path"] for each in result.get(field, []))


@pytest.mark.core
def test_a_repository_that_code_creates_is_reported_once(share):
    share.run("repo .; repo old; mkdir -p deep/er")
    server = share.mount()
    assert reported(server.made) == reported(server.bash("touch f")) == []
    result = server.bash(share.tools() + "git init -q a; fake deep/er; mkdir c; echo >c/.git")
    assert reported(result) == ["/workspace/a", "/workspace/c", "/workspace/deep/er"]
    assert f"{share.path}/deep/er" in result.text
    assert reported(server.bash("git -C a config a.b c && rm -r c")) == []
    assert reported(server.call("write_file", path="c/.git", content="x")) == ["/workspace/c"]
    hidden = server.bash("mkdir -p $(printf 'd/%.0s' {1..140})")
    assert len(reported(hidden, "unsearched_directories")) == 1


def files_in(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.core
@pytest.mark.parametrize("place", ["../linked", "linked"])
@pytest.mark.parametrize("is_late", [False, True])
def test_the_hosts_linked_worktree_survives_pruning(share, place, is_late):
    share.run(SUBMODULE)
    server = share.mount() if is_late else None
    share.run(f"git worktree add -q --detach {place}; cd {place}; echo >f; git add f")
    if not is_late:
        share.run(f"git -C {place} submodule -q update")
    before = files_in(share.path / ".git/worktrees")
    server = server or share.mount()
    result = server.bash("git worktree prune; git -c gc.worktreePruneExpire=now gc -q")
    assert "linked git worktrees" in result.text and reported(result) == []
    server.call("kill")
    assert files_in(share.path / ".git/worktrees") == before
    assert share.run(f"git -C {place} status --short") == "A  f\n"


@pytest.mark.needs("host")
def test_a_worktree_that_the_host_adds_during_a_job_survives_pruning(share):
    share.run("repo .")
    server = share.mount()
    server.bash("sleep 300", background=True)
    share.run("git worktree add -q ../linked")
    assert reported(server.bash("git worktree prune")) == []
    share.run("git -C ../linked status")


def test_codes_own_worktree_works_after_a_restart(share):
    share.run("repo .")
    server = share.mount()
    server.output("git worktree add -q own")
    server.call("kill")
    server.call("create_sandbox", name="work")
    server.output(f"cd own; {COMMIT}")


@pytest.mark.parametrize(
    "change",
    ["config $d/config.worktree", "fake x; rm x/HEAD; echo ../../../x >$d/commondir"],
)
def test_a_worktree_with_settings_of_its_own_is_reported(share, change):
    share.run("repo .")
    server = share.mount()
    share.run(f"git worktree add -q ../w; d=.git/worktrees/w; {share.tools()} {change}")
    assert reported(server.bash(":")) == ["/workspace/.git/worktrees/w"]


def test_a_refused_change_of_the_config_is_explained(share):
    share.run("repo .; git branch a; git branch b; git remote add origin .; git fetch -q")
    server = share.mount()
    for command in ("branch -m a c", "branch -D b", "checkout -b x origin/main"):
        assert "keeps the git config" in server.bash(f"git {command}").text
    assert "keeps the git config" not in server.bash("git status; mv .git z").text


@pytest.mark.needs("host")
@pytest.mark.parametrize("cleaner", ["gc", "server"])
def test_a_killed_servers_placeholders_are_removed(share, host, cleaner):
    share.run("repo dead; repo live")
    share.serve("--share", f"{share.path}:rw").call("create_sandbox", mounts=share.mounts("live"))
    share.mount().kill()
    assert (share.path / "dead/.git/commondir").exists()
    if cleaner == "server":
        share.serve()

    def is_clean():
        if cleaner == "gc":
            host.run("gc")
        return share.run("find dead -name commondir -o -name config.worktree") == ""

    eventually(is_clean, "the placeholders are gone")
    assert (share.path / "live/.git/commondir").exists()


def test_a_repository_made_just_before_a_stop_is_reported_at_the_next_start(share):
    share.run("repo old")
    server = share.mount()
    job = "until [ -e go ]; do sleep 0.02; done; git init -q late; sleep 300"
    server.bash(job, background=True)
    share.run("touch go")
    eventually((share.path / "late/.git").exists, "the job has made it")
    server.call("kill")
    assert reported(server.call("create_sandbox", name="work")) == ["/workspace/late"]


def test_too_many_repositories_are_refused(share):
    share.run("mkdir -p {1..501}/.git")
    server = share.serve("--share", f"{share.path}:rw")
    assert "read-only" in server.refusal("limit", "create_sandbox", mounts=share.mounts())
    share.mount(server, path="/data", writable=False)


@pytest.mark.needs("host")
@pytest.mark.no_pool
def test_engine_gets_the_same_git_protections(share, scratch):
    share.run("repo a/b; git init -q --bare c; mkfifo pipe")
    with contextlib.closing(FakeEngine(scratch / "engine.sock")) as engine:
        server = share.serve("--share", f"{share.path}:rw", "--backend=docker", env=engine.env)
        server.refusal("unavailable", "create_sandbox", mounts=share.mounts(path="/m"))
        binds = [
            each for each in engine.container()["HostConfig"]["Mounts"] if each["Type"] == "bind"
        ]
        assert {each["Target"]: each["ReadOnly"] for each in binds} == {
            **dict.fromkeys(("/m", "/m/a", "/m/a/b", "/m/a/b/.git"), False),
            **{
                f"/m/a/b/.git/{name}": True
                for name in ("commondir", "config", "config.worktree", "hooks")
            },
            **{"/m/c": True, "/m/c/objects": False, "/m/c/refs": False, "/m/pipe": True},
        }
        eventually(lambda: not (share.path / "a/b/.git/commondir").exists(), "it has cleaned up")
        share.run("mv a/b/.git/hooks h; ln -s ../../../h a/b/.git/hooks")
        assert "link" in server.refusal("denied", "create_sandbox", mounts=share.mounts())


# Sockets and FIFOs


# Only a native sandbox inherits the server's seccomp filter.
@pytest.fixture(params=["landlock", pytest.param("seccomp", marks=pytest.mark.needs("host"))])
def route(request, programs):
    """A wrapper command for the server. Without Landlock, the guest agent guards sockets."""
    if request.param == "landlock":
        return []
    return [programs / "deny", "landlock_create_ruleset"]


@contextlib.contextmanager
def listening(directory):
    """Yields a function that says whether anything has reached either socket."""
    with (
        socket.socket(socket.AF_UNIX) as stream,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
    ):
        for each, name in ((stream, "stream"), (datagram, "datagram")):
            each.bind(str(directory / name))
            each.setblocking(False)
            (directory / name).chmod(0o777)
        stream.listen()

        def was_reached():
            count = 0
            with contextlib.suppress(BlockingIOError):
                count += bool(stream.accept()[0].close() is None)
            with contextlib.suppress(BlockingIOError):
                count += bool(datagram.recv(9))
            return count > 0

        yield was_reached


REACH = """
import ctypes, os, socket, struct
from socket import AF_UNIX, SOCK_DGRAM
def sendmmsg(path):
    name, data = ctypes.create_string_buffer(b'\\1\\0' + path.encode()), ctypes.create_string_buffer(1)
    piece = (ctypes.c_size_t * 2)(ctypes.addressof(data), 1)
    header = (ctypes.c_size_t * 8)(ctypes.addressof(name), len(name), ctypes.addressof(piece), 1)
    with socket.socket(AF_UNIX, SOCK_DGRAM) as sender:
        if ctypes.CDLL(None).sendmmsg(sender.fileno(), header, 1, 0) != 1:
            raise OSError
def reach(directory):
    os.chdir(directory)
    link = f'/tmp/link{os.urandom(8).hex()}'
    os.symlink(f'{directory}/stream', link)
    ways = [
        lambda: socket.socket(AF_UNIX).connect(f'{directory}/stream'),
        lambda: socket.socket(AF_UNIX).connect(link),
        lambda: socket.socket(AF_UNIX).connect(f"/proc/self/fd/{os.open('stream', os.O_PATH)}"),
        lambda: socket.socket(AF_UNIX, SOCK_DGRAM).connect('datagram'),
        lambda: socket.socket(AF_UNIX, SOCK_DGRAM).sendto(b'x', 'datagram'),
        lambda: socket.socketpair(AF_UNIX, SOCK_DGRAM)[0].sendmsg([b'x'], [], 0, 'datagram'),
        lambda: sendmmsg('datagram'),
    ]
    count = 0
    for way in ways:
        try:
            way()
            count += 1
        except OSError:
            pass
    os.remove(link)
    return count
def listen(directory):
    os.makedirs(directory, exist_ok=True)
    stream, datagram = socket.socket(AF_UNIX), socket.socket(AF_UNIX, SOCK_DGRAM)
    stream.bind(f'{directory}/stream'); stream.listen(); datagram.bind(f'{directory}/datagram')
    return stream, datagram
"""
WAYS = "7"


@pytest.mark.core
@pytest.mark.parametrize("writable", [False, True])
@variants("on_linux", pytest.mark.needs("linux"))
def test_host_sockets_in_a_mount_are_unreachable(share, route, writable, on_linux):
    server = share.serve("--share", f"{share.path}:rw", wrapper=route)
    share.mount(server, path="/workspace/m", writable=writable)
    assert "host_sockets_reachable" not in server.made
    server.python(REACH)
    with listening(share.path) as was_reached:
        assert server.value("reach('/workspace/m')") == "0"
        assert not was_reached()
    own = server.value("own = listen('/tmp/own'); reach('/tmp/own')")
    assert own == WAYS if on_linux else own != "0"
    if writable and on_linux:
        assert server.value("own = listen('/workspace/m/d'); reach('/workspace/m/d')") == WAYS


@pytest.mark.needs("host")
def test_host_sockets_under_usr_are_unreachable(host, serve, route, scratch):
    if os.getuid() != 0:
        pytest.skip("giving the server a /usr/src of its own takes root")
    (scratch / "src").mkdir()
    script = f'mount --bind {scratch}/src /usr/src && exec "$@"'
    become = ["setpriv", f"--reuid={host.uid}", f"--regid={host.uid}", "--clear-groups"]
    host.uid = 0  # until the mount is made
    server = serve(wrapper=["unshare", "-m", "sh", "-c", script, "-", *become, *route])
    with listening(scratch / "src") as was_reached:
        assert server.output("ls /usr/src") == "datagram\nstream\n"
        assert server.value(f"{REACH}reach('/usr/src')") == "0" and not was_reached()


@pytest.mark.needs("host")
def test_kernel_that_cannot_guard_sockets_is_reported(share, programs):
    wrapper = [programs / "deny", "landlock_create_ruleset", programs / "deny", "pidfd_getfd"]
    server = share.mount(share.serve("--share", share.path, wrapper=wrapper), writable=False)
    assert server.made["host_sockets_reachable"] and "Weaker" in server.made.text
    with listening(share.path) as was_reached:
        assert server.value(f"{REACH}reach('/workspace')") == WAYS and was_reached()


CHANGE_MEANWHILE = """
import threading
own = listen('/tmp/own'); own[0].settimeout(0); os.chdir('/tmp/own')
os.symlink('/data/stream', 'theirs')
libc, address, is_over = ctypes.CDLL(None), ctypes.create_string_buffer(16), False
def change():
    while not is_over:
        for path in (b'\\1\\0theirs', b'\\1\\0stream', b'\\2\\0'):
            ctypes.memmove(address, path, len(path))
thread = threading.Thread(target=change); thread.start()
connected = tries = 0
while connected < 50 or tries < 1000:
    tries += 1
    with socket.socket(AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
        if libc.connect(client.fileno(), address, 16) == 0:
            connected += 1
            own[0].accept()[0].close()
is_over = True; thread.join()
"""


@pytest.mark.needs("host")
def test_address_changed_during_connect_does_not_bypass_the_guard(share, route):
    server = share.mount(
        share.serve("--share", share.path, wrapper=route), path="/data", writable=False
    )
    with listening(share.path) as was_reached:
        server.value(REACH + CHANGE_MEANWHILE)
        assert not was_reached()


ORDINARY_USE = """
import os, signal, socket, struct, threading, time
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(); pool.submit(int).result()

a, b = socket.socketpair()
reader, writer = os.pipe()
socket.send_fds(a, [b'x'], [writer])
os.write(socket.recv_fds(b, 1, 1)[1][0], b'passed')
assert os.read(reader, 9) == b'passed'

data = os.urandom(3_000_000)
received = pool.submit(b.recv, len(data), socket.MSG_WAITALL)
assert a.sendmsg([data[:7], data[7:]]) == len(data) and received.result() == data

listener = socket.socket(socket.AF_UNIX); listener.bind('full'); listener.listen(0)
first, second, third = (socket.socket(socket.AF_UNIX) for _ in range(3))
first.connect('full')
waiting = pool.submit(second.connect, 'full')
peer = listener.accept()[0]
waiting.result()
assert struct.unpack('3i', peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1] == os.getuid()

signal.signal(signal.SIGALRM, lambda *_: 1 / 0); signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    third.connect('full')
    assert False
except ZeroDivisionError:
    pass

with socket.create_server(('127.0.0.1', 0)) as tcp:
    place = tcp.getsockname()
    socket.create_connection(place).close()
assert socket.socket().connect_ex(place) != 0
assert socket.socket(socket.AF_UNIX).connect_ex('missing') == 2
socket.gethostbyname('localhost')
"""


@pytest.mark.needs("host")
def test_own_sockets_work_as_usual(host, serve, route):
    server = serve(wrapper=route)
    server.value(ORDINARY_USE)


@pytest.mark.needs("host")
@pytest.mark.users("root")
def test_own_sockets_work_for_another_user_in_the_sandbox(serve, route):
    server = serve(wrapper=route)
    server.call("write_file", path="/tmp/use.py", content=ORDINARY_USE)
    server.output("cd /tmp; setpriv --reuid=7 --regid=7 --clear-groups python3 use.py")


@pytest.mark.core
@pytest.mark.parametrize("writable", [False, True])
@variants("on_linux", pytest.mark.needs("linux"))
def test_host_fifos_cannot_be_opened(share, backend, writable, on_linux):
    share.run("mkdir d; mkfifo -m 666 d/early")
    server = share.mount(path="/workspace/m", writable=writable)
    share.run("mkfifo -m 666 late")
    for name in ("d/early", "late") if backend.name == "native" else ("d/early",):
        with open(os.open(share.path / name, os.O_RDWR | os.O_NONBLOCK), "rb+", 0) as fifo:
            fifo.write(b"host")
            result = server.bash(f"timeout 5 head -c 4 m/{name}; echo code 1<>m/{name}")
            assert (result["stdout"], fifo.read(99)) == ("", b"host")
    if on_linux:
        server.output(f"cd {'m' if writable else '.'}; mkfifo own")
        assert server.output("echo mine >own & cat own") == "mine\n"
