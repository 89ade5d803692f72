"""The log of connections, and the command that reads it."""

import contextlib
import datetime
import sqlite3
import stat

from harness import eventually


def database(host, name="audit.db"):
    return contextlib.closing(sqlite3.connect(host.state / name, isolation_level=None))


def test_an_entry_has_every_fact_while_it_is_open_and_after_a_kill(host, outside):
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


def test_it_is_queried_by_sandbox_host_verdict_and_time(host, outside):
    assert b"no state folder" in host.run("audit").stderr
    outside.serve().close()
    assert host.run("audit").stdout == b"No connection in the log matches.\n"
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
        connection.execute("UPDATE egress SET reason = ?", ["\x1b[2J\nforged"])
    heading, *rows = host.run("audit").stdout.decode().splitlines()
    assert heading.split()[:4] == ["TIME", "SANDBOX", "VERDICT", "HOST"]
    assert rows[0].split()[1:5] == ["one", "allowed", web.at("api.test"), outside.address]
    assert all(row.endswith(" ?[2J?forged") for row in rows)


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


def test_nothing_connects_while_the_log_cannot_be_written(host, outside):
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


def test_a_moved_log_is_made_again_and_a_locked_one_waited_for(host, outside):
    web = outside.web({"/": b"hello"})
    server, fetch = outside.serve(web.at("api.test")), f"curl -s http://{web.at('api.test')}"
    server.output("curl -s http://first.test")
    outside.audit(count=1)
    (host.state / "audit.db").rename(host.state / "old.db")
    server.output("curl -s http://second.test")
    assert [entry["host"] for entry in outside.audit(count=1)] == ["second.test"]
    with database(host, "old.db") as connection:
        assert connection.execute("SELECT host FROM egress").fetchall() == [("first.test",)]

    with database(host) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert server.output(fetch) == "hello"
        eventually(lambda: "locked" in server.log.read_text(), "the server has complained")
    assert outside.audit(count=2)[1]["verdict"] == "allowed"


def test_entries_go_after_the_retention_time(outside):
    server = outside.serve()
    server.output("curl -s http://old.test")
    server.close()
    outside.serve("api.test").close()
    assert len(outside.audit()) == 1
    outside.serve("api.test", flags=["--retention", "0"]).close()
    assert outside.audit() == []
