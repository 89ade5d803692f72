"""What the operator of an HTTP server can change while it runs, and --quota-disk."""

import json
import signal

import pytest
from harness import HANG_TIMEOUT_S, eventually, marker, pids_with
from http_server import Caller, start

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

ALICE, BOB = f"alice {'a' * 32}\n", f"bob {'b' * 32}\n"


@pytest.fixture
def team(outside, host):
    """Starts a server, and gives each of two principals a sandbox."""

    def start_team(*flags):
        (host.home / "tokens").write_text(ALICE + BOB)
        server = start(outside.start_server, "--token-file=tokens", *flags, env=outside.env)
        callers = Caller(server, "a" * 32), Caller(server, "b" * 32)
        for caller in callers:
            caller.sandbox_id = caller.call("create_sandbox", name="work")["sandbox_id"]
        return server, *callers

    return start_team


def reload(server):
    count = server.log.read_text().count("Reloaded the tokens")
    server.process.send_signal(signal.SIGHUP)
    eventually(
        lambda: server.log.read_text().count("Reloaded the tokens") > count, "it has reloaded"
    )


def test_sighup_reloads_hosts_and_quotas_for_running_sandboxes(team, outside, host):
    web, config = outside.web({"/": b"reached"}), host.home / "config.json"
    config.write_text(json.dumps({"allow-host": [web.at("other.test")]}))
    server, alice, _ = team("--config", config)
    api, other = (f"curl -sf http://{web.at(name)}/" for name in ("api.test", "other.test"))
    alice.python("x = 42")
    assert alice.bash(api)["blocked_hosts"] and alice.output(other) == "reached"

    config.write_text(json.dumps({"allow-host": [web.at("api.test")], "quota-sandboxes": 1}))
    reload(server)
    assert alice.output(api) == "reached" and alice.bash(other)["blocked_hosts"]
    assert "quota" in alice.refusal("limit", "create_sandbox", name="second")

    config.write_text('{"allow-host": [')
    reload(server)
    assert "earlier quotas and hosts still hold" in server.log.read_text()
    assert alice.output(api) == "reached" and alice.value("x") == "42"


def test_removing_the_last_token_stops_that_principals_sandboxes(team, host):
    server, alice, bob = team("--drain=0")
    words = marker(), marker()
    for caller, word in zip((alice, bob), words):
        caller.bash(f"echo kept >file; sleep {word}", background=True)
    eventually(lambda: all(map(pids_with, words)), "both sleep")
    (host.home / "tokens").write_text(f"alice {'c' * 32}\n")
    reload(server)
    eventually(lambda: not pids_with(words[1]), "the job of the principal who has gone ends")
    assert pids_with(words[0])
    assert host.run("shell", "work", "--principal=bob", input=b"cat file").stdout == b"kept\n"


def test_drain_waits_for_a_background_job_whose_result_can_be_fetched(team, host):
    server, alice, bob = team()
    job = alice.bash("read line; echo got $line; touch finished", background=True)
    server.process.terminate()
    eventually(lambda: bob.get("/healthz")[0] == 503, "it drains")
    assert alice.wait(job, stdin="go\n")["stdout"] == "got go\n"
    assert server.process.wait(HANG_TIMEOUT_S) == 0
    assert list(host.state.glob("sandboxes/*/**/finished"))


def test_disk_quota_spans_a_principals_sandboxes_and_snapshots(team, host):
    _, alice, bob = team("--quota-disk=100")
    fill = "head -c {}M /dev/urandom >data".format
    alice.output(fill(40))
    alice.call("snapshot", action="save", name="first")
    alice.call("create_sandbox", name="second")
    assert "--quota-disk" in alice.refusal("limit", "fork")
    result = alice.bash(f"{fill(200)}; sleep 30", sandbox_id="second")
    assert result["status"] != "ok" and "--quota-disk" in result.text
    bob.output(fill(60))

    alice.output("rm -f data", sandbox_id="second")
    assert host.run("rm", "work", "--principal=alice").returncode == 0
    alice.output(fill(40), sandbox_id="second")
