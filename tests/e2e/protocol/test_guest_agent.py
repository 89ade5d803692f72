"""The guest agent alone on a socket pair, as on backends where it is not pid 1."""

import io
import itertools
import json
import os
import socket
import subprocess
import time

import pytest
from harness import HANG_TIMEOUT_S, SYSTEM_PATH, eventually, marker, pids_with, process_field

from wire import DATA, END, NOTE, OPEN, RESET, frame, frames, read_text_line, text_line

pytestmark = pytest.mark.needs("host")

JOB = "p-0000000000"


class Agent:
    def __init__(self, program, folder, *flags, fds=(), on_stdio=False):
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(HANG_TIMEOUT_S)
        folders = [f"--{name}={folder / name}" for name in ("workspace", "logs", "runtime")]
        stream = {"stdin": theirs, "stdout": theirs} if on_stdio else {}
        with theirs:
            self.process = subprocess.Popen(
                [program, *folders, *flags, *([] if on_stdio else [f"--fd={theirs.fileno()}"])],
                pass_fds=[*fds, *([] if on_stdio else [theirs.fileno()])],
                env={"PATH": SYSTEM_PATH, "ASAN_OPTIONS": f"log_path={folder}/sanitizer"},
                **stream,
            )
        self.input = self.socket.makefile("rb")
        self.frames = frames(self.input)
        self.channels = itertools.count(1, 2)

    def request(self, op, body=b"", **args):
        channel, received = next(self.channels), b""
        opening = frame(OPEN, channel, {"op": op, **args})
        self.socket.sendall(opening + frame(DATA, channel, body) + frame(END, channel))
        for kind, _, payload in (each for each in self.frames if each[1] == channel):
            if kind == RESET:
                return payload
            if kind == END:
                return {**json.loads(payload), "body": received}
            received += payload
        raise EOFError

    def bash(self, code, wait_ms=HANG_TIMEOUT_S * 1000):
        return self.request("run", code.encode(), job=JOB, language="bash", wait_ms=wait_ms)

    def heartbeat(self):
        self.socket.sendall(frame(NOTE, 0, {"event": "heartbeat"}))

    def last_events(self):
        return [json.loads(note)["event"] for _, channel, note in self.frames if channel == 0]

    def start_sleeper(self):
        word = marker()
        self.request("setup")
        self.bash(f"(setsid sleep {word} &)")
        return eventually(lambda: pids_with(word), "it runs")[0], word

    def close(self):
        self.input.close()
        self.socket.close()
        return self.process.wait(HANG_TIMEOUT_S)


@pytest.fixture
def start(programs, scratch):
    agents = []

    def start(*flags, **options):
        folder = scratch / str(len(agents))
        folder.mkdir()
        agents.append(Agent(programs / "sandpit-agent", folder, *flags, **options))
        return agents[-1]

    yield start
    assert [agent.close() for agent in agents] == [0] * len(agents)


@pytest.mark.parametrize("on_stdio", [False, True])
def test_handshake_then_a_cell(start, on_stdio):
    agent = start(on_stdio=on_stdio)
    kind, channel, payload = next(agent.frames)
    hello = json.loads(payload)
    assert (kind, channel, hello["event"], hello["protocol"]) == (NOTE, 0, "hello", 1)
    assert {"run", "read", "freeze"} <= set(hello["features"])
    assert agent.request("setup")["languages"][:2] == ["python", "bash"]
    assert agent.bash("cat; ls /proc/self/fd | xargs")["body"] == b"\1\0\0\0\x080 1 2 3\n"
    assert b"no request 'nonsense'" in agent.request("nonsense")


def test_closing_the_stream_kills_only_the_sandboxs_processes(start):
    agent, neighbour = start(), start()
    (_, ours), (_, theirs) = agent.start_sleeper(), neighbour.start_sleeper()
    assert agent.close() == 0
    assert not pids_with(ours) and pids_with(theirs)


def test_stop_spares_same_job_number_in_another_guest(start):
    words = {start(): marker(), start(): marker()}
    for agent, word in words.items():
        agent.request("setup")
        agent.bash(f"setsid sleep {word} & wait", wait_ms=0)
        eventually(lambda word=word: pids_with(word), "it runs")
    assert agent.request("stop", job=JOB)["killed"] is True
    assert [bool(pids_with(word)) for word in words.values()] == [True, False]


def test_heartbeats_renew_the_lease(start):
    agent = start("--lease-ms=2000")
    _, word = agent.start_sleeper()
    for _ in range(30):
        agent.heartbeat()
        time.sleep(0.1)
    assert pids_with(word)
    assert agent.process.wait(HANG_TIMEOUT_S) == 0
    assert not pids_with(word)
    assert "lease_expired" in agent.last_events()


def test_goodbye_ends_the_guest_with_the_stream_still_open(start):
    agent = start()
    _, word = agent.start_sleeper()
    agent.socket.sendall(frame(NOTE, 0, {"event": "goodbye"}))
    assert agent.process.wait(HANG_TIMEOUT_S) == 0 and not pids_with(word)
    assert "lease_expired" not in agent.last_events()


def test_guest_exits_cleanly_while_dead_shells_pipes_are_open(start):
    agent, word = start(), marker()
    agent.request("setup")
    agent.bash(f"(setsid sleep {word} &); kill -9 $$")
    assert agent.close() == 0 and not pids_with(word)


def test_freezing_by_signal(start):
    agent = start()
    pid, word = agent.start_sleeper()
    for frozen, state in ((True, "T"), (False, "S"), (True, "T")):
        agent.request("freeze", frozen=frozen)
        eventually(lambda state=state: process_field(pid, "State") == state, f"it is in {state}")
    agent.close()
    assert not pids_with(word)


def test_only_children_join_the_cgroups_and_exit_thaws_them(start, scratch):
    """Plain files take the place of the cgroup's files."""
    with (scratch / "procs").open("w") as procs, (scratch / "freezer").open("w") as freezer:
        fds = [procs.fileno(), freezer.fileno()]
        agent = start(f"--join={fds[0]}", f"--freezer={fds[1]}", fds=fds)
    agent.request("setup")
    assert (scratch / "procs").read_text() == ""
    assert os.fsencode(scratch / "procs") not in agent.bash("ls -l /proc/$$/fd")["body"]
    assert (scratch / "procs").read_text() == "0"
    agent.request("freeze", frozen=True)
    agent.close()
    assert (scratch / "freezer").read_text() == "FROZENTHAWED"


def test_text_transport_survives_lost_and_duplicated_lines(start):
    agent = start("--text")
    lines = (read_text_line(line) for line in agent.input if line.strip())
    hello = next(lines)

    request = frame(OPEN, 1, {"op": "setup"}) + frame(END, 1)
    first, second = text_line(0, 0, request[:9]), text_line(9, 0, request[9:])
    agent.socket.sendall(second + first[:20] + b"\n" + first + first + second)
    received = hello[2]
    for offset, confirmed, data in lines:
        received = received[:offset] + data
        if b"languages" in received:
            assert confirmed == len(request)
            break
    assert [kind for kind, _, _ in frames(io.BytesIO(received))] == [NOTE, END]
    agent.socket.sendall(text_line(len(request), 0, frame(NOTE, 0, {"event": "goodbye"})))
