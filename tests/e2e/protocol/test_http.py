"""One server for several principals, over Streamable HTTP."""

import json
import signal
import ssl
import subprocess
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import pytest
import tomllib
from harness import HANG_TIMEOUT_S, Result, eventually, marker, pids_with
from http_server import Caller, as_modern, bash_call, messages_in, rpc, start

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

TOKENS = {"alice": "a" * 32, "bob": "b" * 32}
PING = rpc("ping")


@pytest.fixture
def tokens(host):
    (path := host.home / "tokens").write_text("".join(f"{k} {v}\n" for k, v in TOKENS.items()))
    return path


@pytest.fixture
def team(serve, tokens):
    def start_team(*flags):
        server = start(serve, "--token-file", tokens, *flags)
        return server, *(Caller(server, token) for token in TOKENS.values())

    return start_team


def fetch(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_token_is_made_once_and_sandboxes_outlive_connections_and_servers(serve, host):
    server = start(serve)
    principal, token = (host.state / "tokens").read_text().split()[-2:]
    assert principal == "local" and (host.state / "tokens").stat().st_mode & 0o777 == 0o600
    caller = Caller(server, token)
    assert "sandbox_id" in caller.refusal("invalid_argument", "run_code", code="1")
    caller.call("create_sandbox", name="kept")
    caller.python("x = 42; open('file', 'w').write('text')", sandbox_id="kept")
    assert Caller(server, token).value("x", sandbox_id="kept") == "42"
    assert server.close() == 0 and token not in server.log.read_text()
    assert Caller(start(serve), token).output("cat file", sandbox_id="kept") == "text"


def test_bad_tokens_origins_and_host_headers_are_refused(team):
    server, alice, _ = team("--http-host=sandpit.test")
    own = urlsplit(server.url).netloc
    for status, headers in (
        (200, {}),
        (200, {"Authorization": f"bearer  {TOKENS['bob']}"}),
        (401, {"Authorization": None}),
        (401, {"Authorization": "Bearer "}),
        (401, {"Authorization": f"Bearer {TOKENS['bob']}b"}),
        (200, {"Host": "Sandpit.test"}),
        (200, {"Host": "[::1]:80"}),
        (403, {"Host": "rebound.test", "Origin": "http://rebound.test"}),
        (200, {"Origin": f"http://{own}"}),
        (403, {"Origin": "http://127.0.0.1:1"}),
        (403, {"Origin": "null"}),
        (415, {"Content-Type": "text/plain"}),
        (406, {"Accept": "text/html"}),
        (200, {"Accept": "text/event-stream"}),
        (400, {"MCP-Protocol-Version": "1999-01-01"}),
    ):
        response = alice.post(PING, headers)
        assert (response.status, "result" in response.messages[0]) == (status, status == 200), (
            headers
        )
    assert (
        alice.post(PING, {"Authorization": None}).getheader("WWW-Authenticate").startswith("Bearer")
    )
    assert [alice.post(None, method=method).status for method in ("GET", "DELETE")] == [405, 405]
    assert alice.get("/other")[0] == 404 and alice.get("/healthz", {"Host": "any.test"}) == (
        200,
        "ok\n",
    )


def test_status_codes_for_each_protocol_revision(team):
    _, alice, _ = team()

    def outcome(*args):
        response = alice.post(*args)
        return response.status, response.messages[0].get("error", {}).get("code")

    assert alice.post(rpc("initialize")).getheader("Mcp-Session-Id")
    assert alice.post({"jsonrpc": "2.0", "method": "notifications/initialized"}).status == 202
    assert outcome("{") == outcome("") == (400, -32700) and outcome(rpc("absent")) == (200, -32601)
    assert len(alice.post([PING, rpc("ping", None, 2)]).messages[0]) == 2
    assert outcome([PING], {"MCP-Protocol-Version": "2025-11-25"}) == (400, -32600)

    call, headers = as_modern(rpc("tools/call", {"name": "list_sandboxes"}))
    assert outcome(call, headers) == (200, None)
    assert outcome(call, {**headers, "Mcp-Name": "=?base64?bGlzdF9zYW5kYm94ZXM=?="}) == (200, None)
    for name in headers:
        assert (
            outcome(call, {**headers, name: None})
            == outcome(call, {**headers, name: "x"})
            == (400, -32020)
        )
    assert outcome(rpc("tools/call", {"name": "list_sandboxes"}), headers) == (400, -32602)
    assert outcome(*as_modern(PING)) == (404, -32601)
    assert outcome(*as_modern(rpc("tools/call", {"name": "absent"}))) == (200, -32602)


def test_long_call_streams_and_cancels_per_protocol_revision(team):
    _, alice, bob = team()
    box = alice.call("create_sandbox")["sandbox_id"]
    *progress, last = alice.post(bash_call("echo step; sleep 1.2", box, progressToken="p")).messages
    assert progress[0]["params"]["message"].strip() == "step" and Result(last)["status"] == "ok"

    def begin_sleep(form):
        connection = alice.begin(*form(bash_call(f"sleep {(word := marker())}", box, 7)))
        response = connection.getresponse()
        assert response.readline() == b":\n"
        eventually(lambda: pids_with(word), "it sleeps")
        return response, connection, word

    def cancel(caller, session):
        message = {
            "jsonrpc": "2.0",
            "method": "notifications/cancelled",
            "params": {"requestId": 7},
        }
        assert caller.post(message, {"Mcp-Session-Id": session}).status == 202

    def in_session(message):
        return message, {"Mcp-Session-Id": "mine"}

    def cancelled():
        return alice.metric('sandpit_calls_total{tool="run_code",outcome="cancelled"}')

    response, connection, word = begin_sleep(as_modern)
    response.close()
    connection.close()
    eventually(lambda: not pids_with(word) and cancelled() == 1, "the disconnect has ended it")

    response, _, word = begin_sleep(in_session)
    cancel(alice, "mine")
    assert list(messages_in(response)) == []
    eventually(lambda: not pids_with(word) and cancelled() == 2, "it has ended")

    response, connection, word = begin_sleep(in_session)
    response.close()
    connection.close()
    cancel(alice, "another")
    cancel(bob, "mine")
    alice.call("read_file", path=".", sandbox_id=box)
    assert pids_with(word) and cancelled() == 2
    cancel(alice, "mine")
    eventually(lambda: not pids_with(word), "it has ended")


def test_principals_cannot_see_each_others_sandboxes(team, host):
    server, alice, bob = team("--rate-limit=40", "--drain=0")
    box = alice.call("create_sandbox", name="app")["sandbox_id"]
    job = alice.bash(
        "python3 -um http.server 8000", sandbox_id=box, background=True, until="Serving"
    )
    alice.call("snapshot", name="saved", sandbox_id=box)
    url = alice.call("expose_port", port=8000, sandbox_id=box)["url"]
    stopped = alice.call("create_sandbox")["sandbox_id"]
    alice.call("kill", sandbox_id=stopped)

    listed = bob.call("list_sandboxes")
    assert listed["sandboxes"] == listed["snapshots"] == listed["expired"] == []
    for theirs in (box, "app", stopped):
        for tool, arguments in (
            ("run_code", {"code": "1"}),
            ("wait_process", {"process_id": job["process_id"]}),
            ("read_file", {"path": "."}),
            ("expose_port", {"port": 8000, "close": True}),
            ("snapshot", {}),
            ("pause", {}),
            ("kill", {"delete_files": True}),
        ):
            bob.refusal("not_found", tool, sandbox_id=theirs, **arguments)
    bob.refusal("not_found", "create_sandbox", name=stopped)
    bob.refusal("not_found", "create_sandbox", from_snapshot="saved")
    own = bob.call("create_sandbox", name="app")
    assert own["sandbox_id"] != box and not own["resumed"]
    bob.refusal("not_found", "kill", sandbox_id="app", process_id=job["process_id"])
    for action in ("restore", "delete"):
        bob.refusal("not_found", "snapshot", action=action, name="saved", sandbox_id="app")

    assert (fetch(url), fetch(url.partition("?")[0])) == (200, 403)
    assert alice.post(PING, {"Origin": url.partition("/?")[0]}).status == 403

    while not bob.finish(bob.start("read_file", path=".", sandbox_id="app")).is_error:
        pass
    assert alice.call("create_sandbox", from_snapshot="saved")["sandbox_id"]
    assert server.close() == 0
    usage = json.loads(host.run("usage", "--by=principal", "--json").stdout)["usage"]
    assert sorted(each["principal"] for each in usage) == ["alice", "bob"]


def test_exposed_url_uses_the_host_name_from_the_request(team):
    _, alice, _ = team("--http-host=sandpit.test")
    alice.headers["Host"] = "sandpit.test:8443"
    box = alice.call("create_sandbox")["sandbox_id"]
    url = alice.call("expose_port", port=80, wait_s=0, sandbox_id=box)["url"]
    assert urlsplit(url).hostname == "sandpit.test" and "?sandpit_token=" in url


def test_busy_principal_does_not_starve_others(team):
    _, alice, bob = team("--max-sandboxes=4")
    for _ in range(3):
        box = alice.call("create_sandbox")["sandbox_id"]
    assert "your share" in alice.refusal("limit", "create_sandbox")

    def hold(count):
        held.extend(alice.raw(alice.head(100)) for _ in range(count))
        eventually(lambda: bob.metric("sandpit_http_requests_in_flight") == len(held), "they count")

    held = []
    hold(256)
    assert "Too many calls" in alice.refusal("limit", "run_code", code="1", sandbox_id=box)
    alice.call("kill", sandbox_id=box)
    hold(256)
    refused = alice.post(PING)
    assert (refused.status, refused.getheader("Retry-After")) == (429, "1")
    assert bob.call("create_sandbox")["sandbox_id"]
    for stream in held:
        stream.close()
    eventually(lambda: alice.post(PING).status == 200, "there is room again")


def test_batched_calls_count_towards_the_limit(team):
    _, alice, bob = team()
    box = alice.call("create_sandbox")["sandbox_id"]
    job = alice.bash("sleep 99", sandbox_id=box, background=True, wait_s=0)["process_id"]
    wait = {"name": "wait_process", "arguments": {"process_id": job, "sandbox_id": box}}
    listing = {"name": "list_sandboxes"}
    assert len(alice.post([rpc("tools/call", listing, n) for n in range(16)]).messages[0]) == 16
    held = [alice.begin([rpc("tools/call", wait, n) for n in range(16)]) for _ in range(16)]
    eventually(lambda: alice.finish(alice.start("list_sandboxes")).is_error, "they count")
    bob.call("list_sandboxes")
    alice.call("kill", sandbox_id=box)
    assert all(connection.getresponse().read() for connection in held)


def test_slow_and_oversized_requests_are_cut_off(team):
    _, alice, _ = team()
    slow = [alice.raw(""), alice.raw("POST /mcp HTTP/1.1\r\nX: "), alice.raw(alice.head(100) + "{")]
    with alice.raw(alice.head(64 * 2**20 + 1)) as huge:
        assert b" 413 " in huge.recv(100)
    assert alice.post("[" * 200).status == alice.post([PING] * 17).status == 413
    box = alice.call("create_sandbox")["sandbox_id"]
    assert alice.call("write_file", path="f", content="x" * 2**23, sandbox_id=box)["size"] == 2**23
    for stream in slow:
        with stream:
            assert stream.recv(100) == b""
    assert alice.metric('sandpit_refusals_total{reason="too_slow"}') == 3
    assert alice.metric('sandpit_refusals_total{reason="too_large"}') == 3


def test_idle_connections_are_evicted_at_the_limit(serve):
    caller = Caller(start(serve, "--no-auth", wrapper=["prlimit", "--nofile=256"]), None)
    idle = [caller.raw("") for _ in range(100)]
    assert caller.post(PING).status == 200 and idle[0].recv(1) == b""
    assert caller.metric('sandpit_refusals_total{reason="crowded"}') >= 36

    box = caller.call("create_sandbox")["sandbox_id"]
    caller.url, url = (
        caller.call("expose_port", port=80, wait_s=0, sandbox_id=box)["url"],
        caller.url,
    )
    idle += [caller.raw("") for _ in range(300)]
    assert idle[-1].recv(1) == b""
    caller.url = url
    assert caller.call("list_sandboxes")["sandboxes"]
    for stream in idle:
        stream.close()


def test_tokens_are_reloaded_and_a_bad_file_changes_nothing(team, tokens):
    server, alice, bob = team()

    def reload(data, word):
        tokens.write_bytes(data)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: word in server.log.read_text(), "it has been read")

    box = alice.call("create_sandbox")["sandbox_id"]
    reload(b"alice\n", "earlier tokens still hold")
    assert bob.post(PING).status == 200
    reload(f"\ufeff# the team\r\n\r\n  alice\t{'c' * 20} # new\r\n".encode(), "Reloaded")
    assert alice.post(PING).status == bob.post(PING).status == 401
    assert Caller(server, "c" * 20).output("echo mine", sandbox_id=box) == "mine\n"


def test_unsafe_or_invalid_settings_prevent_startup(host, tokens):
    def startup_error(*flags):
        done = host.run("serve", *flags)
        assert done.returncode != 0
        return done.stderr.decode()

    assert "--allow-plain-http" in startup_error("--http=0.0.0.0:0")
    assert "loopback only" in startup_error("--http=0.0.0.0:0", "--allow-plain-http", "--no-auth")
    assert "Add --http" in startup_error("--token-file", tokens)
    assert "both" in startup_error("--http=0", "--tls-cert", tokens)
    assert "belong together" in startup_error("--http=0", "--tls-cert", tokens, "--tls-key", tokens)
    assert "could read" in startup_error("--http=0", "--token-file", tokens, "--share", host.home)
    for address in ("http://127.0.0.1:0", "127.0.0.1", "127.0.0.1:65536", "::1"):
        assert "an address and a port" in startup_error("--http", address)
    for data, word in (
        (b"", "no token"),
        (b"alice secret\nbob secret\n", "Line 2"),
        (b"../up secret", "A principal has"),
        (b'alice "secret"', "quotes"),
        ("alice secret".encode("utf-16"), "UTF-16"),
    ):
        tokens.write_bytes(data)
        said = startup_error("--http=0", "--token-file", tokens)
        assert word in said and "secret" not in said


def test_tls(team, host):
    pair = ["-keyout", key := host.home / "key.pem", "-out", certificate := host.home / "cert.pem"]
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), *pair], capture_output=True, check=True)
    server, alice, _ = team("--tls-cert", certificate, "--tls-key", host.own(key))
    with pytest.raises(OSError):
        alice.post(PING)
    alice.tls = ssl.create_default_context(cafile=certificate)
    box = alice.call("create_sandbox")["sandbox_id"]
    alice.call("write_file", path="f", content="x" * 10**6, sandbox_id=box)
    assert alice.output("sleep 1.1; wc -c <f", sandbox_id=box) == "1000000\n"
    assert server.url.startswith("https://")


def test_metrics_and_the_log(team):
    server, alice, bob = team()
    box = alice.call("create_sandbox")["sandbox_id"]
    bob.refusal("not_found", "pause", sandbox_id=box)
    bob.refusal("limit", "create_sandbox", memory_mb=10**6)
    bob.post(PING, {"Authorization": "Bearer guess"})
    for series in (
        'sandpit_sandboxes{backend="native",state="running"}',
        'sandpit_calls_total{tool="pause",outcome="not_found"}',
        'sandpit_call_duration_seconds_bucket{tool="pause",le="60"}',
        'sandpit_refusals_total{reason="limit"}',
        'sandpit_refusals_total{reason="unauthorized"}',
    ):
        assert alice.metric(series) == 1, series
    stranger = Caller(server, None)
    assert "alice" not in stranger.get("/metrics")[1] and stranger.get("/metrics")[0] == 200
    assert stranger.get("/metrics", {"X-Forwarded-For": "127.0.0.1"})[0] == 401
    assert server.close() == 0
    lines = [*map(json.loads, server.log.read_text().splitlines())]
    requests = {
        (line.get("principal"), line["status"]) for line in lines if line["message"] == "request"
    }
    assert requests == {("alice", 200), ("bob", 200), (None, 401)} and lines[0]["time"].endswith(
        "Z"
    )


def test_drain_finishes_running_calls_and_refuses_new_ones(team):
    def begin_then_terminate(server, caller):
        box = caller.call("create_sandbox")["sandbox_id"]
        call = caller.start(
            "run_code",
            language="bash",
            code=f"sleep {(word := marker())}; echo done",
            sandbox_id=box,
        )
        pids = eventually(lambda: pids_with(word), "it sleeps")
        server.process.terminate()
        return call, pids

    server, alice, bob = team()
    call, pids = begin_then_terminate(server, alice)
    eventually(lambda: bob.get("/healthz")[0] == 503, "it drains")
    assert bob.post(PING).status == 503
    subprocess.run(["kill", *map(str, pids)], check=True)
    assert alice.finish(call)["stdout"] == "done\n" and server.process.wait(HANG_TIMEOUT_S) == 0

    server, alice, _ = team("--drain=0.1")
    with alice.raw(alice.head(100)):
        call, _ = begin_then_terminate(server, alice)
        assert alice.finish(call).get("status") != "ok" and server.process.wait(HANG_TIMEOUT_S) == 0


def test_config_prints_the_http_form(host):
    def snippet(client, *flags):
        flags = flags or ("--http=0.0.0.0:8080", "--http-host=sandpit.test", "--allow-plain-http")
        return host.run("config", client, *flags).stdout.decode()

    url = "http://sandpit.test:8080/mcp"
    for client, variable in (
        ("claude-code", ""),
        ("gemini", ""),
        ("cursor", "env:"),
        ("vscode", "env:"),
    ):
        (servers,) = json.loads(snippet(client)).values()
        headers = {"Authorization": f"Bearer ${{{variable}SANDPIT_TOKEN}}"}
        assert servers == {"sandpit": {"type": "http", "url": url, "headers": headers}}
    assert tomllib.loads(snippet("codex"))["mcp_servers"]["sandpit"] == {
        "url": url,
        "bearer_token_env_var": "SANDPIT_TOKEN",
    }
    assert url in json.loads(snippet("claude-desktop"))["mcpServers"]["sandpit"]["args"]
    assert "headers" not in snippet("cursor", "--http=8080", "--no-auth")
    assert snippet("cursor", "--http=0.0.0.0:8080", "--allow-plain-http") == ""


def test_resources_are_private_to_their_principal(team):
    _, alice, bob = team()
    sandbox = alice.call("create_sandbox", name="a")["sandbox_id"]
    alice.call("write_file", path="note", content="hers", sandbox_id="a")
    for caller, is_hers in ((alice, True), (bob, False)):
        assert len(caller.request("resources/list")["result"]["resources"]) == is_hers
        for label in ("a", sandbox):
            read = caller.request("resources/read", {"uri": f"sandbox://{label}/workspace/note"})
            assert ("hers" in json.dumps(read), "error" in read) == (is_hers, not is_hers)
