"""Pausing and resuming a sandbox."""

import os
import signal
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from harness import children_of, eventually, marker, pids_with

ECHO = """
import socket
listener = socket.create_server(('127.0.0.1', 8000)); print('up')
while peer := listener.accept()[0]:
    while data := peer.recv(9): peer.send(data)
"""


@pytest.fixture(params=[(), ("--no-cgroups",)], ids=["usual", "signals"])
def flags(request):
    return request.param


def cpu_time(pid):
    return Path(f"/proc/{pid}/schedstat").read_text().split()[0]


def uses_no_cpu(pid):
    before = cpu_time(pid)
    time.sleep(0.3)
    return cpu_time(pid) == before


@pytest.mark.needs("linux")
def test_paused_sandbox_runs_nothing_until_the_next_call(serve, flags):
    server, word = serve(*flags), marker()
    server.call("create_sandbox", name="work")
    server.python("x = 1")
    server.bash(
        f"setsid bash -c 'echo up; while :; do :; done' {word}", background=True, until="up"
    )
    (spinner,) = pids_with(word)
    assert not uses_no_cpu(spinner)
    for _ in range(2):
        assert server.call("pause")["state"] == "paused"
    eventually(lambda: uses_no_cpu(spinner), "it is frozen")
    assert server.states() == {"work": "paused"} and uses_no_cpu(spinner)

    result = server.python("x")
    assert (result.text, result["state"]) == ("ok\n=> 1", "kept")
    assert server.states() == {"work": "running"} and not uses_no_cpu(spinner)


def test_pause_suspends_idle_timeout_and_time_limits(serve, flags):
    server = serve("--idle-timeout", 2, *flags)
    server.call("create_sandbox", name="work")
    server.bash("true")
    started = server.bash("until [ -e go ]; do sleep 0.01; done", timeout_s=3, wait_s=0)
    server.call("pause")
    time.sleep(3.5)
    assert server.states() == {"work": "paused"}
    server.call("write_file", path="go", content="")
    assert server.wait(started)["status"] == "ok"

    endless = server.bash("sleep 300", timeout_s=1, wait_s=0)
    server.call("pause")
    assert server.wait(endless)["status"] == "timeout"


def test_a_pause_ends_with_the_retention_time(serve):
    server = serve("--idle-timeout", 1, "--retention", 1)
    server.call("create_sandbox", name="work")
    server.call("pause")
    eventually(lambda: server.states().get("work") != "paused", "it has stopped")


@pytest.mark.core
@pytest.mark.brief
def test_traffic_resumes_a_paused_sandbox(serve, flags):
    server = serve(*flags)
    server.python(ECHO, background=True, until="up")
    url = urlsplit(server.call("expose_port", port=8000)["url"])
    server.call("pause")
    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        for word in (b"new", b"open"):
            connection.send(word)
            assert connection.recv(9) == word
            assert list(server.states().values()) == ["running"]
            server.call("pause")
    assert list(server.states().values()) == ["paused"]


@pytest.mark.parametrize(
    "how", ["process", "sandbox", pytest.param("agent", marks=pytest.mark.needs("host")), "server"]
)
@pytest.mark.no_pool
@pytest.mark.needs("linux")
def test_a_paused_sandbox_can_be_killed(serve, backend, flags, how):
    if how == "server" and backend.account:
        pytest.skip("a hosted sandbox is left to its time-out, or to gc")
    server, word = serve(*flags), marker()
    started = server.bash(f"echo up; sleep {word}", background=True, until="up")
    eventually(lambda: pids_with(word), "it runs")
    server.call("pause")
    if how == "server":
        server.kill()
    elif how == "agent":
        os.kill(children_of(server.pid)[0], signal.SIGKILL)
    else:
        server.call("kill", process_id=started["process_id"] if how == "process" else None)
    eventually(lambda: not pids_with(word), "it has died")


@pytest.mark.parametrize("how", ["cancel", "kill"])
def test_a_pause_lets_a_stop_finish(serve, flags, how):
    server = serve(*flags)
    code = "import time; x = 1\ntry: open('up', 'w'); time.sleep(300)\nfinally: time.sleep(0.2); open('down', 'w')"
    call = server.start("run_code", code=code, wait_s=0 if how == "kill" else 50)
    server.output("until [ -e up ]; do sleep 0.01; done")
    if how == "kill":
        call = server.start("kill", process_id=server.finish(call)["process_id"])
    else:
        server.cancel(call)
        server.request("ping")
    server.call("pause")
    assert server.call("list_sandboxes")["sandboxes"][0]["processes"] == []
    assert server.value("x") == "1"


def test_shell_on_a_terminal_is_unaffected_by_pause(serve, flags):
    server = serve(*flags)
    started = server.bash("bash --norc -i", tty=True, stdin="python3 -q\n", until=">>> ")
    server.call("pause")
    result = server.wait(started, stdin="print(6 * 7)\n", until="42\n", wait_s=20)
    assert "42\n" in result["stdout"] and "Stopped" not in result["stdout"]


def test_a_process_that_was_stopped_before_a_pause_stays_stopped(serve, flags):
    server = serve(*flags)
    state = "until grep -q '^State:.T' /proc/$a/status; do sleep 0.01; done"
    server.output(f"sleep 300 & a=$!; sleep 300 & b=$!; kill -STOP $a; {state}")
    server.call("pause")
    assert server.output("grep -c '^State:.T' /proc/{$a,$b}/status -h || true") == "1\n0\n"
