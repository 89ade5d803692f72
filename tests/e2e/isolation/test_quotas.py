"""Usage accounting, prices, and each principal's quotas."""

import contextlib
import json
import sqlite3
import time

import pytest
from harness import eventually
from selection import variants

pytestmark = pytest.mark.users("either")

BURN = "import time\nend = time.process_time() + %s\nwhile time.process_time() < end: pass"
DAY_S = 86400


@pytest.fixture(autouse=True)
def within_one_day():
    left = -time.time() % DAY_S
    time.sleep(left + 1 if left < 60 else 0)


def usage(host, *flags):
    done = host.run("usage", "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def attempt(server):
    return server.finish(server.start("read_file", path="."))


def test_the_rate_limit_spares_kill_and_list(serve):
    server = serve("--rate-limit", 3)
    results = [attempt(server) for _ in range(5)]
    assert [each.is_error for each in results] == [False] * 3 + [True] * 2
    assert results[3]["error"]["code"] == "limit"
    assert "(--rate-limit). Try again in " in results[3].text
    assert 0 < results[4]["retry_after_s"] <= results[3]["retry_after_s"] <= 60
    assert len(server.states()) == 1
    assert server.call("kill")["killed"]


def test_live_sandboxes_are_counted(serve):
    server = serve("--quota-sandboxes", 1)
    server.call("create_sandbox", name="a")
    assert "try again in " in server.refusal("limit", "create_sandbox", name="b")
    server.call("kill", sandbox_id="a")
    server.call("create_sandbox", name="b")
    assert "--quota-sandboxes" in server.refusal("limit", "create_sandbox", name="a")


def test_a_process_can_be_killed_in_a_sandbox_that_may_not_start(serve):
    server = serve("--quota-sandboxes", 1)
    server.call("create_sandbox", name="a", idle_timeout_s=1)
    process = server.bash("sleep 100", background=True, wait_s=0)["process_id"]
    eventually(lambda: server.states()["a"] == "stopped", "it has been idle")
    server.call("create_sandbox", name="b")
    assert not server.call("kill", sandbox_id="a", process_id=process)["killed"]


@pytest.mark.needs("durable")
def test_cpu_quota_stops_work_across_servers_until_the_next_day(host, serve):
    flags = ["--quota-cpu", 1]
    first, second = serve(*flags), serve(*flags)
    assert not attempt(second).is_error
    first.call("create_sandbox", name="work")
    first.output("echo kept >file")
    stopped = first.python(BURN % 40)
    assert (stopped["status"], "--quota-cpu" in stopped.text) == ("killed", True)
    listed = {each["name"]: each for each in first.call("list_sandboxes")["sandboxes"]}
    assert listed["work"]["usage"]["calls"] == 3
    first.kill()

    eventually(lambda: "retry_after_s" in attempt(second), "the other server knows")
    for refusal in (attempt(serve(*flags)), attempt(second)):
        assert (refusal["error"]["code"], "00:00 UTC" in refusal.text) == ("limit", True)
        assert abs(refusal["retry_after_s"] - -time.time() % DAY_S) < 60
    assert second.states()["work"] == "stopped"
    assert second.call("kill")["killed"]

    second.close()
    usage(host)
    with contextlib.closing(sqlite3.connect(host.state / "audit.db", isolation_level=None)) as book:
        book.execute("UPDATE usage SET day = date(day, '-1 day')")
    assert serve(*flags).output("cat file", sandbox_id="work") == "kept\n"


@pytest.mark.needs("host")
def test_spend_is_limited_by_the_prices(host, serve):
    assert b"--price" in host.run("serve", "--quota-spend", "1").stderr
    assert b"cpu_hour" in host.run("serve", "--price", "native:minute=1").stderr
    server = serve("--quota-spend", 0.5, "--price", f"{host.backend.name}:hour=3600")
    server.call("create_sandbox", name="idle")
    eventually(lambda: server.states() == {"idle": "stopped"}, "it has been stopped")
    assert "--quota-spend" in server.refusal("limit", "run_code", code="1")


def test_quotas_that_cannot_be_checked_refuse_calls(host, serve):
    serve().close()
    (host.state / "audit.db").write_text("damaged" * 100)
    host.own(host.state)
    assert "cannot be checked" in attempt(serve("--quota-cpu", 100)).text
    assert not attempt(serve()).is_error


@pytest.mark.needs("linux")
@variants("priced_by_use", pytest.mark.on("e2b", "vercel", invert=True))
def test_usage_is_measured_priced_and_summed(host, outside, priced_by_use):
    sink = outside.recorder()
    prices = f"{host.backend.name}:hour=36,cpu_hour=3600,gb_out=1000,gib_hour=72,vcpu_hour=108"
    server = outside.serve(sink.at("db.test"), flags=["--price", prices])
    server.call("create_sandbox", name="work", memory_mb=512, cpus=1)
    server.python("len(bytes(range(256)) * 400_000)")
    server.python(BURN % 0.3)
    server.bash(f"head -c 50000 /dev/zero >/dev/tcp/db.test/{sink.port}")
    eventually(lambda: sink.received, "it has been sent")

    listed = server.call("list_sandboxes")
    used = listed["sandboxes"][0]["usage"]
    assert (used["calls"], used["bytes_out"]) == (4, 50000)
    assert 0.3 <= used["cpu_s"] <= used["wall_s"] * 2
    assert 97 <= used["peak_memory_mb"] <= 512
    if priced_by_use:  # E2B and Vercel charge for the whole machine
        assert used["cost"] == pytest.approx(used["wall_s"] * 0.05 + used["cpu_s"] + 0.05)
    assert "calls 4, network out 50000 B" in listed.text
    server.close()

    later = outside.serve()
    kept = later.call("list_sandboxes")["sandboxes"][0]["usage"]
    assert usage(host)["total"] == pytest.approx({"sandboxes": 1, **kept})
    later.output("true", sandbox_id="work")
    assert later.call("list_sandboxes")["sandboxes"][0]["usage"]["calls"] == 5
    later.close()
    host.run("run", "-c", "1")

    today = time.strftime("%F", time.gmtime())
    for by, key in (("day", today), ("principal", "local"), ("backend", host.backend.name)):
        (row,) = usage(host, "--by", by, "--since", today)["usage"]
        assert (row[by], row["sandboxes"], row["calls"]) == (key, 2, 6)
    assert usage(host, "--until", today)["usage"] == usage(host, "--principal", "x")["usage"] == []
    assert host.run("usage").stdout.splitlines()[1].split()[:2] == [today.encode(), b"2"]
