"""Creating, resuming, stopping and deleting sandboxes."""

import json
import os
import signal
import time

import pytest
from harness import children_of, eventually, marker, pids_with

pytestmark = pytest.mark.no_pool


def start_sleeper(server, **arguments):
    word = marker()
    server.bash(f"(trap '' INT TERM HUP; setsid sleep {word} &)", **arguments)
    eventually(lambda: server.pids_with(word, **arguments), "it runs")
    return word


def folders(host, name="sandboxes"):
    return sorted(path.name for path in (host.state / name).iterdir())


@pytest.mark.core
def test_create_describes_the_sandbox(server, backend):
    made = server.call(
        "create_sandbox", name="work", idle_timeout_s=60.5, env={"PATH": "/x:/bin", "HOME": "/tmp"}
    )
    assert made["sandbox_id"] in made.text
    assert (made["backend"], made["isolation"], made["resumed"]) == (
        backend.name,
        backend.isolation,
        False,
    )
    assert {"python", "bash", "javascript", "ruby", "c", "cpp"} <= set(made["languages"])
    assert (made["allow_hosts"], made["shares"]) == ([], [])
    assert made["limits"]["idle_timeout_s"] == {"value": 60.5, "enforced_by": "server"}
    server.call("write_file", path="~/f", content="print(1)")
    assert server.output("echo ${PATH%%:*}; python ~/f") == "/x\n1\n"


def test_a_default_made_beside_a_resumed_sandbox_says_that_it_is_new(serve):
    server = serve()
    server.call("create_sandbox", name="work")
    server.close()
    server = serve()
    server.bash("echo 1 >f", sandbox_id="work")
    assert "is new, as the call had no sandbox_id" in server.bash("ls").text
    assert "is new" not in server.bash("ls").text


def test_the_first_sandbox_is_the_default_until_it_is_killed(server):
    first = server.bash("echo 1 >f")["sandbox_id"]
    assert "Sandbox:" not in server.python("").text
    second = server.call("create_sandbox", name="two")["sandbox_id"]
    assert server.bash("ls", sandbox_id="two").text == "ok (no output)\nSandbox: two"
    assert server.bash("ls", sandbox_id="").text == f"ok\nSandbox: {first}\nf\n"

    assert server.call("kill") == {"sandbox_id": first, "killed": True}
    server.refusal("not_found", "kill")
    third = server.call("create_sandbox")["sandbox_id"]
    assert third != second
    server.call("kill", sandbox_id="two")
    assert server.python("")["sandbox_id"] == third


@pytest.mark.parametrize("other_is_idle", [False, True])
def test_call_without_id_is_refused_when_default_is_ambiguous(server, other_is_idle):
    first = server.call("create_sandbox", name="one")["sandbox_id"]
    job = server.bash("echo kept >f; sleep 300", background=True, wait_s=0)["process_id"]
    timeout = {"idle_timeout_s": 0.01} if other_is_idle else {}
    second = server.call("create_sandbox", name="two", **timeout)["sandbox_id"]
    if other_is_idle:
        eventually(lambda: server.states()["two"] == "stopped", "it has stopped")

    for tool, arguments in (
        ("kill", {"delete_files": True}),
        ("kill", {"process_id": job}),
        ("run_code", {"language": "bash", "code": "rm f"}),
        ("write_file", {"path": "f", "content": ""}),
        ("snapshot", {"action": "restore"}),
        ("pause", {}),
    ):
        message = server.refusal("invalid_argument", tool, **arguments)
        assert f"{first} (one), {second} (two)" in message

    server.call("kill", sandbox_id="two")
    assert server.output("until [ -s f ]; do sleep 0.01; done; cat f") == "kept\n"


@pytest.mark.parametrize(
    ("retention", "name", "told"),
    [(604800, "a", "7 days:"), (86400, "", "1 hour:"), (150, "", "2 minutes:")],
)
def test_kill_says_how_long_the_files_are_kept(serve, retention, name, told):
    server = serve("--retention", retention)
    sandbox = server.call("create_sandbox", name=name)["sandbox_id"]
    server.call("snapshot")
    assert f"kept for {told}" in server.call("kill", sandbox_id=name).text
    lines = server.call("list_sandboxes").text.splitlines()
    assert lines[1].startswith(sandbox) and lines[-1].startswith("Snapshot")


def test_first_calls_sent_together_share_one_default(server):
    calls = [server.start("run_code", code="1") for _ in range(5)]
    calls += [server.start("create_sandbox", name="same") for _ in range(5)]
    results = [server.finish(call) for call in calls]
    assert len({result["sandbox_id"] for result in results}) == 2
    assert [result["resumed"] for result in results[5:]] == [False] + [True] * 4


def test_require_id(serve):
    server = serve("--require-id")
    for tool in server.request("tools/list")["result"]["tools"]:
        schema = tool["inputSchema"]
        assert ("sandbox_id" in schema["properties"]) == (
            "sandbox_id" in schema.get("required", [])
        )
    made = server.call("create_sandbox")
    assert "create_sandbox" in server.refusal("invalid_argument", "run_code", code="1")
    server.refusal("invalid_argument", "kill", sandbox_id="")
    assert server.python("1", sandbox_id=made["sandbox_id"])["result"] == "1"


def test_an_existing_name_resumes(server):
    made = server.call("create_sandbox", name="work", env={"A": "1"})
    server.python("x = 1")
    again = server.call("create_sandbox", name="work", env={"A": "2"}, idle_timeout_s=5)
    assert (again["sandbox_id"], again["resumed"]) == (made["sandbox_id"], True)
    assert "Ignored, as the sandbox exists already: idle_timeout_s." in again.text
    assert server.python("import os; x, os.environ['A']")["result"] == "(1, '2')"


@pytest.mark.parametrize("wrong", ["nope", "sb-0000000000", "../../etc", "a/b"])
def test_unknown_sandbox_ids_are_refused(server, wrong):
    server.refusal("not_found", "run_code", code="1", sandbox_id=wrong)
    server.refusal("not_found", "kill", sandbox_id=wrong)
    server.refusal("not_found", "create_sandbox", name="sb-0000000000")


@pytest.mark.needs("linux")
def test_idle_stop_ends_processes_and_keeps_files_and_jobs(server):
    server.call("create_sandbox", name="work", idle_timeout_s=3, env={"A": "1"})
    word = marker()
    server.python("x = 1; open('f', 'w').write('kept'); open('/tmp/t', 'w').write('!')")
    gated = "until [ -e go ]; do sleep 0.01; done; echo unseen; "
    done = server.bash(gated + "exit 4", background=True, wait_s=0)
    endless = server.bash(gated + f"exec sleep {word}", background=True, wait_s=0)
    server.bash(
        f"touch go; until grep -qs '\"error\"' /var/log/sandpit/{done['process_id']}.job; do sleep 0.01; done"
    )
    eventually(lambda: pids_with(word), "it runs")

    eventually(lambda: server.states() == {"work": "stopped"}, "it has stopped")
    eventually(lambda: not pids_with(word), "its processes are gone")
    back = server.python("'x' in dir()")
    assert (back["result"], back["restarted"], back["state"]) == ("True", True, "kept")
    assert "Servers and other languages' variables are gone" in back.text
    after = server.bash("cat f /tmp/t; echo $A")
    assert after["stdout"] == "kept!1\n" and "restarted" not in after
    done, endless = server.wait(done), server.wait(endless)
    assert (done["status"], done["exit_code"], done["stdout"]) == ("error", 4, "unseen\n")
    assert (endless["status"], endless["stdout"]) == ("killed", "unseen\n")


def test_running_call_or_timed_job_prevents_idle_stop(serve):
    server = serve("--idle-timeout", 0.2)
    assert server.output("sleep 0.8; echo whole") == "whole\n"
    started = server.bash("echo up; sleep 1; echo whole >f", until="up")
    eventually(lambda: set(server.states().values()) == {"stopped"}, "it has stopped")
    assert server.wait(started)["status"] == "ok"
    assert server.output("cat f") == "whole\n"


def test_queued_timed_job_prevents_idle_stop(serve):
    server = serve("--idle-timeout", 0.3)
    calls = [server.start("run_code", code="import time; time.sleep(1)", wait_s=0.2) for _ in "ab"]
    queued = [server.finish(call) for call in calls][-1]
    eventually(lambda: set(server.states().values()) == {"stopped"}, "it has stopped")
    assert server.wait(queued)["status"] == "ok"


def test_stopped_sandbox_can_be_resumed_by_another_server(serve):
    one, two = serve(), serve()
    one.call("create_sandbox", name="work", idle_timeout_s=0.05)
    eventually(lambda: two.states() == {"work": "stopped"}, "it has stopped")


@pytest.mark.needs("speed")
def test_calls_that_race_the_idle_timer_all_work(serve):
    server = serve("--idle-timeout", 0.002)
    for i in range(100):
        assert server.output(f"echo {i} >>f; wc -l <f") == f"{i + 1}\n"
        time.sleep(i % 5 / 1000)


@pytest.mark.core
@pytest.mark.brief
def test_kill_and_resume(server, host):
    sandbox = server.call("create_sandbox")["sandbox_id"]
    server.bash("echo kept >f")
    word = start_sleeper(server)
    in_flight = server.start("run_code", code="print('up'); open('up', 'w')\nwhile True: pass")
    server.output("until [ -e up ]; do sleep 0.01; done")

    assert server.call("kill", sandbox_id=sandbox)["killed"] is True
    assert pids_with(word) == [] and children_of(server.pid) == []
    ended = server.finish(in_flight)
    assert (ended["status"], ended["stdout"]) == ("killed", "up\n")
    assert "create_sandbox" in server.refusal("expired", "run_code", code="1", sandbox_id=sandbox)
    server.refusal("expired", "kill", sandbox_id=sandbox)
    listed = server.call("list_sandboxes")
    assert (listed["sandboxes"], listed["expired"][0]["sandbox_id"]) == ([], sandbox)

    assert server.call("create_sandbox", name=sandbox)["resumed"] is True
    assert server.output("cat f") == "kept\n"


@pytest.mark.parametrize("killed_first", [False, True])
def test_delete_files(server, host, killed_first):
    old = server.call("create_sandbox", name="work")["sandbox_id"]
    canary = host.home / "keep/canary"
    canary.parent.mkdir()
    canary.write_text("safe")
    host.own(canary.parent)
    server.python(
        f"import os; os.symlink('{canary.parent}', 'link'); os.makedirs('shut/in/0')\n"
        "os.chmod('shut/in', 0); os.chmod('shut', 0); os.chdir('/tmp')\n"
        "for _ in range(3000): os.mkdir('d'); os.chdir('d')\n"
        "os.chmod('/workspace', 0)"
    )
    if killed_first:
        server.call("kill", sandbox_id="work")
    server.call("kill", sandbox_id="work", delete_files=True)

    assert folders(host) == []
    eventually(lambda: folders(host, "trash") == [], "the trash is empty")
    assert canary.read_text() == "safe"
    server.refusal("not_found", "run_code", code="1", sandbox_id=old)
    assert server.call("create_sandbox", name="work")["resumed"] is False
    assert server.output("ls") == ""


def test_calls_sent_together_around_a_kill(server):
    for _ in range(10):
        calls = [
            server.start("create_sandbox", name="work"),
            server.start("kill", sandbox_id="work"),
            server.start("create_sandbox", name="work"),
            server.start("run_code", language="bash", code="echo ok", sandbox_id="work"),
        ]
        assert [server.finish(call) for call in calls][-1]["stdout"] == "ok\n"
        server.call("kill", sandbox_id="work", delete_files=True)
    assert children_of(server.pid) == []


def test_max_lifetime(serve, backend):
    seconds = 4 if "host" in backend.traits else 20
    server = serve("--max-lifetime", seconds)
    ended = server.bash("echo kept >f; sleep 300")
    assert ended["status"] == "killed"
    assert "--max-lifetime" in server.refusal("expired", "run_code", code="1")
    server.refusal("limit", "create_sandbox", idle_timeout_s=seconds + 1)
    server.call("create_sandbox", name=ended["sandbox_id"])
    assert server.call("read_file", path="f")["content"] == "kept\n"


def test_stopped_sandbox_can_be_killed(serve):
    server = serve()
    server.call("create_sandbox", name="old")
    server.close()
    later = serve()
    later.call("kill", sandbox_id="old")
    assert "was killed" in later.refusal("expired", "run_code", code="1", sandbox_id="old")
    assert later.call("create_sandbox", name="old")["resumed"] is True


def test_max_sandboxes(serve):
    server = serve("--max-sandboxes", 2)
    for name in "ab":
        server.call("create_sandbox", name=name)
    assert "--max-sandboxes" in server.refusal("limit", "create_sandbox", name="c")
    server.call("kill", sandbox_id="a")
    server.call("create_sandbox", name="c")
    server.refusal("limit", "create_sandbox", name="a")


def test_retention_removes_only_what_is_stopped_and_old(serve, host):
    server = serve("--retention", 0.3)
    live = server.call("create_sandbox", name="live")["sandbox_id"]
    server.call("create_sandbox", name="old", idle_timeout_s=0.01)
    eventually(lambda: folders(host) == [live], "the stopped one is gone")
    assert server.call("create_sandbox", name="old")["resumed"] is False


@pytest.mark.parametrize("how", ["close", signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.needs("host")
def test_only_files_outlive_the_server(serve, how):
    server = serve()
    server.call("create_sandbox", name="work", env={"A": "1"})
    server.call("write_file", path="f", content="kept")
    word = start_sleeper(server)
    job = server.bash("echo up; sleep 300", background=True, until="up")
    server.start("run_code", language="bash", code=f"trap '' INT; sleep {word}")
    eventually(lambda: len(pids_with(word)) == 2, "both run")
    (agent,) = children_of(server.pid)

    if how == "close":
        server.process.stdin.close()
    else:
        server.process.send_signal(how)
    eventually(lambda: not pids_with(word) and not children_of(agent), "all have ended", seconds=5)
    server.process.wait(10)
    eventually(lambda: agent not in pids_with("sandpit-agent"), "the agent has ended", seconds=5)

    server = serve()
    back = server.bash("cat f; echo $A", sandbox_id="work")
    assert (back["stdout"], back["restarted"]) == ("kept1\n", True)
    assert server.wait(job, sandbox_id="work")["status"] == "killed"


def test_a_stopped_server_keeps_its_sandboxes(server):
    server.python("x = 1")
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(0.3)
    server.process.send_signal(signal.SIGCONT)
    assert server.python("x")["result"] == "1"


@pytest.mark.needs("host")
def test_usage_is_listed_while_a_stop_is_still_under_way(server):
    server.call("create_sandbox", name="slow", idle_timeout_s=2)
    server.output("true")
    (agent,) = children_of(server.pid)
    os.kill(agent, signal.SIGSTOP)
    eventually(lambda: server.states() == {"slow": "stopped"}, "it has been idle")
    assert server.call("list_sandboxes")["sandboxes"][0]["usage"]["calls"] == 2


@pytest.mark.needs("host")
def test_guest_agent_death_affects_only_its_sandbox(server):
    server.bash("echo kept >f")
    (agent,) = children_of(server.pid)
    server.call("create_sandbox", name="other")
    server.python("x = 1", sandbox_id="other")
    word = marker()
    call = server.start("run_code", language="bash", code=f"sleep {word}")
    eventually(lambda: pids_with(word), "it runs")

    os.kill(agent, signal.SIGKILL)
    assert server.finish(call)["error"]["code"] == "unavailable"
    back = server.bash("cat f")
    assert (back["stdout"], back["restarted"]) == ("kept\n", True)
    assert server.python("x", sandbox_id="other")["result"] == "1"


def test_new_default_is_empty_and_names_the_previous_one_with_files(serve, scratch):
    first = serve()
    earlier = first.bash("echo kept >f")["sandbox_id"]
    first.close()
    for _ in range(2):
        server = serve()
        fresh = server.bash("ls")
        assert (fresh["stdout"], fresh["earlier_sandbox"]) == ("", earlier)
        assert earlier in fresh.text and earlier not in server.bash("ls").text
        server.close()

    assert "earlier_sandbox" not in serve(cwd=scratch).bash("ls")
    assert serve().output("cat f", sandbox_id=earlier) == "kept\n"


def test_servers_share_the_state_directory(serve):
    one, two = serve(), serve()
    one.call("create_sandbox", name="work")
    one.bash("echo kept >f")
    assert two.states() == {"work": "in_use_elsewhere"}
    assert "another sandpit server" in two.refusal("unavailable", "create_sandbox", name="work")
    two.refusal("unavailable", "kill", sandbox_id="work", delete_files=True)

    one.close()
    assert two.states() == {"work": "stopped"}
    assert two.call("create_sandbox", name="work")["resumed"] is True
    assert two.output("cat f") == "kept\n"


def test_resume_racing_expiry_gives_intact_or_new_sandbox(serve, host):
    """Two gc runs race each resume. Neither may hold a lock that looks like a running server's."""
    serve("--retention", 0)
    server = serve("--retention", 0)
    for _ in range(40):
        made = server.call("create_sandbox", name="work")
        assert server.output("cat f 2>/dev/null; echo kept >f") == "kept\n" * made["resumed"]
        server.call("kill")
        host.run("gc", "--retention=0.02")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: json.dumps({**json.loads(text), "version": 2}), "newer"),
        (lambda _: "", "damaged"),
    ],
)
def test_a_record_that_cannot_be_read_is_left_alone(serve, host, change, cause):
    server = serve()
    sandbox = server.call("create_sandbox", name="work")["sandbox_id"]
    server.close()
    text = change((host.state / "sandboxes" / sandbox / "sandbox.json").read_text())
    for record in (host.state / "sandboxes" / sandbox).glob("sandbox.json*"):
        record.write_text(text)

    server = serve("--retention", 0)
    assert cause in server.refusal("unavailable", "create_sandbox", name="work")
    doomed = server.call("create_sandbox", idle_timeout_s=0.01)["sandbox_id"]
    eventually(lambda: doomed not in folders(host), "the garbage collector has run")
    assert folders(host) == [sandbox]

    if cause == "newer":
        server.refusal("unavailable", "kill", sandbox_id="work", delete_files=True)
    else:
        server.call("kill", sandbox_id="work", delete_files=True)
        assert server.call("create_sandbox", name="work")["resumed"] is False
        assert sandbox not in folders(host)


def test_old_directory_without_record_is_removed_unless_it_has_files(serve, host):
    serve().close()
    old, young, with_files = (f"sb-{letter * 10}" for letter in "abc")
    for path in (old, young, f"{with_files}/files"):
        (host.state / "sandboxes" / path).mkdir(parents=True)
    host.own(host.state)
    for name in (old, with_files):
        os.utime(host.state / "sandboxes" / name, (0, 0))
    assert host.run("gc").returncode == 0
    assert folders(host) == [young, with_files]


def test_sandboxes_leave_no_descriptors_behind(server):
    def cycle():
        server.bash("true")
        server.call("kill", delete_files=True)

    def descriptors():
        return len(os.listdir(f"/proc/{server.pid}/fd"))

    cycle()
    most = descriptors() + 8  # the audit log may not be open yet
    for _ in range(20):
        cycle()
    eventually(lambda: descriptors() <= most, "the descriptors are back where they were")


@pytest.mark.needs("host")
def test_truncated_list_says_what_is_omitted(serve):
    server = serve("--max-output=500")
    for number in range(6):
        server.call("create_sandbox", name=f"box-{number}")
    listed = server.call("list_sandboxes")
    assert len(listed["sandboxes"]) == 6
    assert f"\n{6 - listed.text.count('(box-')} that were used less recently" in listed.text
