"""The log of connections, calls and lifecycle events, and the command that reads it."""

import contextlib
import datetime
import hashlib
import json
import os
import sqlite3
import stat
import subprocess

import pytest
from harness import eventually

pytestmark = pytest.mark.users("either")


def database(host, name="audit.db"):
    return contextlib.closing(sqlite3.connect(host.state / name, isolation_level=None))


def test_connection_entry_is_complete_while_open_and_after_a_kill(host, outside):
    def answer(connection):
        connection.recv(3)
        connection.sendall(bytes(5))
        connection.recv(1)

    tcp = outside.tcp(answer)
    server = outside.serve(tcp.at("*.test"), tcp.at(outside.address))
    box = server.call("create_sandbox", name="work")["sandbox_id"]
    server.value(f"import socket; c = socket.create_connection(('db.test', {tcp.port}))")
    server.value("c.send(bytes(3)); c.recv(5)")
    eventually(lambda: outside.audit(count=1)[0]["bytes_in"], "the counts are written")
    server.kill()

    (entry,) = outside.audit()
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(entry.pop("time"))
    assert 0 <= age.total_seconds() < 600
    assert entry == {
        "kind": "egress",
        "sandbox_id": box,
        "name": "work",
        "principal": "local",
        "host": "db.test",
        "port": tcp.port,
        "address": outside.address,
        "verdict": "allowed",
        "rule": tcp.at("*.test"),
        "reason": None,
        "bytes_out": 3,
        "bytes_in": 5,
    }
    assert {stat.S_IMODE(each.stat().st_mode) for each in host.state.glob("audit.db*")} == {0o600}


def test_log_is_filtered_by_sandbox_host_verdict_and_time(host, outside):
    assert b"no state folder" in host.run("audit").stderr
    outside.serve().close()
    assert host.run("audit").stdout == b"Nothing in the log matches.\n"
    web = outside.web({"/": b""})
    first, second = outside.serve(web.at("api.test")), outside.serve()
    one = first.call("create_sandbox", name="one")["sandbox_id"]
    first.output(f"curl -s http://{web.at('api.test')} http://a.evil.test")
    odd = r"\0\1\1\0\0\1\0\0\0\0\0\0\3c d\4evil\4test\0\0\1\0\1"
    second.bash("curl -s http://b.evil.test:81; exec 3<>/dev/udp/127.0.0.1/53")
    second.bash(f"printf '{odd}' >&3; head -c 1 <&3")
    second.close()
    times = [entry["time"] for entry in outside.audit(count=4)]

    def hosts(*flags):
        return "".join(entry["host"][0] for entry in outside.audit(*flags))

    assert hosts("--sandbox", "one") == hosts("--sandbox", one) == "aa"
    assert hosts("--sandbox", "' OR 1 --") == ""
    assert hosts("--host", "*.evil.test").startswith("abc")
    assert hosts("--host", "B.evil.test.") == hosts("--host", "*:81") == "b"
    assert hosts("--verdict", "Allowed") == hosts("--host", "127.0.0.0/8") == "a"
    assert b"once" in host.run("audit", "--host", "a.test", "--host", "b.test").stderr
    assert hosts("--since", "1h", "--until", times[2]) == "aa"
    assert hosts("--since", times[2], "--verdict", "denied").startswith("bc")
    assert hosts("--until", "2 days") == hosts("--since", "2999-01-01") == ""
    for flags in (["--since", "soon"], ["--verdict", "maybe"], ["--host", "http://a"]):
        done = host.run("audit", *flags)
        assert (done.returncode, flags[1].encode() in done.stderr) == (2, True)

    with database(host) as connection:
        connection.execute("UPDATE log SET reason = ?", ["\x1b[2J\nforged"])
    heading, *rows = host.run("audit", "--kind", "egress").stdout.decode().splitlines()
    assert heading.split()[:5] == ["TIME", "PRINCIPAL", "SANDBOX", "WHAT", "OUTCOME"]
    assert f"allowed    {web.at('api.test')}, at {outside.address}" in rows[0]
    assert all(row.endswith(" ?[2J forged") for row in rows)


def test_a_flood_of_refusals_is_counted_but_not_all_listed(outside):
    server = outside.serve()
    flood = """
import contextlib, socket
for n in range(5000):
    with contextlib.suppress(OSError):
        socket.gethostbyname(f'{n}.evil.test')
"""
    result = server.python(flood)
    assert result["blocked_hosts"][-1] == "4999.evil.test"
    assert len(result.text) < 1000

    def counted():
        entries = outside.audit()
        summed = [int(entry["reason"].split()[0]) for entry in entries if entry["host"] == "*"]
        return summed and len(entries) - len(summed) + sum(summed) == 5000

    eventually(counted, "each is listed or counted")


def test_connections_are_refused_while_the_log_is_unwritable(host, outside):
    web = outside.web({"/": b"hello"})
    fetch = f"curl -s http://{web.at('api.test')}"
    outside.serve("api.test").close()
    with database(host) as connection:
        connection.execute("PRAGMA user_version = 2")
    assert b"newer sandpit" in host.run("audit").stderr

    server = outside.serve(web.at("api.test"))
    eventually(lambda: "newer sandpit" in server.log.read_text(), "the server has complained")
    assert "audit log cannot be written" in server.output(fetch)
    assert web.requests == []
    (host.state / "audit.db").unlink()
    eventually(lambda: server.output(fetch) == "hello", "it has made a new log")
    assert outside.audit(count=2)[0]["verdict"] == "failed"


def test_moved_log_is_recreated_and_locked_log_is_awaited(host, outside):
    web = outside.web({"/": b"hello"})
    server, fetch = outside.serve(web.at("api.test")), f"curl -s http://{web.at('api.test')}"
    server.output("curl -s http://first.test")
    outside.audit(count=1)
    (host.state / "audit.db").rename(host.state / "old.db")
    server.output("curl -s http://second.test")
    assert [entry["host"] for entry in outside.audit(count=1)] == ["second.test"]
    assert server.close() == 0
    server = outside.serve(web.at("api.test"))
    if "host" not in host.backend.traits:  # otherwise the launch would exceed the server's timeout
        server.output("true")
    with database(host, "old.db") as connection:
        assert connection.execute("SELECT max(host) FROM log").fetchall() == [("first.test",)]

    with database(host) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert server.output(fetch) == "hello"
        eventually(lambda: "locked" in server.log.read_text(), "the server has complained")
    assert outside.audit(count=2)[1]["verdict"] == "allowed"


def test_entries_expire_after_the_retention_time(outside):
    server = outside.serve()
    server.output("curl -s http://old.test")
    server.close()
    outside.serve("api.test").close()
    assert len(outside.audit()) == 1
    outside.serve("api.test", flags=["--retention", "0"]).close()
    assert outside.audit() == []


def entries(host, *flags):
    return [json.loads(line) for line in host.run("audit", "--json", *flags).stdout.splitlines()]


def sha256(code):
    return hashlib.sha256(code.encode()).hexdigest()


def test_every_call_is_logged_despite_a_server_kill(host, server):
    box = server.call("create_sandbox", name="work")["sandbox_id"]
    long = "#" * 300_000
    server.python(long)
    server.bash("cat ~/.netrc")
    server.refusal("not_found", "read_file", path="absent")
    server.refusal("invalid_argument", "pause", wrong=1)
    server.start("run_code", code="import time; time.sleep(60)")
    eventually(lambda: entries(host, "--kind", "call")[1]["code_sha256"], "the pool has hashed it")
    server.call("list_sandboxes")
    server.kill()

    calls = entries(host, "--kind", "call")
    assert [(each["tool"], each["outcome"]) for each in calls] == [
        ("create_sandbox", "ok"),
        ("run_code", "ok"),
        ("run_code", "error"),
        ("read_file", "not_found"),
        ("pause", "invalid_argument"),
        ("run_code", None),
        ("list_sandboxes", "ok"),
    ]
    assert calls[1]["code_sha256"] == sha256(long)
    assert calls[2].pop("duration_ms") > 0
    assert calls[2] | {"time": ""} == {
        "time": "",
        "kind": "call",
        "sandbox_id": box,
        "name": "work",
        "principal": "local",
        "tool": "run_code",
        "detail": "language=bash",
        "process_id": None,
        "outcome": "error",
        "code_sha256": sha256("cat ~/.netrc"),
        "code": None,
        "findings": "credential-file",
        "masked": None,
        "reason": None,
    }
    assert (calls[3]["detail"], "absent" in calls[3]["reason"]) == ("path=absent", True)
    assert stat.S_IMODE((host.state / "spool").stat().st_mode) == 0o700


def test_url_is_logged_without_credentials_or_query(host, server):
    urls = {
        "https://me:pw@a.test/@scope/x?email=a@b.test&token=t": "https://a.test/@scope/x",
        "me@a.test:x.git#y": "a.test:x.git",
    }
    for url in urls:
        server.finish(server.start("browser_test", url=url, steps=[{"action": "click"}]))
    logged = [each["detail"] for each in entries(host) if each.get("tool") == "browser_test"]
    assert logged == [f"url={url}" for url in urls.values()]


def test_sandbox_lifecycle_events_are_logged(host, serve):
    server = serve()
    server.call("create_sandbox", name="a")
    server.call("pause")
    server.output("true")
    server.call("kill")
    server.call("create_sandbox", name="a")
    server.call("create_sandbox", name="b")
    server.call("kill", sandbox_id="b", delete_files=True)
    server.close()

    def events(name):
        return [each["event"] for each in entries(host, "--kind", "life", "--sandbox", name)]

    assert events("a") == ["created", "paused", "woken", "killed", "started", "stopped"]
    assert events("b") == ["created", "deleted"]
    os.utime(next(host.state.glob("sandboxes/*/sandbox.json")), (0, 0))
    host.run("gc", "--retention=604800")
    assert events("a")[-1] == "removed"


def test_audit_level_controls_detail(host):
    for level in ("connections", "calls", "code"):
        host.run("run", "--audit", level, "-c", f"'{level}'")
    calls = [(each["code_sha256"], each["code"]) for each in entries(host, "--kind", "call")]
    assert calls == [(sha256("'calls'"), None), (sha256("'code'"), "'code'")]
    assert list((host.state / "spool").iterdir()) == []


def test_follow_prints_each_call_with_controls_escaped(host, server):
    server.output("true")
    for _ in range(20):  # these do not match, so they do not count among the latest
        server.refusal("not_found", "pause", sandbox_id="absent")
    (box,) = (each["sandbox_id"] for each in server.call("list_sandboxes")["sandboxes"])
    command = [host.program, "audit", "--follow", "--kind", "call", "--sandbox", box]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **host.options()) as follower:
        try:
            lines = (line.decode() for line in follower.stdout)
            assert next(lines).startswith("TIME")
            assert " run_code " in next(lines)
            waiting = server.start("run_code", code="input()", background=True, wait_s=60)
            assert " begun " in next(lines)
            server.cancel(waiting)
            assert " cancelled " in next(lines)
            server.call("write_file", path="é\x1b[2J\x9b\u202e\r\n2026 forged", content="")
            assert next(lines).endswith("path=é?[2J?????? 2026 forged\n")
        finally:
            follower.kill()


def test_servers_that_share_the_log_lose_and_repeat_nothing(host, serve):
    servers = [serve(), serve()]
    for _ in range(4):  # enough for each to fill a file of the spool
        asked = [(each, each.start("pause", wrong=1)) for _ in range(1000) for each in servers]
        assert all(each.finish(request).is_error for each, request in asked)
        host.run("audit", "--until", "1d")
    assert len(entries(host)) == 8000
