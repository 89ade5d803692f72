"""`sandpit diff` and `sandpit apply`, and the control socket by which they reach a server."""

import contextlib
import json
import os
import pty
import socket
import stat
import subprocess

import pytest
from harness import HANG_TIMEOUT_S, eventually
from projects import numbers

pytestmark = pytest.mark.users("either")


def on_terminal(host, *args, **env):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [host.program, *args], stdin=theirs, stdout=theirs, stderr=theirs, **host.options(env)
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # the program has closed the terminal
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.replace(b"\r\n", b"\n")


@pytest.mark.users("both")
@pytest.mark.parametrize("state", ["running", "paused", "stopped", "killed", "server killed"])
def test_the_commands_reach_a_sandbox_in_any_state(serve, project, host, state):
    serve("--project", project).call("create_sandbox", name="decoy")
    server = serve("--project", project)
    server.call("create_sandbox", name="work")
    server.output("x=1; sed -i 2s/2/agent/ lines; touch Makefile")
    if state in ("paused", "killed"):
        server.call("pause" if state == "paused" else "kill")
    if state == "server killed":
        server.kill()
    elif state != "running" and state != "paused":
        server.close()

    diff = host.run("diff", "work")
    assert diff.stdout.startswith(b"diff --git a/Makefile"), diff.stderr
    assert b"A Makefile  Warning" in diff.stderr
    assert b"M lines (+1 -1)\n" in host.run("diff", "work", "--stat").stdout
    assert host.run("apply", "work", "--digest", "0" * 32).returncode == 1
    digest = diff.stderr.split(b"Digest: ")[1].split()[0].decode()
    assert host.run("apply", "work", "--digest", digest, "lines").returncode == 0
    assert project.sh("git status --short") == " M lines\n"
    assert project.files()["lines"] == numbers({2: "agent"})

    listed = {
        each["name"]: each for each in json.loads(host.run("ls", "--json").stdout)["sandboxes"]
    }
    assert (listed["work"]["state"] == "ended") == (state == "killed")
    assert f"{project} (main)" in host.run("ls").stdout.decode()
    if state == "running":
        assert server.output("echo $x") == "1\n"


def test_exit_codes_and_messages(agent, project, host):
    agent.call("create_sandbox", name="bare", project="none")
    agent.call("create_sandbox", name="work")
    agent.output("echo agent >README", sandbox_id="work")
    project.sh("echo user >README")
    for args, code, message in [
        (["apply", "work"], 1, b"Conflict in README"),
        (["apply", "work", "READM"], 2, b"no change at 'READM'"),
        (["apply", "work", "--undo", "--branch", "b"], 2, b"only for an apply"),
        (["diff", "bare"], 2, b"has no project"),
        (["diff", "missing"], 2, b"sandpit ls"),
        (["diff", "work", "--principal", "other"], 2, b"--principal"),
        (["diff"], 2, b"Name a sandbox"),
    ]:
        done = host.run(*args)
        assert (done.returncode, done.stdout) == (code, b""), args
        assert message in done.stderr


def test_a_terminal_gets_colour_and_the_pager_but_no_control_characters(agent, host):
    sandbox = agent.bash("printf 'a\\033]0;title\\007\\xc2\\x9b\\n' >$'x\\033c'")["sandbox_id"]
    assert b"+a\033]0;title" in host.run("diff", sandbox).stdout
    shown = on_terminal(host, "diff", sandbox, PAGER="sed 's/^/paged /'")
    assert b"paged \033[32m+a^[]0;title^G<C2><9B>\033[m\n" in shown
    for args in (["diff", sandbox], ["diff", sandbox, "--stat"], ["apply", sandbox]):
        shown = on_terminal(host, *args, PAGER="", NO_COLOR="1")
        assert b"x" in shown
        assert b"\033" not in shown


def test_commands_at_once_on_a_stopped_sandbox_take_turns(agent, host):
    sandbox = agent.bash("touch new")["sandbox_id"]
    agent.close()
    options = host.options(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    commands = [subprocess.Popen([host.program, "diff", sandbox], **options) for _ in range(6)]
    for command in commands:
        assert b"new file mode" in command.communicate(timeout=HANG_TIMEOUT_S)[0]


def test_the_socket_is_its_owners_alone_and_goes_with_its_server(serve, project, host):
    server = serve("--share", host.home)
    server.call("create_sandbox", mounts=[{"host_path": str(project)}])
    (path,) = (host.state / "servers").iterdir()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert (
        server.output(
            f"find / -name {path.name} 2>/dev/null -prune -o -path /usr -prune -o -path /proc -prune -o -type s -name '*.sock' -print; ls {path} 2>/dev/null || :"
        )
        == ""
    )
    server.refusal("denied", "create_sandbox", mounts=[{"host_path": str(host.home)}])
    server.kill()
    later = serve()
    eventually(lambda: not path.exists(), "the killed server's socket is removed")
    later.close()
    assert os.listdir(path.parent) == []


def test_bad_requests_do_not_disturb_the_server(agent, host):
    sandbox = agent.bash("touch new")["sandbox_id"]
    (path,) = (host.state / "servers").iterdir()
    good = {"command": "diff", "sandbox": sandbox, "principal": "local"}

    def send(request):
        client = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        client.settimeout(HANG_TIMEOUT_S)
        client.connect(str(path))
        client.send(json.dumps(request).encode())
        return client

    for request in ("text", {}, good | {"principal": "../x"}, good | {"sandbox": 1}):
        with send(request) as client:
            assert b"changes" not in client.recv(1 << 17)
    for _ in range(80):
        send(good).close()
    with send(good) as client:
        assert json.loads(client.recv(1 << 17))["added"] == 1


def test_config_keeps_the_dot_and_suggests_a_project(host, project):
    for typed, kept in ((".", "."), (".:rw", ".:rw"), ("src", str(project / "src"))):
        snippet = json.loads(
            host.run("config", "cursor", "--project", typed, cwd=project.path).stdout
        )
        assert snippet["mcpServers"]["sandpit"]["args"] == ["serve", "--project", kept]
    assert b"--project ." in host.run("config", "cursor").stderr
