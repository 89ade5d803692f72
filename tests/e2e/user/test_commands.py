"""A person's commands about a sandbox, while an agent is using it and after its server has gone."""

import json
import os
import signal
import subprocess

import pytest
from harness import HANG_TIMEOUT_S, eventually, marker, pids_with, walk
from http_server import Caller, start

pytestmark = pytest.mark.needs("host")

TOKEN = "ghp_" + "a1B2c3" * 6


def run(host, *args, code=0, **options):
    done = host.run(*args, **options)
    assert done.returncode == code, done
    return (done.stdout if code == 0 else done.stderr).decode()


def listed(host, *flags):
    return {
        each["name"]: each for each in json.loads(run(host, "ls", "--json", *flags))["sandboxes"]
    }


def with_sandbox(client, name="work", **arguments):
    client.sandbox_id = client.call("create_sandbox", name=name, **arguments)["sandbox_id"]
    return client


@pytest.fixture
def working(server):
    return with_sandbox(server)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_person_steers_a_sandbox_that_an_agent_is_using(outside, host, terminal, transport):
    web = outside.web({"/": b"reached"})
    if transport == "stdio":
        client, place = outside.serve(), []
    else:
        (tokens := host.home / "tokens").write_text(f"alice {'a' * 32}\n")
        server = start(outside.start_server, "--token-file", tokens, env=outside.env)
        client, place = Caller(server, "a" * 32), ["--principal", "alice"]
        assert "--principal" in run(host, "stop", "work", code=1)
    with_sandbox(client).python("x = 42; open('note', 'w').write('from the agent\\n')")
    word = marker()
    client.bash(f"sleep {word}", background=True)

    shell = terminal("shell", "work", *place)
    shell.expect("work:/workspace")
    assert shell.output_of("cat note; stty size") == "from the agent\r\n24 80\r\n"
    shell.expect("work:/workspace")
    shell.resize(50, 132)
    shell.expect("work:/workspace")  # drawn again
    assert shell.output_of("stty size") == "50 132\r\n"
    result = client.python("x")
    assert result["result"] == "42" and "opened a shell" in result.text
    shell.type("exit 7\r")
    assert shell.wait() == 7

    (host.home / "data.csv").write_text("a,b\n")
    assert run(host, "cp", "data.csv", "work:", *place) == ""
    result = client.bash("cat data.csv")
    assert result["stdout"] == "a,b\n" and "copied data.csv" in result.text
    assert "user_actions" not in client.bash("true")

    fetch = f"curl -sf http://{web.at('api.test')}/"
    blocked = client.bash(fetch)
    assert blocked["blocked_hosts"] == [web.at("api.test")] and not web.requests
    subprocess.run(["sh", "-c", blocked["allow_command"]], check=True, **host.options())
    result = client.bash(fetch)
    assert result["stdout"] == "reached" and f"allowed {web.at('api.test')}" in result.text
    assert pids_with(word) and listed(host)["work"]["blocked_hosts"] == []

    waiting = client.start("run_code", language="bash", code="touch began; sleep 1000")
    eventually(lambda: list(host.state.glob("sandboxes/*/**/began")), "the call has begun")
    assert "Stopped work" in run(host, "stop", "work", *place)
    assert not pids_with(word) and listed(host)["work"]["state"] == "stopped"
    assert "user stopped" in client.finish(waiting).text
    assert client.output(f"cat note; {fetch}") == "from the agent\nreached"

    assert "Deleted work" in run(host, "rm", "work", *place)
    assert "user deleted" in client.refusal("not_found", "run_code", code="1")
    assert listed(host) == {}


def test_commands_find_the_right_server(serve, host):
    one, other = with_sandbox(serve(), "one"), with_sandbox(serve(), "other")
    one.python("x = 1")
    other.python("x = 2")
    run(host, "stop", "other")
    assert {name: each["state"] for name, each in listed(host).items()} == {
        "one": "running",
        "other": "stopped",
    }
    assert "not running" in run(host, "stop", "other")
    assert "no sandbox 'typo'" in run(host, "rm", "typo", "one", code=1)
    assert list(listed(host)) == ["other"]


def test_commands_work_with_no_server(outside, host):
    web = outside.web({"/": b"reached"})
    first = with_sandbox(outside.serve())
    with_sandbox(first, "spare").bash("echo made >out", sandbox_id="work")
    first.close()
    run(host, "cp", "work:out", "copy")
    run(host, "cp", "copy", "work:again")
    run(host, "allow", "work", web.at("api.test"))
    assert "echo made >out" in run(host, "logs", "work")
    run(host, "rm", "spare")
    assert listed(host)["work"]["allowed_hosts"] == [web.at("api.test")]

    server, fetch = outside.serve(), f"curl -sf http://{web.at('api.test')}/"
    result = server.bash(f"cat again; {fetch}", sandbox_id="work")
    assert result["stdout"] == "made\nreached" and len(result["user_actions"]) == 3
    assert "user deleted" in server.refusal("not_found", "run_code", code="1", sandbox_id="spare")
    (child,) = server.call("fork", sandbox_id="work")["sandboxes"]
    assert server.bash(fetch, sandbox_id=child)["blocked_hosts"]
    run(host, "allow", "--undo", "work", web.at("api.test"))
    assert server.bash(fetch, sandbox_id="work")["blocked_hosts"]


@pytest.mark.parametrize(
    ("args", "code", "hint"),
    [
        (["allow", "work"], 2, "Name a host"),
        (["allow", "work", "ok.test", "no spaces.test"], 2, "no spaces"),
        (["allow", "work", "--undo", "ok.test"], 1, "not among"),
        (["stop"], 2, "Name a sandbox"),
        (["logs", "typo"], 1, "sandpit ls"),
        (["cp", "a", "b"], 2, "exactly one"),
        (["cp", "work:a", "work:b"], 2, "exactly one"),
        (["cp", "missing", "work:"], 1, "missing"),
        (["cp", "work:a", "/dev/stderr"], 2, "pipe"),
        (["cp", "work:a", "-"], 2, "pipe"),
        (["cp", "work:a", "missing/"], 1, "not a directory"),
        (["cp", "work:missing", "."], 1, "missing"),
    ],
)
def test_a_mistake_changes_nothing_and_names_the_cause(working, host, args, code, hint):
    assert hint in run(host, *args, code=code)
    assert listed(host)["work"]["allowed_hosts"] == [] and "user_actions" not in working.bash(":")


# The shell


def test_a_shell_in_a_stopped_sandbox_does_not_lock_its_agent_out(working, host, terminal):
    run(host, "stop", "work")
    shell = terminal("shell", "work")
    shell.expect("work:/workspace")
    working.bash("echo shared >file")
    assert shell.output_of("cat file") == "shared\r\n"
    run(host, "stop", "work")
    shell.expect("stopped")
    assert shell.wait() == 125


def test_a_piped_shell_carries_all_bytes_and_its_exit_code(working, host):
    data = os.urandom(3 << 20)
    done = host.run(
        "shell", "work", input=b"head -c 3145728 | tee file; echo no >&2; exit 3\n" + data
    )
    assert (done.returncode, done.stderr) == (3, b"no\n") and done.stdout == data


def test_a_shell_ends_with_its_client_and_a_stalled_one_holds_nothing(working, host):
    def attach(script):
        options = host.options(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        client = subprocess.Popen([host.program, "shell", "work"], **options)
        client.stdin.write(script.encode())
        client.stdin.flush()
        return client

    word = marker()
    with attach(f"sleep {word}\n") as client:
        eventually(lambda: pids_with(word), "it sleeps")
        client.kill()
    eventually(lambda: not pids_with(word), "it has ended")

    with attach(f"yes {word}\n") as client:
        eventually(lambda: pids_with(word), "it prints")
        assert working.output("echo served") == "served\n" and working.close() == 0
        client.kill()


# cp


def test_cp_places_a_copy_as_cp_does(working, host):
    working.bash("mkdir -p out/sub; echo 1 >out/a; echo 2 >out/sub/b; chmod +x out/a")
    (there := host.home / "there").mkdir()
    host.own(there)
    for source, destination, expected in [
        ("work:out", "new", "new/sub/b"),
        ("work:out/", "there", "there/out/sub/b"),
        ("work:out/.", "there", "there/sub/b"),
        ("work:/workspace/out/sub/b", "there/", "there/b"),
        ("work:out/sub/b", "./with:colon", "with:colon"),
    ]:
        run(host, "cp", source, destination)
        assert (host.home / expected).read_text() == "2\n"
    assert (host.home / "new/a").stat().st_mode & 0o100

    for source, destination, expected in [
        ("new", "work:fresh", "fresh/sub/b"),
        ("new", "work:out", "out/new/sub/b"),
        ("new/.", "work:/tmp", "/tmp/sub/b"),
        ("./with:colon", "work:out/sub", "out/sub/with:colon"),
        ("there/b", "work:out/a", "out/a"),
        ("there/b", "work:made/", "made/b"),
    ]:
        run(host, "cp", source, destination)
        assert working.output(f"cat {expected}") == "2\n"


def test_cp_keeps_what_it_replaces_and_takes_no_link_out(working, host):
    (host.home / "report").write_text("mine")
    host.own(host.home / "report")
    working.bash("echo theirs >report; mkdir out; echo ok >out/file; ln -s ../.bashrc out/link")
    done = host.run("cp", "work:report", ".")
    assert done.returncode == 0 and (host.home / "report").read_text() == "theirs\n"
    assert b"kept in" in done.stderr
    assert [path.read_text() for path in host.state.glob("replaced/**/report")] == ["mine"]
    assert "link" in run(host, "cp", "work:out", ".", code=1)
    assert [path.name for path in (host.home / "out").iterdir()] == ["file"]


def test_cp_of_a_directory_replaces_the_agents_work_only_by_force(agent, host, project):
    with_sandbox(agent).bash("echo work >src/main.py")
    refusal = run(host, "cp", "app/src", "work:", code=1)
    assert "main.py" in refusal and "--force" in refusal
    assert "Not a directory" in run(host, "cp", "app/README", "work:src/main.py/", code=2)
    assert agent.output("cat src/main.py") == "work\n"
    run(host, "cp", "app/src", "work:", "--force")
    assert agent.output("head -1 src/main.py") == "100\n"


def test_a_stop_during_a_copy_leaves_no_unfinished_file(working, host):
    with (host.home / "large").open("wb") as large:
        large.truncate(4 << 30)
    with subprocess.Popen([host.program, "cp", "large", "work:"], **host.options()) as copy:
        eventually(lambda: list(host.state.glob("sandboxes/*/files/workspace/*")), "it has begun")
        run(host, "stop", "work")
        assert copy.wait(HANG_TIMEOUT_S) == 1
    assert working.output("ls -A") == ""


def test_rm_names_the_changes_that_go_with_it(agent, host):
    with_sandbox(agent).bash("echo more >>README")
    assert "M README" in run(host, "rm", "work")


# ls


def test_ls_shows_what_each_sandbox_is_using(agent, host, project):
    with_sandbox(agent, labels={"task": "fix \x1b[2J", "try": 2})
    agent.python(
        "open('/workspace/data', 'wb').write(b'x' * (30 << 20)); held = b'y' * (100 << 20)"
    )
    agent.bash(f"while :; do :; done # {TOKEN}", background=True)
    url = agent.call("expose_port", port=8000, wait_s=0)["url"]
    agent.bash("curl -s https://blocked.test/")
    entry = eventually(
        lambda: (each := listed(host)["work"])["cpu_percent"] > 5 and each, "it is busy"
    )
    assert entry["labels"] == {"task": "fix \x1b[2J", "try": "2"} and entry["principal"] == "local"
    assert entry["ports"] == [{"port": 8000, "url": url}]
    assert entry["blocked_hosts"][0]["host"] == "blocked.test"
    (job,) = entry["jobs"]
    assert job["code"].startswith("while") and TOKEN not in job["code"]
    assert entry["memory_bytes"] >> 20 in range(100, 400) and entry["disk_bytes"] >> 20 in range(
        30, 60
    )

    heading, row = run(host, "ls").splitlines()
    for name, value in {
        "OWNER": "local",
        "JOBS": "1",
        "PORTS": "8000",
        "PROJECT": str(project),
    }.items():
        assert row[heading.index(name) :].startswith(value)
    assert "task=fix ^[[2J,try=2" in row and listed(host, "--principal", "other") == {}

    agent.close()
    entry = listed(host)["work"]
    assert entry["cpu_percent"] is None and entry["disk_bytes"] >> 20 >= 30


def test_ls_neither_wakes_a_sandbox_nor_waits_for_a_suspended_server(working, host):
    working.call("pause")
    assert listed(host)["work"]["state"] == "paused" and working.states()["work"] == "paused"
    working.process.send_signal(signal.SIGSTOP)
    try:
        assert listed(host)["work"]["cpu_percent"] is None
    finally:
        working.process.send_signal(signal.SIGCONT)


# logs


def test_logs_show_code_and_output_masked_and_inert(working, host):
    working.python(f"key = '{TOKEN}'\nprint(key, 6 * 7)")
    working.bash(
        r"printf '\n2027-01-01 00:00:00 forged\n\xe2\x80\xae'; exit 3 # " + "\x1b]0;title\a"
    )
    working.call("write_file", path="note", content="first")
    working.call("edit_file", path="note", old_text="first", new_text="second")
    text = run(host, "logs", "work")
    headings = [line.split()[2] for line in text.splitlines() if not line.startswith(" ")]
    assert headings == ["create_sandbox", "run_code", "run_code", "write_file", "edit_file"]
    assert (
        "  > print(key, 6 * 7)\n" in text and " 42\n" in text and "  - first\n  + second\n" in text
    )
    assert text.isascii() and "\x1b" not in text

    records = [json.loads(line) for line in run(host, "logs", "work", "--json").splitlines()]
    assert [each["status"] for each in records if "status" in each][1:3] == ["ok", "error"]
    (kept,) = host.state.glob("sandboxes/*/timeline/*")
    assert b"6 * 7" in kept.read_bytes() and TOKEN.encode() not in kept.read_bytes()
    assert working.bash(f"cat {kept}")["status"] == "error"
    run(host, "rm", "work")
    eventually(
        lambda: not any(each.match("calls.*") for each in walk(host.state)),
        "the calls are deleted too",
    )


def test_logs_follow_shows_a_call_as_it_begins_and_ends_with_the_sandbox(working, host):
    options = host.options(stdout=subprocess.PIPE, text=True)
    with subprocess.Popen([host.program, "logs", "work", "--follow"], **options) as follower:
        call = working.start(
            "run_code",
            language="bash",
            code="until [ -e go ]; do sleep 0.02; done; echo $((6 * 7))",
        )
        assert any("until" in line for line in follower.stdout)
        working.call("write_file", path="go", content="")
        working.finish(call)
        assert any(line == "    42\n" for line in follower.stdout)
        run(host, "rm", "work")
        assert follower.wait(HANG_TIMEOUT_S) == 0


def test_logs_are_bounded_and_survive_a_torn_line(working, host):
    for number in range(300):
        working.bash(f"echo call{number}; # {'x' * 70_000}")
    files = sorted(host.state.glob("sandboxes/*/timeline/*"), key=lambda path: int(path.suffix[1:]))
    assert sum(path.stat().st_size for path in files) < 18 << 20
    run(host, "stop", "work")
    with files[-1].open("a") as newest:
        newest.write('{"time_ms": 1, "to')
    working.bash("echo after")
    done = host.run("logs", "work")
    assert b"dropped" in done.stderr and b"    call0\n" not in done.stdout
    assert b"    call299\n" in done.stdout and b"    after\n" in done.stdout


def test_no_calls_are_kept_under_audit_connections(serve, host):
    server = with_sandbox(serve("--audit=connections"))
    server.python("print('private' + 'words')")
    run(host, "allow", "work", "ok.test")
    server.close()
    run(host, "allow", "work", "more.test")
    done = host.run("logs", "work")
    assert (done.returncode, done.stdout) == (0, b"") and b"--audit connections" in done.stderr
    assert "timeline" not in [each.name for each in walk(host.state)]
