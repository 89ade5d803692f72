"""Real clients, and real interpreters from conda-forge."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from harness import HANG_TIMEOUT_S, SYSTEM_PATH, Result
from http_server import start

ROOT = Path(__file__).parents[3]

CALLS = [
    ("write_file", {"path": "sales.csv", "content": "item,amount\ntea,30\ncafé,12\n"}),
    ("run_code", {"code": "import csv; rows = list(csv.DictReader(open('sales.csv')))"}),
    ("run_code", {"code": "print(sum(int(r['amount']) for r in rows), file=open('total', 'w'))"}),
    ("read_file", {"path": "total"}),
    ("kill", {"delete_files": True}),
]


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def launcher(host, scratch, tools):
    """The clients run as the user of the tests. This script starts the server as the `host`
    user."""
    become = ["setpriv", f"--reuid={host.uid}", f"--regid={host.uid}", "--clear-groups"]
    path = f"{tools}/bin:{SYSTEM_PATH}"
    env = {"HOME": host.home, "PATH": path, **host.backend.environment(path)}
    command = ["env", "-i", *(f"{name}={value}" for name, value in env.items()), str(host.program)]
    if host.backend.flags:
        command += ["serve", *host.backend.flags]
    words = command if host.uid == os.getuid() else become + command
    return write_script(scratch / "launcher", f'exec {shlex.join(words)} "$@"')


def run(tools, scratch, *command):
    env = {"PATH": f"{tools}/bin:{SYSTEM_PATH}", "HOME": str(scratch)}
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=3 * HANG_TIMEOUT_S, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_exchange(listing, *results):
    assert {name for name, _ in CALLS} <= {tool["name"] for tool in listing["tools"]}
    written, loaded, summed, read, killed = (Result({"result": each}) for each in results)
    assert (written["size"], loaded["status"], summed["status"]) == (28, "ok", "ok")
    assert read["content"] == "42\n" and read.text.endswith("42\n")
    assert killed["killed"] is True


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.users("both")
def test_typescript_sdk(tools, scratch, launcher, era):
    client = ROOT / "tests/support/clients/typescript_sdk.mjs"
    output = run(tools, scratch, "node", client, era, launcher, json.dumps(CALLS))
    check_exchange(*map(json.loads, output.splitlines()))


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.users("both")
def test_typescript_sdk_over_http(tools, scratch, serve, host, era):
    url = f"{start(serve).url}#{(host.state / 'tokens').read_text().split()[-1]}"
    calls = [
        ("create_sandbox", {"name": "a"}),
        ("run_code", {"code": "__import__('time').sleep(1.2)"}),
        *CALLS,
    ]
    calls[1:] = [(name, {**arguments, "sandbox_id": "a"}) for name, arguments in calls[1:]]
    output = run(
        tools,
        scratch,
        "node",
        ROOT / "tests/support/clients/typescript_sdk.mjs",
        era,
        url,
        json.dumps(calls),
    )
    listing, _, streamed, *results = map(json.loads, output.splitlines())
    assert Result({"result": streamed})["status"] == "ok"
    check_exchange(listing, *results)


# The other scenarios call the suite's own sample tools and prompts, or need capabilities that sandpit
# does not declare. So do the checks that are excused here.
SCENARIOS = {
    "2025-11-25": "server-initialize server-session-lifecycle ping server-sse-multiple-streams",
    "2026-07-28": "server-stateless caching http-header-validation",
}
IN_BOTH_ERAS = "tools-list prompts-list resources-list dns-rebinding-protection"
EXCUSE = "Not testable: server does not list the diagnostic tool"


@pytest.mark.parametrize("revision", SCENARIOS)
@pytest.mark.users("both")
def test_the_official_conformance_suite(tools, scratch, serve, revision):
    suite = [
        ROOT / "node_modules/.bin/conformance",
        "server",
        "--url",
        start(serve, "--no-auth").url,
    ]
    options = ["--suite=all", "--spec-version", revision, "--output-dir", scratch / "results"]
    subprocess.run(
        [tools / "bin/node", *suite, *options],
        capture_output=True,
        timeout=3 * HANG_TIMEOUT_S,
        check=False,
    )
    for scenario in f"{SCENARIOS[revision]} {IN_BOTH_ERAS}".split():
        (report,) = scratch.glob(f"results/server-{scenario}-2*/checks.json")
        checks = json.loads(report.read_text())
        assert any(check["status"] == "SUCCESS" for check in checks), checks
        for check in checks:
            is_excused = EXCUSE in check.get("errorMessage", "")
            assert check["status"] != "FAILURE" or is_excused, check


@pytest.mark.core
@pytest.mark.users("both")
def test_python_sdk(tools, scratch, launcher):
    client = ROOT / "tests/support/clients/python_sdk.py"
    output = run(tools, scratch, "python3", client, launcher, json.dumps(CALLS))
    check_exchange(*map(json.loads, output.splitlines()))


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.users("both")
def test_inspector(tools, scratch, launcher, era):
    """Its CLI starts a server for each request. For a variable to last from one to the next, the
    calls go through a relay to a server that stays."""

    def inspect(server, *args):
        inspector = ROOT / "node_modules/.bin/mcp-inspector"
        flags = ["--protocol-era", era, "--method", *args]
        return json.loads(run(tools, scratch, inspector, "--cli", server, "--", *flags))

    listing = inspect(launcher, "tools/list", "--strict")
    relay = [sys.executable, str(ROOT / "tests/support/clients/relay.py"), str(scratch / "socket")]
    with subprocess.Popen([*relay, launcher], stdout=subprocess.PIPE) as keeper:
        try:
            assert keeper.stdout.readline() == b"listening\n"
            server = write_script(scratch / "relay", f"exec {shlex.join(relay)}")
            results = [
                inspect(
                    server, "tools/call", "--tool-name", name, "--tool-args-json", json.dumps(args)
                )
                for name, args in CALLS
            ]
        finally:
            keeper.terminate()
    check_exchange(listing, *results)


@pytest.mark.users("both")
def test_the_javascript_example(tools, scratch, launcher):
    output = run(tools, scratch, "node", ROOT / "examples/analyse_csv.mjs", launcher)
    assert output == "Total sales: 245\n"


@pytest.mark.xdist_group("browser")
@pytest.mark.users("both")
def test_the_web_app_example(tools, scratch, launcher):
    output = run(tools, scratch, "node", ROOT / "examples/web_app.mjs", launcher)
    assert "From the host: <title>Counter</title>" in output
    assert (
        "passed: 4 of 4 steps ok, 0 uncaught exceptions" in output and 'heading "Tally"' in output
    )
    assert "failed: 3 of 3 steps ok, 1 uncaught exception" in output
    assert "Uncaught ReferenceError: cuont is not defined at /src/App.jsx:12:" in output


@pytest.mark.needs("host")
@pytest.mark.users("own")  # the example shares a private directory
def test_the_failing_test_example(host, tools, scratch, launcher):
    output = run(tools, scratch, "python3", ROOT / "examples/fix_failing_test.py", launcher)
    assert (
        output.startswith("Before: error\nAfter: ok\n")
        and "+    return sum(values) / len" in output
    )


def test_the_rollouts_example(host, endurance):
    count = 200 if endurance else 12
    example = [sys.executable, "-c", (ROOT / "examples/rollouts.py").read_text()]
    done = host.run(str(count), wrapper=example)
    assert done.returncode == 0 and f"{count} rollouts".encode() in done.stdout, done.stderr


def test_the_first_exchange(host):
    example = [sys.executable, "-c", (ROOT / "examples/first_exchange.py").read_text()]
    done = host.run(wrapper=example)
    assert done.returncode == 0 and b"ok\n=> 285\n" in done.stdout


@pytest.mark.parametrize("name", [".", "oldest-python"])
@pytest.mark.needs("host")
@pytest.mark.users("own")
def test_interpreters_from_conda(tools, serve_with, name):
    server, prefix = serve_with(name), (tools / name).resolve()
    code = (
        "import multiprocessing, sqlite3, ssl, sys\n"
        "def square(n): return n * n\n"
        "with multiprocessing.Pool(2) as pool: print(sys.prefix, pool.map(square, [2, 3]))"
    )
    assert server.python(code).text == f"ok\n{prefix} [4, 9]\n"
    traceback = server.python("square(None)")["exception"]["traceback"]
    assert "def square(n): return n * n" in traceback and "driver" not in traceback
    assert server.python("while True: pass", timeout_s=1)["state"] == "kept"
    assert server.output("pip --version").startswith("pip ")
    if name == ".":
        assert server.output("node -p 6*7; type -p node") == f"42\n{prefix}/bin/node\n"
