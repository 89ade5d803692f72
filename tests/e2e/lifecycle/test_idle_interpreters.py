"""An idle sandbox's interpreters are sent SIGSTOP, so that the watchdog need not poll them."""

import time

import pytest
from harness import children_of, eventually, interpreters_are_stopped, process_field

pytestmark = [pytest.mark.no_pool, pytest.mark.needs("host")]

# Long enough for an interpreter to go idle and for the watchdog to notice.
LONG_IDLE_S = 2


def test_idle_sandbox_has_no_wakeups_and_keeps_its_state(server):
    server.python("x = 1")
    server.bash("y=2")
    (agent,) = children_of(server.pid)

    def stays_asleep():
        before = process_field(agent, "voluntary_ctxt_switches")
        time.sleep(1.2)
        return process_field(agent, "voluntary_ctxt_switches") == before

    eventually(lambda: interpreters_are_stopped(server), "it dozes")
    eventually(stays_asleep, "its agent has stopped watching")
    assert server.output("echo $y; ps -eo state= | grep -c T || :") == "2\n0\n"
    eventually(lambda: interpreters_are_stopped(server), "it dozes again")
    assert server.python("import os; os.abort()")["state"] == "rolled_back"
    assert server.value("x") == "1"


@pytest.mark.parametrize(
    "code",
    [
        "threading.Timer(DELAY, mark).start()",
        "signal.signal(signal.SIGALRM, mark); signal.alarm(DELAY)",
        "asyncio.get_running_loop().call_later(await asyncio.sleep(0, DELAY), mark)",
        "subprocess.Popen(f'sleep {DELAY}; touch done', shell=True)",
    ],
    ids=["thread", "alarm", "task", "child"],
)
def test_background_work_of_a_cell_continues_between_calls(host, server, code):
    server.python(
        "import asyncio, signal, subprocess, threading\n"
        f"DELAY, mark = {LONG_IDLE_S}, lambda *_: open('done', 'w').close()"
    )
    result = server.python(code)
    assert result["status"] == "ok"
    files = host.state / "sandboxes" / result["sandbox_id"] / "files"
    eventually((files / "workspace/done").exists, "it is done")


# A kernel timer sends SIGCONT, and the first handler to run then allocates memory.
WAKE_BY_TIMER = f"""
import ctypes, os, signal, struct, time
libc = ctypes.CDLL(None)
for number in (signal.SIGCONT, signal.SIGUSR2):
    timer = ctypes.c_void_p()
    event = struct.pack("Pii48x", 0, number, 0)
    assert libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, 0, struct.pack("4l", 0, 0, {LONG_IDLE_S * 2}, 0), None) == 0

def hog(*_):
    held = b"x" * 300_000_000
    while time.monotonic() < give_up:
        pass

give_up = time.monotonic() + 60
signal.signal(signal.SIGUSR2, hog);
"""


def test_self_waking_code_is_monitored_again(serve):
    server = serve("--no-cgroups", "--no-standby", "--memory-mb", 100)
    assert server.python(WAKE_BY_TIMER)["status"] == "ok"
    (agent,) = children_of(server.pid)
    eventually(lambda: len(children_of(agent)) == 1, "Python has been killed", seconds=30)
    assert server.python("1")["limits_met"] == ["memory_mb"]
