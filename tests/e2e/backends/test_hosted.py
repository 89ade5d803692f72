"""The hosted backends, tested against mocks of the providers."""

import base64
import hashlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from backends import PROVIDERS
from harness import HANG_TIMEOUT_S, Server, eventually, pids_with
from providers import Account, fetch_public_url
from selection import variants

pytestmark = [pytest.mark.on(*PROVIDERS), pytest.mark.mocked]
on_e2b_and_vercel = pytest.mark.on("e2b", "vercel")

KEY_NAMES = {"e2b": "E2B_API_KEY", "vercel": "VERCEL_TOKEN", "modal": "MODAL_TOKEN_SECRET"}
TIMEOUT_S = 9
SHORT = f"--hosted-timeout={TIMEOUT_S}"
ECHO = """
import http.server, socket
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers()
        self.wfile.write(self.rfile.read(int(self.headers['Content-Length'] or 0)) or b'hello')
    do_POST = do_GET
class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ':' in %r else socket.AF_INET
Server((%r, %d), Handler).serve_forever()
"""


@pytest.fixture
def account():
    return Account()


@pytest.fixture
def serve_hosted(serve, account):
    return lambda *flags, env=(): serve(*flags, env={**account.env, **dict(env)})


@pytest.fixture
def with_fallback(serve_hosted, backend):
    return lambda *flags, **options: serve_hosted(
        f"--backend={backend.name},native", *flags, **options
    )


def passed_over(server):
    made = server.call("create_sandbox")
    assert made["backend"] == "native"
    return made["passed_over"][0]["reason"]


def await_file_sync(host, sandbox):
    eventually((host.state / "sandboxes" / sandbox / "stowed").exists, "its files are copied")


def test_the_mock_serves_the_official_sdk(backend, account, tools):
    script = Path(__file__).parents[2] / "mocks/providers/official_sdks.mjs"
    done = subprocess.run(
        [tools / "bin/node", script, backend.name],
        env={**account.env, "TEST_PROVIDERS": os.environ["TEST_PROVIDERS"]},
        capture_output=True,
        text=True,
        timeout=HANG_TIMEOUT_S,
        check=False,
    )
    assert done.stdout == "faithful\n", done.stderr


@pytest.mark.users("both")
def test_sandbox_exposes_no_key_daemon_or_network(serve_hosted, account, backend, host):
    server = serve_hosted("--audit=code")
    made = server.call("create_sandbox")
    assert (made["isolation"], made["network_enforced_by"]) == (backend.isolation, "namespace")
    seen = server.output("env; cat /proc/[0-9]*/cmdline; ls -A /tmp")
    assert pids_with("/providers-daemon") and "providers-daemon" not in seen
    assert not any(word in seen for word in (account.key, "E2B_", "MODAL_", "SUDO_"))
    assert "CapEff:\t0000000000000000" in server.output("cat /proc/self/status")
    for attempt in (
        "touch /usr/local/bin/x",
        "cd /.sandpit-*",
        "echo x > /proc/1/mem",
        "unshare -U true",
    ):
        assert server.bash(attempt)["status"] == "error", attempt
    server.bash("kill -9 1; kill -9 -1; kill -9 $$")
    assert "restarted" not in server.bash("true")

    asked = account.machines()[0]["request"]
    assert {
        "e2b": lambda: (asked["allow_internet_access"], asked["network"]["allowPublicTraffic"]),
        "vercel": lambda: (asked["networkPolicy"]["mode"] != "deny-all", asked["ports"] != []),
        "modal": lambda: (asked["networkAccess"]["networkAccessType"] != 2, False),
    }[backend.name]() == (False, False)
    server.close()
    assert account.alive() == []
    stored = [server.log, *(path for path in host.state.rglob("*") if path.is_file())]
    assert not any(account.key.encode() in path.read_bytes() for path in stored)


def test_missing_or_bad_key_names_the_variable(with_fallback, backend, account):
    name = KEY_NAMES[backend.name]
    assert f"{name} is not set" in passed_over(with_fallback(env={name: " "}))
    server = with_fallback(env={name: "wrong-but-precious"})
    reason = passed_over(server)
    assert "rejected the key" in reason and name in reason
    assert "[key]" in reason and "precious" not in reason + server.log.read_text()
    pasted = with_fallback(env={name: f' "{account.key}"\r\n'})
    assert pasted.call("create_sandbox")["backend"] == backend.name


@pytest.mark.on("vercel")
def test_oidc_token_is_used_until_close_to_expiry(serve_hosted, account):
    claims = {"sub": account.key, "owner_id": "team_mock", "project_id": "prj_mock"}
    claims["exp"] = int(time.time()) + 300
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"
    unset = dict.fromkeys(("VERCEL_TOKEN", "VERCEL_TEAM_ID", "VERCEL_PROJECT_ID"), "")
    server = serve_hosted(SHORT, env={**unset, "VERCEL_OIDC_TOKEN": token})
    assert "about to expire" in server.bash("sleep 300")["stopped_for"]


@pytest.mark.on("modal")
def test_missing_sdk_is_reported_and_working_directory_is_not_searched(serve_hosted, host):
    (planted := host.home / "work/node_modules/modal").mkdir(parents=True)
    (planted / "index.js").write_text("process.exit(3)")
    done = host.run("run", "-c", "1", env={"NODE_PATH": ""}, cwd=host.own(host.home / "work"))
    assert f"npm install --prefix '{host.state}/modal' modal@0.11.2" in done.stderr.decode()


def test_exhausted_quota_is_reported_and_triggers_fallback(with_fallback, account, backend):
    refusal = {"status": 403, "message": "team is blocked"} if backend.name == "e2b" else {}
    account.configure(script=[{"name": "create", "status": 402, "times": 100, **refusal}])
    server = with_fallback()
    assert "quota" in passed_over(server)
    asked = len(account.requests("create"))
    assert "a moment ago" in passed_over(server)
    assert len(account.requests("create")) == asked


def test_missing_image_does_not_back_off_the_provider(with_fallback, backend):
    server = with_fallback()
    assert "image" in server.refusal("unavailable", "create_sandbox", image="absent")
    assert server.call("create_sandbox")["backend"] == backend.name


@on_e2b_and_vercel
def test_hung_or_throttling_provider_triggers_fallback(with_fallback, account):
    account.configure(script=[{"name": "create", "status": 429, "retryAfter": 3600}])
    assert "retry after 3600 s" in passed_over(with_fallback())
    account.configure(script=[{"name": "create", "status": "hang", "after": True}])
    assert "has not answered for 3 s" in passed_over(with_fallback("--backend-wait=3"))
    assert [each["state"] for each in account.machines()] == ["removed"]


def test_retried_create_honours_retry_after_and_leaves_one_sandbox(serve_hosted, account):
    mishaps = [{"status": 429, "retryAfter": 2}, {"status": 503, "after": True}]
    mishaps += [{"status": "drop", "after": True}, {"status": 500}]
    account.configure(script=[{"name": "create", **each} for each in mishaps])
    server = serve_hosted()
    assert server.value("1 + 1") == "2"
    first, second, *rest = account.requests("create")
    assert second["at"] - first["at"] >= 2000 and len(rest) >= 3
    assert account.alive() == ["running"]


@on_e2b_and_vercel
def test_late_create_is_cleaned_up(serve_hosted, account):
    account.configure(script=[{"name": "create", "status": 504, "lateMs": 1500}])
    assert serve_hosted(SHORT).value("1 + 1") == "2"
    eventually(lambda: len(account.machines()) == 2, "the first has appeared")
    eventually(lambda: account.alive() == ["running"], "it has gone")


def test_the_stream_survives_cuts_and_errors_with_no_byte_lost_or_repeated(serve_hosted, account):
    server = serve_hosted("--max-output=4000000")
    server.python("import hashlib, time")
    account.configure(cutEveryMs=150, failures=0.15, cut=True)
    data = random.Random(1).randbytes(3 << 20)
    server.call(
        "write_file", path="data", content=base64.b64encode(data).decode(), encoding="base64"
    )
    digest = server.value("hashlib.sha256(open('data', 'rb').read()).hexdigest()")
    assert digest == repr(hashlib.sha256(data).hexdigest())
    assert base64.b64decode(server.output("base64 -w0 <data | head -c 3000000")) == data[:2250000]
    job = server.python("for n in range(300): print(n); time.sleep(0.005)", wait_s=0)
    printed = job["stdout"]
    while job["status"] == "running":
        printed += (job := server.wait(job, wait_s=0.02))["stdout"]
    assert printed.split() == [str(n) for n in range(300)]
    assert len(account.requests("run", "attach")) > 4
    account.configure(cutEveryMs=0, failures=0)


def test_silently_dead_connection_is_replaced(serve_hosted, account):
    server = serve_hosted()
    server.python("x = 1")
    before = len(account.requests("run"))
    account.configure(isMute=True)
    asked = server.start("run_code", code="x += 1; x")
    eventually(lambda: len(account.requests("run")) > before, "it is noticed")
    account.configure(isMute=False, cut=True)
    assert server.finish(asked)["result"] == "2"


def test_a_trivial_call_is_one_request_and_an_idle_sandbox_makes_none(serve_hosted, account, host):
    server = serve_hosted("--hosted-timeout=1800")
    sandbox = server.python("1")["sandbox_id"]
    before = len(account.requests("feed", "run"))
    for n in range(20):
        assert server.value(str(n)) == str(n)
    assert len(account.requests("feed", "run")) - before == 20
    await_file_sync(host, sandbox)
    time.sleep(1)
    before = len(account.requests())
    time.sleep(2)
    assert len(account.requests()) == before


@variants("has_deadline", pytest.mark.on("e2b", "vercel"))
def test_timeout_is_renewed_until_the_server_is_killed(serve_hosted, account, has_deadline):
    server = serve_hosted(SHORT)
    account.configure(script=[{"name": "renew", "status": 502, "after": True}])
    assert server.output(f"sleep {TIMEOUT_S + 1}; echo alive") == "alive\n"
    if has_deadline:
        assert account.machines()[0]["deadline"] / 1000 <= time.time() + TIMEOUT_S + 2
    server.kill()
    eventually(lambda: not account.alive(), "it has ended")


def test_sandbox_of_suspended_server_expires_and_resumes(serve_hosted, account, host):
    server = serve_hosted("--hosted-timeout=6")
    await_file_sync(host, server.bash("echo early > file")["sandbox_id"])
    waiting = server.start("run_code", code="import time; time.sleep(300)")
    server.call("list_sandboxes")  # so the first call has been read
    os.kill(server.pid, signal.SIGSTOP)
    try:
        eventually(lambda: not account.alive(), "it has ended")
    finally:
        os.kill(server.pid, signal.SIGCONT)
    error = server.finish(waiting)["error"]
    assert error["code"] == "unavailable" and "was suspended or cut off" in error["message"]
    again = server.bash("cat file")
    assert (again["stdout"], again["restarted"]) == ("early\n", True)
    assert again["stopped_for"] == error["message"]


def test_sandbox_ended_by_provider_is_reported_as_expired(serve_hosted, account):
    server = serve_hosted()
    job = server.bash("sleep 300", background=True, wait_s=0)
    waiting = server.start("wait_process", process_id=job["process_id"])
    server.call("list_sandboxes")
    account.configure(end=True)
    assert "The sandbox expired at" in server.finish(waiting)["error"]["message"]
    assert "The sandbox expired at" in server.bash("true")["stopped_for"]
    assert "stopped_for" not in server.bash("true")


@on_e2b_and_vercel
def test_files_are_saved_before_the_plans_maximum_lifetime(serve_hosted, account):
    account.configure(longestLifeMs=16000)
    server = serve_hosted("--hosted-timeout=15")
    cut_off = server.bash("echo late > file; sleep 300")
    assert cut_off["status"] == "killed" and "maximum lifetime" in cut_off.text
    account.configure(longestLifeMs=3600e3)
    again = server.bash("cat file")
    assert (again["stdout"], again["restarted"]) == ("late\n", True)
    assert "maximum lifetime" in again.text and "without warning" not in again.text


@on_e2b_and_vercel
def test_failed_timeout_renewal_loses_no_files(serve_hosted, account):
    server = serve_hosted("--hosted-timeout=15")
    account.configure(script=[{"name": "renew", "status": 429, "retryAfter": 600}])
    assert "could not be renewed" in server.bash("echo late > file; sleep 300")["stopped_for"]
    assert server.output("cat file") == "late\n"


def test_gc_finds_orphans_by_metadata(serve_hosted, account, host, scratch):
    account.configure(pageSize=1)
    server, other, stranger = (
        serve_hosted(),
        serve_hosted(),
        serve_hosted(f"--state-dir={host.home}/elsewhere"),
    )
    for each in (other, stranger, server, server):
        each.call("create_sandbox")
    account.configure(script=[{"name": "remove", "status": "hang", "times": 100}])
    server.kill()
    if server.backend.name == "modal":
        eventually(lambda: len(account.requests("remove")) == 2, "its bridge has tried")
    account.configure(script=[])
    assert len(account.alive()) == 4
    assert b"2 leftovers" in host.run("gc", env=account.env).stdout
    assert [each["state"] for each in account.machines()] == ["running"] * 2 + ["removed"] * 2


def cost(server):
    return server.call("list_sandboxes")["sandboxes"][0]["usage"]


@pytest.mark.on("e2b")
def test_pause_uses_the_providers_pause_and_costs_nothing(serve_hosted, account, host):
    server = serve_hosted("--price=e2b:vcpu_hour=1800,gib_hour=0")  # 1 a second
    account.configure(script=[{"name": "pause", "status": 502, "after": True}])
    sandbox = server.python("x = 42; open('file', 'w').close()")["sandbox_id"]
    server.call("pause")
    eventually(
        lambda: len(account.requests("pause")) > 1 and account.alive() == ["paused"], "paused"
    )
    assert (host.state / "sandboxes" / sandbox / "stowed").exists()
    time.sleep(3)
    assert server.states() == {sandbox: "paused"}
    account.configure(script=[{"name": "resume", "status": 429, "times": 3}])
    again = server.python("x")
    assert (again["result"], again.get("restarted")) == ("42", None)
    used = cost(server)
    assert 0 < used["cost"] < used["wall_s"] - 2

    server.call("pause")
    eventually(lambda: account.alive() == ["paused"], "it is paused again")
    assert server.close() == 0 and account.alive() == []


def test_usage_is_priced_by_machine_size(serve_hosted, backend):
    server = serve_hosted("--allow-gpu")
    server.call("create_sandbox", **({"gpu": "H100:2"} if backend.name == "modal" else {}))
    before = cost(server)
    time.sleep(1)
    used = {name: value - before[name] for name, value in cost(server).items()}
    hourly = {
        "e2b": 2 * 0.0504 + 8 * 0.0162,
        "vercel": 4 * 0.0212,
        "modal": 2 * 3.95 + 2 * 0.024,
    }[backend.name]
    of_cpu = used["cpu_s"] * {"e2b": 0, "vercel": 0.128, "modal": 0.071}[backend.name]
    assert used["cost"] == pytest.approx((hourly * used["wall_s"] + of_cpu) / 3600, rel=0.1)


@pytest.mark.on("e2b")
def test_a_small_template_lowers_the_memory_limit(serve_hosted):
    server = serve_hosted()
    assert server.call("create_sandbox", image="small")["limits"]["memory_mb"]["value"] == 384
    hog = server.python("x = b'x' * (700 << 20); import time; time.sleep(30)")
    assert hog["status"] == "out_of_memory" and "384 MB" in hog.text


@on_e2b_and_vercel
def test_provider_without_gpus_refuses_gpu(serve_hosted):
    server = serve_hosted("--allow-gpu")
    assert "has no GPUs" in server.refusal("unavailable", "create_sandbox", gpu="any")


@pytest.mark.on("modal")
def test_gpu_argument_selects_the_gpu_type(serve_hosted, account):
    server = serve_hosted("--allow-gpu")
    assert server.call("create_sandbox", gpu="any")["gpu"] is True
    assert account.machines()[0]["request"]["resources"]["gpuConfig"]["gpuType"] == "T4"
    assert "no GPU Z9" in server.refusal("unavailable", "create_sandbox", gpu="Z9")


def test_public_url_forwards_only_to_the_exposed_port(serve_hosted, account):
    server = serve_hosted("--public-urls")
    for host, port in (("127.0.0.1", 8000), ("::1", 8001)):
        server.python(ECHO % (host, host, port), background=True, wait_s=0)
    first, second = (server.call("expose_port", port=port, wait_s=50) for port in (8000, 8001))
    assert first["public"] and first["url"].endswith(".mock.test") and "internet" in first.text
    data = random.Random(1).randbytes(2 << 20)
    assert (fetch_public_url(first["url"]), fetch_public_url(second["url"], data)) == (
        b"hello",
        data,
    )
    assert fetch_public_url(first["url"].replace("61001", "8000")) is None

    server.call("pause")
    time.sleep(2.5)
    assert fetch_public_url(first["url"]) == b"hello"
    assert list(server.states().values()) == ["running"]

    server.call("expose_port", port=8000, close=True)
    urls = {server.call("expose_port", port=9000 + n, wait_s=0)["url"] for n in range(6)}
    assert len(urls) == 6 and first["url"] not in urls and fetch_public_url(first["url"]) is None
    server.call("expose_port", port=9998, wait_s=0)
    assert "public URLs" in server.refusal("limit", "expose_port", port=9999, wait_s=0)


def test_no_warm_machine_is_created_without_pool_flag(host, account, backend):
    for flags, spares in (
        ([], 0),
        ([f"--backend=docker,{backend.name}"], 0),
        (["--pool=1"], 1),
    ):
        server = Server(host, *flags, env={**account.env, "DOCKER_HOST": "unix:///absent"})
        server.call("list_sandboxes")
        time.sleep(0.5)
        eventually(lambda n=spares: len(account.machines()) == n, "the pool is full")
        assert server.close() == 0
    assert account.alive() == []


def test_snapshot_moves_between_native_and_hosted(with_fallback, backend):
    server = with_fallback()
    for source, target in (("native", backend.name), (backend.name, "native")):
        first = server.call("create_sandbox", backend=source)["sandbox_id"]
        server.output(f"echo {source} > a; ln a b; cp a ~/c", sandbox_id=first)
        server.call("snapshot", name=source, sandbox_id=first)
        second = server.call("create_sandbox", backend=target, from_snapshot=source)["sandbox_id"]
        assert server.output("[ a -ef b ] && cat ~/c", sandbox_id=second) == f"{source}\n"


def test_doctor_reports_tested_only_against_mocks(host, backend):
    checks = json.loads(host.run("doctor", "--json").stdout)["checks"]
    found = {check["name"]: check for check in checks}
    assert found[backend.name]["status"] == found["python"]["status"] == "ok"
    assert "only against mocks" in found["tests"]["detail"]
