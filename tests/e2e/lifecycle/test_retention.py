"""How long stopped sandboxes and the audit log are kept, when processes with different flags share
a state directory."""

import json
import os
import sqlite3

import http_server
import pytest

pytestmark = [pytest.mark.no_pool, pytest.mark.needs("host"), pytest.mark.users("either")]

DAY_S = 86400
YEAR_S = 365 * DAY_S


def leave_sandboxes(server, name):
    """Creates a named and an unnamed sandbox, and stops the server. Returns both results."""
    made = [server.call("create_sandbox", **arguments) for arguments in ({"name": name}, {})]
    server.call("write_file", path="f", content="kept", sandbox_id=name)
    return made


def age_by(host, days):
    for record in host.state.glob("sandboxes/*/sandbox.json"):
        os.utime(record, (0, record.stat().st_mtime - days * DAY_S))


def left_after_gc(host, *flags):
    assert host.run("gc", *flags).returncode == 0
    listed = json.loads(host.run("ls", "--json").stdout)["sandboxes"]
    return sorted(each["name"] or "-" for each in listed)


def test_on_stdio_a_named_sandbox_stays_until_it_is_deleted(serve, host):
    server = serve()
    named, unnamed = leave_sandboxes(server, "work")
    assert named["retention_s"] is None and "stay until it is deleted" in named.text
    assert unnamed["retention_s"] == 7 * DAY_S and "stay for 7 days" in unnamed.text
    assert "kept until it is deleted" in server.call("kill", sandbox_id="work").text
    server.close()

    age_by(host, 6)
    assert left_after_gc(host) == ["-", "work"]
    age_by(host, 1000)
    assert left_after_gc(host) == ["work"]
    server = serve()
    server.call("create_sandbox", name="work")
    assert server.output("cat f") == "kept"


def test_a_process_without_the_flag_honours_the_stored_retention(serve, host):
    server = serve("--retention", YEAR_S)
    assert [each["retention_s"] for each in leave_sandboxes(server, "work")] == [YEAR_S] * 2
    server.close()
    plain = serve()
    assert plain.call("create_sandbox", name="work")["retention_s"] == YEAR_S
    plain.close()

    age_by(host, 360)
    assert left_after_gc(host) == ["-", "work"]
    age_by(host, 10)
    assert left_after_gc(host) == []


def test_an_explicit_retention_wins(serve, host):
    server = serve()
    leave_sandboxes(server, "work")
    server.close()
    age_by(host, 30)
    assert left_after_gc(host, f"--retention={YEAR_S}") == ["-", "work"]
    assert left_after_gc(host, f"--retention={20 * DAY_S}") == []


def test_http_server_expires_named_sandboxes_and_says_so(serve, host):
    local = serve()
    local.call("create_sandbox", name="mine")
    local.close()
    server = http_server.start(serve, "--no-auth")
    caller = http_server.Caller(server, None)
    made = caller.call("create_sandbox", name="shared")
    assert made["retention_s"] == 7 * DAY_S and "stay for 7 days" in made.text
    assert "kept for 7 days" in caller.call("kill", sandbox_id="shared").text
    server.close()
    age_by(host, 2)
    listed = serve().call("list_sandboxes")
    assert "files expire in 4 days" in listed.text and "expires_in_s" not in listed["sandboxes"][0]
    assert 4 * DAY_S < listed["expired"][0]["expires_in_s"] < 5 * DAY_S
    age_by(host, 6)
    assert left_after_gc(host) == ["mine"]


def test_a_name_whose_files_have_expired_says_so(serve, host):
    server = serve()
    for name in ("expired", "deleted"):
        server.call("create_sandbox", name=name)
    server.call("kill", sandbox_id="deleted", delete_files=True)
    server.close()
    assert left_after_gc(host, "--retention=0") == []

    server = serve()
    assert "have expired" in server.refusal(
        "not_found", "read_file", path="f", sandbox_id="expired"
    )
    again = server.call("create_sandbox", name="expired")
    assert (again["resumed"], again["files_expired"]) == (False, True)
    assert "have expired" in again.text
    assert "files_expired" not in server.call("create_sandbox", name="expired")
    assert "files_expired" not in server.call("create_sandbox", name="deleted")


@pytest.mark.parametrize(("flags", "is_kept"), [((), False), (("--retention", YEAR_S), True)])
def test_plain_gc_keeps_audit_entries_for_the_longest_explicit_retention(
    serve, host, flags, is_kept
):
    server = serve(*flags)
    server.python("1")
    server.close()
    with sqlite3.connect(host.state / "audit.db") as database:
        database.execute("UPDATE log SET time_us = time_us - ?", (30 * DAY_S * 10**6,))
    database.close()
    assert host.run("gc").returncode == 0
    assert bool(host.run("audit", "--kind=call", "--json").stdout) == is_kept
