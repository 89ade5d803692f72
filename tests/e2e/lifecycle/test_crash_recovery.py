"""Recovery from an unreliable host: killed servers, full disks and long runs."""

import contextlib
import json
import os
import random
import time
from pathlib import Path

import pytest
from harness import cgroups_of, descendants_of, eventually, marker, pids_with, process_field

pytestmark = pytest.mark.no_pool


def load_until_killed(server, chance, round_number, word):
    """Returns the acknowledged work, and the sandbox's cgroups."""
    calls = {server.start("create_sandbox", name="work"): None}
    server.start(
        "run_code", language="bash", code=f"setsid sleep {word} & sleep {word}", background=True
    )
    for step in range(12):
        name = f"{round_number}-{step}"
        tool = chance.choice(["write_file"] * 4 + ["snapshot", "run_code", "pause"])
        arguments = {
            "write_file": {"path": name, "content": name * 999},
            "snapshot": {"name": name},
            "run_code": {"code": f"open('{name}', 'w').write('{name}' * 999)"},
            "pause": {},
        }[tool]
        calls[server.start(tool, sandbox_id="work", **arguments)] = (tool, name)

    # Do not wait for cells, because a later pause may block them.
    awaitable = [each for each, call in calls.items() if not call or call[0] != "run_code"]
    if chance.random() < 0.8:
        server.unclaimed.append(server.response(chance.choice(awaitable)))
    time.sleep(chance.random() ** 2 * 0.03)
    groups = set()
    for pid in descendants_of(server.pid):
        with contextlib.suppress(OSError):
            groups |= cgroups_of(pid)
    server.kill()
    lines = [line for line in iter(server.incoming.get, None) if line.endswith(b"\n")]
    answers = [
        each for each in (*server.unclaimed, *map(json.loads, lines)) if calls.get(each["id"])
    ]
    assert not any(each["result"]["isError"] for each in answers), answers
    return [calls[each["id"]] for each in answers], groups


@pytest.mark.needs("durable")
@pytest.mark.users("both")
def test_killed_server_loses_no_data_and_leaves_no_processes(host, serve, endurance):
    chance, word, written, saved = random.Random(1), marker(), set(), 0
    mounts = Path("/proc/self/mountinfo").read_text()
    for round_number in range(200 if endurance else 15):
        acknowledged, groups = load_until_killed(serve(), chance, round_number, word)
        eventually(lambda: not pids_with(word), "its processes have died")
        written |= {name for tool, name in acknowledged if tool in ("write_file", "run_code")}

        server = serve()
        server.call("create_sandbox", name="work")
        whole = "import os; print(*(n for n in os.listdir() if open(n).read() == n * 999))"
        assert set(server.python(whole)["stdout"].split()) >= written
        listed = [each["name"] for each in server.call("list_sandboxes")["snapshots"]]
        assert set(listed) >= {name for tool, name in acknowledged if tool == "snapshot"}
        for name in listed:
            server.call(
                "kill",
                sandbox_id=server.call("create_sandbox", from_snapshot=name)["sandbox_id"],
                delete_files=True,
            )
            server.call("snapshot", action="delete", name=name)
            saved += 1
        eventually(lambda groups=groups: not any(map(Path.exists, groups)), "its groups are gone")
        assert server.close() == 0
    assert written and saved, "else this shows nothing"
    assert str(host.home) not in Path("/proc/self/mountinfo").read_text().replace(mounts, "")


@pytest.mark.needs("host")
def test_a_full_disk_gives_clear_errors_and_corrupts_nothing(host, serve):
    state = host.home / "small"
    state.mkdir()
    script = f'mount -t tmpfs -o size=6m none {host.own(state)} && exec "$@"'
    own_user = ["--map-user=1000", "--map-group=1000"]
    wrapper = ["unshare", "-Urm", "sh", "-c", script, "-", "unshare", *own_user]
    server = serve("--state-dir", state, wrapper=wrapper)
    server.call("create_sandbox", name="work")
    server.output("echo old >f; head -c 1M /dev/urandom >ballast")
    server.call("snapshot", name="good")
    server.output("head -c 1M /dev/urandom >ballast")

    for tool, arguments in (
        ("write_file", {"path": "f", "content": "x" * 9999}),
        ("snapshot", {"name": "good"}),
        ("snapshot", {"action": "restore"}),
        ("create_sandbox", {"name": "other"}),
    ):
        # A failure can free a page, as an outdated record is then deleted.
        assert "No space left" in server.bash("cat /dev/zero >>/tmp/filler").text
        assert "No space left" in server.refusal("limit", tool, **arguments), tool
    assert server.output("cat f; rm /tmp/filler; echo new >f") == "old\n"
    server.call("snapshot", action="restore", name="good")
    assert server.output("cat f") == "old\n" and server.states() == {"work": "running"}


def test_ls_and_gc(host, serve, scratch):
    canary = scratch / "canary"
    canary.mkdir()
    (canary / "file").touch()
    host.own(canary)
    server = serve()
    old = server.call("create_sandbox", name="old")["sandbox_id"]
    server.call("snapshot")
    server.call("snapshot", name="named")
    server.value(
        f"import os; os.symlink('{canary}', 'link')\n"
        "for _ in range(3000): os.mkdir('d'); os.chdir('d')\n"
        "open('f', 'w').close(); os.chmod('.', 0); os.chmod('/workspace/d', 0)"
    )
    server.call("kill")
    live = server.call("create_sandbox", name="live")["sandbox_id"]
    damaged = host.state / "sandboxes/sb-0000000000"
    damaged.mkdir()
    (damaged / "sandbox.json").write_text("{\x1b[2J")
    host.own(damaged)

    listed = json.loads(host.run("ls", "--json").stdout)
    states = {each["sandbox_id"]: each["state"] for each in listed["sandboxes"]}
    assert states == {old: "ended", live: "running", damaged.name: "unreadable"}
    assert {each["name"] for each in listed["snapshots"]} == {old, "named"}
    rows = [line.split() for line in host.run("ls").stdout.decode().splitlines()]
    assert [live, "live", "local", "running"] in [row[:4] for row in rows]

    assert host.run("gc").stdout.startswith(b"Removed: 0 sandboxes, 0 snapshots")
    assert host.run("gc", "--retention", "0").stdout.startswith(
        b"Removed: 1 sandboxes, 1 snapshots"
    )
    assert {each.name for each in (host.state / "sandboxes").iterdir()} == {live, damaged.name}
    assert [each.name for each in (host.state / "snapshots/local").iterdir()] == ["named"]
    assert not list((host.state / "trash").iterdir()) and (canary / "file").exists()
    assert server.output("echo alive") == "alive\n"


MIXED_CALLS = [
    *[("run_code", {"code": "x = [0] * 1000; print(len(x))"})] * 3,
    *[("run_code", {"language": "bash", "code": "echo out; echo error >&2; false"})] * 4,
    ("run_code", {"language": "bash", "code": "seq 20000"}),
    ("run_code", {"language": "bash", "code": "sleep 300", "background": True, "wait_s": 0}),
    ("run_code", {"language": "bash", "code": "sleep 300", "timeout_s": 0.001, "tty": True}),
    *[("write_file", {"path": "f", "content": "text\n" * 99})] * 2,
    *[("read_file", {"path": "f"})] * 2,
    ("edit_file", {"path": "f", "old_text": "text", "new_text": "word", "replace_all": True}),
    ("wait_process", {"process_id": "p-0000000000"}),
    ("expose_port", {"port": 8000, "wait_s": 0}),
    ("run_code", {"nonsense": 1}),
    ("pause", {}),
    ("snapshot", {}),
    ("snapshot", {"action": "restore"}),
]


def run_one_sandbox(server, chance):
    sandbox = server.call("create_sandbox")["sandbox_id"]
    calls = [
        server.start(tool, sandbox_id=sandbox, **arguments)
        for tool, arguments in chance.choices(MIXED_CALLS, k=16)
    ]
    calls.append(server.start("read_file", sandbox_id=sandbox, path="."))  # it ends any pause
    for result in map(server.finish, calls):
        assert result.get("error", {}).get("code") in (None, "not_found", "invalid_argument"), (
            result
        )
    server.call("list_sandboxes")
    server.finish(server.start("snapshot", action="delete", name=sandbox))
    server.call("kill", sandbox_id=sandbox, delete_files=True)


@pytest.mark.users("both")
def test_soak(serve, endurance):
    """Each sandbox gets 20 calls. Under the sanitizers, the server's exit code shows any leak."""
    quarantine = {"ASAN_OPTIONS": "quarantine_size_mb=1"}
    server, chance = serve(env=quarantine), random.Random(1)

    def footprint():
        descriptors = len(os.listdir(f"/proc/{server.pid}/fd"))
        return descriptors, int(process_field(server.pid, "RssAnon")) // 1024

    for _ in range(100 if endurance else 30):
        run_one_sandbox(server, chance)
    descriptors, mib = footprint()
    descriptors += 8  # the audit log's descriptors come and go
    for _ in range(400 if endurance else 30):
        run_one_sandbox(server, chance)
    eventually(lambda: footprint()[0] <= descriptors, "descriptors are back where they were")
    assert footprint()[1] <= mib + 8
    eventually(lambda: not descendants_of(server.pid), "no start image is being made either")
