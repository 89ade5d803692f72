"""The real server against a misbehaving guest agent, tests/mocks/scripted_agent.py."""

import shutil
from pathlib import Path

import pytest
from harness import children_of, eventually

pytestmark = [pytest.mark.no_pool, pytest.mark.needs("host")]


@pytest.fixture
def scripted(host, serve, programs, scratch):
    for name in ("mocks/scripted_agent.py", "support/wire.py"):
        shutil.copy(Path(__file__).parents[2] / name, scratch)
    host.program = programs / "sandpit-scripted"
    env = {"SCRIPTED_AGENT": str(scratch / "scripted_agent.py")}
    return lambda *flags, **more: serve("--backend", "scripted", *flags, env={**env, **more})


@pytest.mark.parametrize(
    "act",
    [
        "garbage",
        "unknown channel",
        "not json",
        "unknown status",
        "torn pieces",
        "unknown event",
        "flood",
        "never stops",
    ],
)
def test_protocol_violation_kills_only_that_sandbox(scripted, act):
    server = scripted()
    for name in ("bad", "good"):
        server.call("create_sandbox", name=name)
    message = server.refusal("internal", "run_code", code=act, timeout_s=0.1, sandbox_id="bad")
    assert "The sandbox was ended" in message
    eventually(lambda: len(children_of(server.pid)) == 1, "its agent has been killed")

    good = server.python("honest", sandbox_id="good")
    assert good["stdout"] == "fine" and "restarted" not in good
    assert server.python("honest", sandbox_id="bad")["restarted"] is True


def test_stalled_guest_blocks_no_other_and_can_be_killed(scripted, host, scratch):
    stalled = scratch / "scripted_agent.py.stalled"
    stalled.mkdir()
    host.own(stalled)
    server = scripted()
    for name in ("bad", "good"):
        server.call("create_sandbox", name=name)
    calls = [server.start("run_code", code="stalls", sandbox_id="bad")]
    eventually(lambda: list(stalled.iterdir()), "it has stopped reading")
    calls.append(server.start("write_file", path="f", content="x" * 2**22, sandbox_id="bad"))
    calls.append(server.start("snapshot", sandbox_id="bad"))
    assert server.python("honest", sandbox_id="good")["stdout"] == "fine"
    server.call("kill", sandbox_id="bad")
    assert all(server.finish(call).is_error for call in calls)
    assert len(children_of(server.pid)) == 1


def test_invalid_archive_is_not_stored(scripted):
    server = scripted()
    assert "interrupted" in server.refusal("unavailable", "snapshot")
    assert server.call("list_sandboxes")["snapshots"] == []


def test_guest_of_another_version_is_refused(scripted):
    assert "hello" in scripted(SCRIPTED_PROTOCOL="2").refusal("internal", "create_sandbox")


def test_an_indirect_stream_gets_heartbeats(scripted):
    assert scripted().python("await heartbeat")["stdout"] == "fine"


def test_replies_that_arrive_together_keep_their_order(scripted):
    """The first call's launch notice depends on the setup reply, which arrives just before."""
    server = scripted()
    calls = [
        server.start("run_code", code=code) for code in ["answer with the next"] * 3 + ["honest"]
    ]
    assert [server.receive()["id"] for _ in calls] == calls


def test_tree_with_forged_names_cannot_escape(scripted, host):
    share = host.home / "share"
    share.mkdir()
    server = scripted("--share", f"{host.own(share)}:rw")
    for name in ("../escaped", "..", "a/b", f"{share}/absolute"):
        server.refusal("invalid_argument", "copy_files", direction="out", host_path="d", path=name)
    server.call("copy_files", direction="out", host_path="d", path="honest")
    assert list(share.rglob("*")) == [share / "d", share / "d/honest"]
    assert (share / "d/honest").stat().st_mode & 0o7777 == 0o755


def start_stalled_copies(scripted, host, count):
    """The scripted guest agent never answers a copy into the sandbox."""
    (share := host.home / "share").mkdir()
    (share / "f").write_text("x")
    server = scripted("--share", host.own(share))
    server.call("create_sandbox", name="stalled")
    arguments = {"direction": "in", "host_path": "f", "path": "f", "sandbox_id": "stalled"}
    return server, [server.start("copy_files", **arguments) for _ in range(count)]


@pytest.mark.parametrize("tool", ["pause", "snapshot"])
def test_cancelled_call_behind_stalled_copy_blocks_no_other(scripted, host, tool):
    server, _ = start_stalled_copies(scripted, host, 1)
    waiting = [server.start(tool) for _ in range(2)]
    later = server.start("run_code", code="honest")
    for call in reversed(waiting):
        server.cancel(call)
    assert server.finish(later)["stdout"] == "fine"
    assert server.states() == {"stalled": "running"}
    server.call("kill")


def test_stalled_copies_queue_without_blocking_other_sandboxes(scripted, host):
    server, copies = start_stalled_copies(scripted, host, 50)
    server.call("create_sandbox", name="other")
    assert "interrupted" in server.refusal("unavailable", "snapshot", sandbox_id="other")
    assert len(children_of(server.pid)) <= 2 + 8  # the two guest agents, and the running copies
    server.cancel(copies.pop())
    server.call("kill", sandbox_id="stalled")
    assert {server.finish(call)["error"]["code"] for call in copies} == {"expired"}


def test_long_path_in_a_reply_is_not_echoed(scripted):
    server = scripted()
    result = server.finish(server.start("read_file", path="long.png"))
    assert result.images == []
    assert server.python("honest")["stdout"] == "fine"
