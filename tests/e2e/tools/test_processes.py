"""Timeouts, background jobs, wait_process and kill."""

import pytest
from harness import eventually, marker

TIMEOUT_S = 1.5


def start_hidden_processes(word):
    """Bash that starts five processes, each hiding in another way, and waits until they run."""
    return f"""
sleep {word} &
setsid sleep {word} &
(setsid env -i sleep {word} >/dev/null 2>&1 &)
nohup sh -c "trap '' INT TERM; exec sleep {word}" >/dev/null 2>&1 & disown
(sh -c 'setsid sh -c "sleep {word} &" &' &)
"""


def stop(server, started):
    assert server.call("kill", process_id=started["process_id"])["killed"] is True
    return server.wait(started)


@pytest.mark.core
@pytest.mark.brief
def test_python_timeout_keeps_variables(server):
    server.python("x = 1")
    result = server.python("y = 2\nprint('so far')\nwhile True: pass", timeout_s=TIMEOUT_S)
    assert (result["status"], result["state"], result["stdout"]) == ("timeout", "kept", "so far\n")
    assert result.text.startswith("timeout") and "exit_code" not in result
    assert "while True: pass" in result["exception"]["traceback"]
    assert server.python("x + y")["result"] == "3"


@pytest.mark.parametrize(
    "code",
    [
        "sleep 300",
        "while :; do :; done",
        "inner() { sleep 300; echo no; }; outer() { inner; echo no; }; while :; do outer; done",
        "x=$(sleep 300)",
        "sleep 300 | cat",
        "sleep 300 & wait",
        "sh -c \"trap '' INT; sleep 300\"",
        "mkfifo /tmp/f; read -r <>/tmp/f",
    ],
)
def test_bash_timeout_keeps_the_shell(server, code):
    shell = server.output("echo $$")
    result = server.bash(f"cd /usr; y=2; {code}; echo no", timeout_s=TIMEOUT_S)
    assert (result["status"], result["state"], result["stdout"]) == ("timeout", "kept", "")
    assert server.bash("f() { echo $y $PWD $$; }; f").text == f"ok\n2 /usr {shell}"


def test_set_e_and_timeout(server):
    server.bash("true")
    result = server.bash("set -e; y=2; sleep 300; echo no", timeout_s=TIMEOUT_S)
    assert (result["status"], result["state"], result["stdout"]) == ("timeout", "kept", "")
    assert server.output("echo $y") == "2\n"


@pytest.mark.parametrize(
    "code",
    [
        "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass",
        "sum(range(10**15))",
        "import os; os.kill(os.getpid(), 19)",
    ],
)
def test_python_that_ignores_the_interrupt_is_killed(server, code):
    server.python("x = 1")
    result = server.python(code, timeout_s=TIMEOUT_S)
    assert (result["status"], result["state"]) == ("timeout", "rolled_back")
    assert server.python("x")["result"] == "1"


def test_bash_that_ignores_the_interrupt_is_killed(server):
    server.bash("x=1")
    result = server.bash("x=2; trap '' INT; while :; do :; done", timeout_s=TIMEOUT_S)
    assert (result["status"], result["state"]) == ("timeout", "rolled_back")
    assert server.output("echo $x") == "1\n"


def test_timeout_that_comes_before_the_interpreter_is_up(server):
    result = server.python("import time; time.sleep(300)", timeout_s=0.001)
    assert result["status"] == "timeout"
    assert server.python("1")["result"] == "1"


@pytest.mark.parametrize("language", ["bash", "python"])
@pytest.mark.parametrize("how", ["timeout", "kill"])
def test_a_stop_ends_this_calls_processes_and_no_others(server, language, how):
    def run(script, **arguments):
        if language == "python":
            script = f"import subprocess; subprocess.run(['bash'], input={script.encode()!r})"
        return server.call("run_code", language=language, code=script, **arguments)

    earlier, forked, doomed = marker(), marker(), marker()
    run(
        start_hidden_processes(earlier)
        + f"while :; do sleep 0.01 || echo hit >>log; done & sleep {forked} &"
    )
    eventually(lambda: len(server.pids_with(earlier)) == 5, "the earlier ones run")
    survivors = server.pids_with(earlier)

    limit = {"timeout_s": 3} if how == "timeout" else {}
    started = run(start_hidden_processes(doomed) + "sleep 300", wait_s=0, **limit)
    eventually(lambda: len(server.pids_with(doomed)) == 5, "the doomed ones run")
    result = server.wait(started) if how == "timeout" else stop(server, started)

    assert (result["status"], result["state"]) == (how.replace("kill", "killed"), "kept")
    assert server.pids_with(doomed) == []
    assert server.pids_with(earlier) == survivors
    assert server.output("ls") == ""


def test_forking_process_cannot_escape_a_stop(server):
    word = marker()
    hopper = (
        "import os, signal, time; signal.signal(2, signal.SIG_IGN); end = time.time() + 50\n"
        "while time.time() < end:\n"
        "    os.fork() and os._exit(0); os.setsid(); open('beat', 'a').write('.')"
    )
    server.call("write_file", path="hopper.py", content=hopper)
    code = f"python3 hopper.py {word}; until [ -s beat ]; do sleep 0.01; done; echo up; sleep 300"
    assert stop(server, server.bash(code, until="up"))["status"] == "killed"
    before, after = server.output("wc -c <beat; sleep 0.3; wc -c <beat").split()
    assert before == after


def test_no_zombie_is_left_under_python(server):
    code = "import subprocess, time; p = subprocess.Popen(['sleep', '300']); print('up')\n"
    stop(server, server.python(code + "time.sleep(300)", until="up"))
    assert server.value("p.returncode < 0") == "True"


def test_wait_s_does_not_stop_the_process(server):
    code = "import os\nprint('a')\nwhile not os.path.exists('go'): pass\nprint('b'); 7"
    started = server.python(code, wait_s=0.2)
    assert started["status"] == "running" and started["process_id"] in started.text.split("\n")[0]
    looked = server.wait(started, wait_s=0)
    server.call("write_file", path="go", content="")
    ended = server.wait(started)
    assert (looked["status"], ended["status"], ended["result"]) == ("running", "ok", "7")
    assert started["stdout"] + looked["stdout"] + ended["stdout"] == "a\nb\n"

    again = server.wait(started)
    assert (again["status"], again["stdout"], again["exit_code"]) == ("ok", "", 0)
    assert server.output(f"cat {again['output_path']}") == "a\nb\n7"


def test_until_waits_for_text(server):
    code = "printf rea; sleep 0.2; printf 'dy\\n' ; read -r; echo ready again >&2; read -r"
    started = server.bash(code, background=True, until="ready")
    assert (started["status"], started["stdout"]) == ("running", "ready\n")
    again = server.wait(started, until="ready", stdin="\n")
    assert (again["status"], again["stderr"]) == ("running", "ready again\n")
    assert server.wait(started, until="never", stdin="\n")["status"] == "ok"


def test_until_matches_text_in_truncated_output(server):
    code = "read -r; seq 50000; echo needle; seq 50000; touch done; sleep 300"
    started = server.bash(code, background=True, stdin="\n", wait_s=0)
    server.output("until [ -e done ]; do sleep 0.01; done")
    found = server.wait(started, until="needle", wait_s=3600)
    assert found["status"] == "running" and "needle" not in found.text


def test_queued_python_cell_names_what_blocks_it(server):
    first = server.python("import os\nwhile not os.path.exists('go'): pass\nx = 1", wait_s=0)
    second = server.python("x + 1", timeout_s=2)
    assert (second["status"], second["queued_behind"]) == ("running", first["process_id"])
    assert f"queued behind {first['process_id']}" in second.text
    (sandbox,) = server.call("list_sandboxes")["sandboxes"]
    assert [process["status"] for process in sandbox["processes"]] == ["running", "queued"]

    server.call("write_file", path="go", content="")
    assert server.wait(second)["result"] == "2"
    assert server.wait(first)["status"] == "ok"


def test_killing_a_queued_cell(server):
    first = server.python("import time; time.sleep(300)", wait_s=0)
    assert stop(server, server.python("ran = 1", wait_s=0))["status"] == "killed"
    assert server.wait(first, wait_s=0)["status"] == "running"
    stop(server, first)
    assert server.python("'ran' in dir()")["result"] == "False"


@pytest.mark.core
@pytest.mark.brief
def test_background_server(server):
    code = "python3 -m http.server 8000 --bind 127.0.0.1"
    started = server.bash(code, background=True, until="Serving HTTP")
    fetch = "import urllib.request as r; r.urlopen('http://localhost:8000').status"
    assert server.python(fetch)["result"] == "200"
    assert '"GET / HTTP/1.1" 200' in server.wait(started, until="GET")["stderr"]
    second = server.bash(code, background=True, wait_s=30)
    assert second["status"] == "error" and "Address already in use" in second.text
    assert stop(server, started)["status"] == "killed"
    assert server.python(fetch)["exception"]["name"] == "URLError"


def test_background_call_returns_without_wait_s(server):
    assert server.bash("sleep 40", background=True)["status"] == "running"


def test_background_python_is_a_process_of_its_own(server):
    server.python("x = 1")
    code = (
        "import sys\nprint('x' in dir())\nfor line in sys.stdin: print(line.upper(), end='')\n1/0"
    )
    started = server.python(code, background=True, stdin="a\n", until="A")
    assert started["stdout"] == "False\nA\n"
    assert server.python("x")["result"] == "1"
    assert server.wait(started, stdin="b\n", until="B")["stdout"] == "B\n"
    ended = server.wait(started, close_stdin=True)
    assert (ended["exit_code"], ended["exception"]["name"]) == (1, "ZeroDivisionError")


def test_background_timeout(server):
    started = server.bash("sleep 300", background=True, timeout_s=0.3, wait_s=0)
    assert server.wait(started)["status"] == "timeout"


def test_kill_reaches_leftovers_of_a_finished_job(server):
    word = marker()
    ended = server.bash(start_hidden_processes(word), background=True, wait_s=30)
    assert ended["status"] == "ok" and ended["process_id"] in ended.text
    eventually(lambda: len(server.pids_with(word)) == 5, "they run")
    assert stop(server, ended)["status"] == "ok"
    assert server.pids_with(word) == []
    assert server.call("kill", process_id=ended["process_id"])["killed"] is False


def test_invalid_process_ids(server):
    server.refusal("not_found", "wait_process", process_id="p-0000000000")
    assert server.states() == {}
    cell = server.bash("sleep 300", wait_s=0)
    for wrong in ("p-0000000000", "../../../etc/passwd", "1"):
        server.refusal("not_found", "wait_process", process_id=wrong)
        server.refusal("not_found", "kill", process_id=wrong)
    arguments = {"process_id": cell["process_id"], "stdin": "x"}
    assert "background" in server.refusal("invalid_argument", "wait_process", **arguments)


@pytest.mark.parametrize("state", ["lost", "rolled_back"])
@pytest.mark.parametrize("how", ["kill", "cancel"])
def test_unreported_state_loss_appears_in_the_next_result(serve, how, state):
    server = serve("--no-standby") if state == "lost" else serve()
    words = f"Variables were {state.replace('_', ' ')}"
    server.python("x = 1")
    deaf = "import signal; signal.signal(2, signal.SIG_IGN); open('up', 'w')\nwhile True: pass"
    call = server.start("run_code", code=deaf, wait_s=0 if how == "kill" else 50)
    server.output("until [ -e up ]; do sleep 0.01; done")
    if how == "kill":
        killed = server.call("kill", process_id=server.finish(call)["process_id"])
        assert words in killed.text
    else:
        server.cancel(call)
    after = server.python("x", wait_s=50)
    assert after["state"] == state and words in after.text


def test_threads_that_outlive_a_stop_are_mentioned(server):
    code = "import threading, time; threading.Thread(target=time.sleep, args=[300]).start()\n"
    assert (
        "Threads"
        in stop(server, server.python(code + "print('up'); time.sleep(300)", until="up")).text
    )


def test_input_for_a_process_that_has_ended(server):
    ended = server.bash("true", background=True, wait_s=30)
    assert "not delivered" in server.wait(ended, stdin="x").text


def test_call_during_interpreter_startup_owns_its_processes(serve):
    server = serve("--pool=0")
    for _ in range(10):
        word = marker()
        server.start("create_sandbox", name="early")
        started = server.bash(f"sleep {word} & echo up; wait", sandbox_id="early", until="up")
        eventually(lambda w=word: server.pids_with(w, sandbox_id="early"), "it sleeps")
        server.call("kill", sandbox_id="early", process_id=started["process_id"])
        assert not server.pids_with(word, sandbox_id="early")
        server.call("kill", sandbox_id="early", delete_files=True)
