"""The command line: usage errors, run, doctor and config."""

import json
import random
import re
import shutil
import signal
import subprocess

import pytest
import tomllib
from harness import HANG_TIMEOUT_S, SYSTEM_PATH, Server, eventually, marker, pids_with


def test_version_and_help(host):
    assert host.run("--version").stdout.startswith(b"sandpit 0.")
    overview = host.run("--help").stdout.decode()
    commands = re.findall(r"^  ([a-z]+) ", overview, re.MULTILINE)
    assert {"serve", "run", "shell", "doctor", "image", "gc"} < set(commands)
    for command in commands:
        assert b"Did you mean --state-dir?" in host.run(command, "--sate-dir=x").stderr
        assert f"Example:\n  sandpit {command}".encode() in host.run(command, "--help").stdout
    assert not host.state.exists()


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        (["frobnicate"], "'frobnicate'. See"),
        (["--zebra"], "--zebra. --help lists"),
        (["image", "zebra"], "not 'zebra'. See"),
        (["serv"], "Did you mean 'serve'"),
        (["--max-ouptut", "1"], "Did you mean --max-output"),
        (["serve", "--idle-timeout"], "needs a value"),
        (["serve", "--idle-timeout", "5m"], "number of seconds"),
        (["serve", "--max-output=1.5"], "whole number"),
        (["serve", "--require-id=no"], "takes no value"),
        (["serve", "--backend", "native,nope"], "no backend 'nope'"),
        (["serve", "extra"], "too many"),
        (["serve", "--share", "/no/such:rw"], "needs an existing folder"),
        (["serve", "--share", "/usr:rw", "--share", "/usr/lib"], "cannot be read-only"),
        (["serve", "--git-host", "https://a.test"], "not a valid host"),
        (["serve", "--secret", "UNSET@a.test"], "not set"),
        (["serve", "--secret", "a.test"], "NAME@HOST"),
        (["serve", "--expose-bind", "127.0.0.1"], "--expose-host"),
        (["serve", "--preload", "scikit-learn"], "not 'scikit-learn'"),
        (["serve", "--preload", "os.,re"], "not 'os.'"),
        (["serve", "--state-dir="], "is empty"),
        (["serve", "--config", "absent"], "absent: No such file"),
        (["serve", "--expose-bind", "all"], "takes an address"),
        (["serve", "--price", "hour=1"], "native:hour=0.05"),
        (["serve", "--public-urls"], "hosted --backend"),
        (["serve", "--image-key", "absent"], "Cannot read the --image-key"),
        (["serve", "--http=0", "--http-host", "a.test:80"], "no scheme or port"),
        (["serve", "--http=0", "--no-auth", "--token-file=a"], "not both"),
        (["serve", "--http=0", "--token-file=/usr/a"], "could read --token-file"),
        (["serve", "--http=0", "--token-file=/opt/a", "--mount=/opt"], "could read --token-file"),
        (["usage", "--since", "3 moons"], "is not a time"),
        (["image", "rm", "A B"], "not an image name"),
        (["image", "ls", "--name", "a"], "for import"),
        (["run", "--", "--file"], "--file: No such file"),
        (["image", "pul", "python"], "Did you mean 'pull'"),
        (["config"], "claude-code"),
        (["config", "emacs"], "claude-code"),
        (["run", "missing.py"], "missing.py: No such file"),
        (["run", "-l", "cobol", "-c", ""], "python, bash"),
        (["run", "-c", "1", "f.py"], "not both"),
    ],
)
def test_usage_errors(host, args, hint):
    done = host.run(*args)
    assert (done.returncode, done.stdout) == (2, b"")
    assert hint in done.stderr.decode()


def test_state_directory_location(host, scratch):
    host.run("doctor", env={"XDG_STATE_HOME": f"{host.home}/xdg"})
    host.run("doctor", "--state-dir=~/given")
    assert (host.home / "xdg/sandpit/sandboxes").is_dir() and (host.home / "given/trash").is_dir()
    done = host.run("serve", "--state-dir", "/dev/null/x")
    assert done.returncode == 1 and b"--state-dir" in done.stderr


@pytest.mark.core
def test_run_passes_on_streams_and_exit_code(host):
    done = host.run("run", "-l", "sh", "-c", "cat; echo err >&2; exit 3", input=b"in\xff\0")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"in\xff\0", b"err\n")
    assert [list((host.state / name).iterdir()) for name in ("sandboxes", "trash")] == [[], []]


@pytest.mark.parametrize(
    ("code", "exit_code", "stderr"),
    [
        ("'not shown'", 0, b""),
        ("1 / 0", 1, b"ZeroDivisionError"),
        ("raise SystemExit(7)", 7, b""),
        ("import os; os.abort()", 134, b""),
        ("import time; time.sleep(300)", 124, b"--timeout"),
    ],
)
def test_run_python(host, code, exit_code, stderr):
    done = host.run("run", "--timeout", "1" if exit_code == 124 else "50", "-c", code)
    assert (done.returncode, done.stdout) == (exit_code, b"") and stderr in done.stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.py", b"if __name__ == '__main__' and __file__:\n    print('ok')"),
        ("a.py", b"\xef\xbb\xbfif 1:\r\n    print('ok')\r\n"),
        ("a.py", b"# coding: latin-1\nprint('ok' * len('\xe9'))"),
        ("a.SH", b"\xef\xbb\xbfif true; then\r\n  echo ok\r\nfi"),
        ("a.sh", b"if true; then\r\n  echo ok\nfi\r\n"),
        ("a.sh", b"if true; then\r  echo ok\rfi\r"),
        ("a.txt", b"#!/usr/bin/env bash\r\necho ok\r\n"),
        ("a", b"#!/usr/bin/python3.11 -u\nprint('ok')"),
    ],
)
def test_run_accepts_common_file_encodings(host, name, content):
    (host.home / name).write_bytes(content)
    done = host.run("run", name)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"ok\n", b"")


@pytest.mark.parametrize(
    ("name", "content", "hint"),
    [("a.py", "print(1)".encode("utf-16"), b"UTF-16"), ("a.pl", b"print 1", b"-l")],
)
def test_run_names_an_unreadable_file(host, name, content, hint):
    (host.home / name).write_bytes(content)
    done = host.run("run", name)
    assert done.returncode != 0 and hint in done.stderr


def test_run_code_from_stdin(host):
    assert host.run("run", input=b"print(6 * 7)").stdout == b"42\n"


@pytest.mark.needs("speed")
def test_run_pipes_large_input_and_output(host):
    data = random.Random(3).randbytes(20 * 2**20)
    assert host.run("run", "-l", "bash", "-c", "cat", input=data).stdout == data


def start_run(host, code):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(
        [host.program, "run", "-l", "bash", "-c", code], **host.options(**pipes)
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.no_pool
def test_run_streams_output_and_its_exit_stops_the_sandbox(host, serve, number):
    word = marker()
    with start_run(host, f"sleep {word} & echo early; wait") as run:
        assert run.stdout.readline() == b"early\n"
        eventually(lambda: pids_with(word), "it runs")
        run.send_signal(number)
        assert run.wait(HANG_TIMEOUT_S) == (130 if number == signal.SIGINT else -9)
    eventually(lambda: not pids_with(word), "it has ended", seconds=5)
    assert serve().states() == {}
    eventually(lambda: not list((host.state / "sandboxes").iterdir()), "its files are gone")


def test_run_exits_when_stdout_is_closed(host):
    with start_run(host, "yes") as run:
        assert run.stdout.readline() == b"y\n"
        run.stdout.close()
        assert run.wait(HANG_TIMEOUT_S) == 141


@pytest.mark.parametrize(
    ("flag", "code", "hint"),
    [
        ("--memory-mb=64", "held = b'a' * 2**29; __import__('time').sleep(300)", b"--memory-mb"),
        ("--max-lifetime=0.5", "__import__('time').sleep(300)", b"lifetime"),
        ("--state-dir=/dev/null/x", "", b"--state-dir"),
    ],
)
@pytest.mark.needs("host")
def test_run_names_the_limit_that_ended_it(host, flag, code, hint):
    done = host.run("run", flag, "-c", code)
    assert done.returncode > 1 and hint in done.stderr


def test_run_reports_lost_output(host):
    done = host.run("run", "-c", "print(1)", wrapper=["sh", "-c", 'exec "$0" "$@" >/dev/full'])
    assert done.returncode == 125 and b"No space left" in done.stderr


@pytest.mark.parametrize("command", ["ls", "gc", "audit", "usage"])
def test_unopenable_state_directory_is_reported(host, command):
    done = host.run(command, "--state-dir=/dev/null/x")
    assert done.returncode == 1 and b"--state-dir" in done.stderr


@pytest.mark.needs("host")
def test_doctor_names_a_proxy_that_cannot_be_used(host):
    done = host.run("doctor", "--allow-host=a.test", env={"HTTPS_PROXY": "socks5://127.0.0.1:1"})
    assert done.returncode == 1 and re.search(b"fail +network .*HTTPS_PROXY", done.stdout)
    assert b"other backends: docker" in done.stderr


@pytest.mark.needs("host")
def test_doctor_tries_every_backend_when_asked(host):
    nowhere = f"unix://{host.home}/absent.sock"
    env = {"DOCKER_HOST": nowhere, "CONTAINER_HOST": nowhere}
    cures = {
        **dict.fromkeys(("docker", "gvisor", "kata"), "DOCKER_HOST"),
        **dict.fromkeys(("firecracker", "qemu"), "sandpit image pull"),
        "podman": "CONTAINER_HOST",
        "kubernetes": "KUBECONFIG" if shutil.which("kubectl", path=SYSTEM_PATH) else "no kubectl",
        "e2b": "E2B_API_KEY",
        "modal": "Modal",
        "vercel": "VERCEL_TOKEN",
    }
    done = host.run("doctor", "--all", "--json", env=env)
    others = {check["name"]: check for check in json.loads(done.stdout)["checks"][-len(cures) :]}
    assert done.returncode == 0 and others.keys() == cures.keys()
    for name, cure in cures.items():
        assert others[name]["status"] == "warn" and cure in others[name]["detail"]
    assert "only against mocks" in others["e2b"]["detail"]

    done = host.run("doctor", "--all", "--backend=docker", env=env)
    assert done.returncode == 1 and re.search(b"fail +docker .*\nok +native ", done.stdout)


def test_doctor(host):
    done = host.run("doctor", "--json")
    report = json.loads(done.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert (done.returncode, report["ok"]) == (0, True)
    assert {checks[name]["status"] for name in (host.backend.name, "python", "bash")} == {"ok"}
    assert checks["python"]["detail"].startswith("3.")
    assert len(host.run("doctor").stdout.splitlines()) == len(checks)
    assert host.run("doctor", "--state-dir", "/dev/null/x").returncode == 1


@pytest.mark.parametrize(
    "client", ["claude-code", "claude-desktop", "cursor", "vscode", "codex", "gemini"]
)
def test_config_starts_a_working_server(host, client):
    folder = 'st "ate" \\ é'
    done = host.run("config", client, "--state-dir", folder, "--max-output=900", "--require-id")
    assert b"Add this to" in done.stderr and b"--share" in done.stderr
    if client == "codex":
        entry = tomllib.loads(done.stdout.decode())["mcp_servers"]["sandpit"]
    else:
        entry = json.loads(done.stdout)["servers" if client == "vscode" else "mcpServers"][
            "sandpit"
        ]
    assert entry.get("type") == ("stdio" if client == "vscode" else None)
    assert (entry["command"], entry["args"][0]) == (str(host.program), "serve")

    server = Server(host, *entry["args"][1:], cwd="/")
    sandbox = server.call("create_sandbox")["sandbox_id"]
    assert server.python("'x' * 1000", sandbox_id=sandbox)["truncated"]
    assert server.close() == 0
    assert (host.home / folder / "sandboxes" / sandbox).is_dir()


def test_log_line_has_control_characters_stripped(host):
    done = host.run("run", "é\x1b[2J\nforged\x9b\u202e.py")
    assert done.stderr.decode().startswith("sandpit: Cannot read é?[2J forged?????.py: ")
