"""`sandpit shell`, and progress, on a real terminal."""

import json
import os
import signal

import pytest
from harness import eventually, marker, pids_with

pytestmark = pytest.mark.needs("host")


def sandboxes(host):
    return json.loads(host.run("ls", "--json").stdout)["sandboxes"]


def test_shell_and_mcp_client_share_files(serve, host, terminal):
    server = serve()
    server.call("create_sandbox", name="work", env={"COLOUR": "green"})
    server.call("write_file", path="note", content="from the agent\n", sandbox_id="work")
    server.close()

    shell = terminal("shell", "work")
    shell.expect("work:/workspace")
    assert shell.output_of("cat note; echo $COLOUR $TERM") == "from the agent\r\ngreen xterm\r\n"
    shell.type("echo from a person >note; exit 7\r")
    assert shell.wait() == 7
    assert serve().output("cat note", sandbox_id="work") == "from a person\n"


def test_keys_and_window_size_reach_the_program(host, terminal):
    """Each step waits for output, because bash drops input while it switches terminal modes."""

    def echoes(word):
        shell.type(f"{word}\r")
        shell.expect(word.upper())

    shell = terminal("shell")
    shell.expect("sandpit:/workspace")
    assert shell.output_of("stty size") == "24 80\r\n"
    shell.expect("sandpit:/workspace")
    shell.resize(50, 132)
    shell.expect("sandpit:/workspace")  # drawn again
    assert shell.output_of("stty size") == "50 132\r\n"

    shell.type("echo ready$((1)); sed -u 's/.*/\\U&/'\r")
    shell.expect("ready1")
    echoes("running")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.expect("sandpit:/workspace")
    shell.type("fg\r")
    shell.expect("sed -u")
    echoes("resumed")
    shell.type("\x03")
    shell.expect("sandpit:/workspace")
    shell.type("\x04")
    assert shell.wait() == 130 and sandboxes(host) == []


def test_signal_restores_the_terminal_and_keeps_the_files(host, terminal):
    shell, word = terminal("shell", "new"), marker()
    shell.expect("this one is new")
    shell.expect("new:/workspace")
    shell.type(f"echo kept >file; sleep {word}\r")
    eventually(lambda: pids_with(word), "it sleeps")
    shell.process.send_signal(signal.SIGTERM)
    assert shell.wait() == 143
    eventually(lambda: not pids_with(word), "it has ended")
    assert host.run("shell", "new", input=b"cat file").stdout == b"kept\n"


@pytest.mark.parametrize(
    ("name", "code", "hint"), [("a'b", 2, b"A name has"), ("sb-0123456789", 125, b"sandpit ls")]
)
def test_a_wrong_name_makes_no_sandbox(host, name, code, hint):
    done = host.run("shell", name)
    assert done.returncode == code and hint in done.stderr and sandboxes(host) == []


def test_progress_shows_on_a_terminal_and_is_erased(host, terminal):
    (skopeo := host.home / "skopeo").write_text("#!/bin/sh\nread line <~/gate; exit 1\n")
    skopeo.chmod(0o755)
    os.mkfifo(host.home / "gate", 0o666)
    host.own(host.home)
    pull = terminal("image", "pull", "registry.test/slow")
    pull.expect("Pulling registry.test/slow (")
    (host.home / "gate").write_text("\n")
    assert pull.expect("sandpit: ").endswith("\r\x1b[K") and pull.wait() == 1
