"""The persistent bash shell."""

import pytest
from harness import eventually, marker

pytestmark = pytest.mark.users("either")

SET_UP = """
mkdir -p 'a b'; cd 'a b'
plain=$'two\\nlines'; export SHARED=yes; list=(x 'y z'); declare -A map=([k]=v); unset LANG
greet() { echo "hi $1"; }
"""
SHOW = """echo "$PWD|$plain|${list[1]}|${map[k]}|${LANG-unset}"; printenv SHARED; greet you"""
SHOWN = "/workspace/a b|two\nlines|y z|v|unset\nyes\nhi you\n"
GATE = "until [ -e /tmp/go ]; do sleep 0.01; done"


def open_gate(server):
    server.call("write_file", path="/tmp/go", content="")


@pytest.mark.core
@pytest.mark.brief
def test_directory_variables_and_functions_persist(server):
    server.bash(SET_UP)
    assert server.output(SHOW) == SHOWN


def test_exit_code(server):
    result = server.bash("echo out; no_such_program")
    assert (result["status"], result["exit_code"], result["stdout"]) == ("error", 127, "out\n")
    assert "line 1: no_such_program: command not found" in result["stderr"]
    assert result.text.startswith("error: exit code 127\n")
    assert server.bash("")["exit_code"] == 0


@pytest.mark.parametrize(
    ("code", "exit_code", "stdout"),
    [
        ("cat <<'END'\n$a \\ \"\nEND", 0, '$a \\ "\n'),
        ("cat <<END\nnever closed", 0, "never closed\n"),
        ("echo 'unclosed", 2, ""),
        ("if true; then", 2, ""),
        ("echo a; exit 3; echo b", 3, "a\n"),
        ("f() { exit 4; }; f", 4, ""),
        ("set -e; echo a; false; echo b", 1, "a\n"),
        ("set -euo pipefail; echo $nothing; echo b", 1, ""),
        ("set -eux; true", 0, ""),
        ("cat", 0, ""),
        ("read -r word", 1, ""),
        ("yes | head -1", 0, "y\n"),
        ("exec >&-; exit 7", 7, ""),
        ("exec >/dev/null 2>&1 </dev/zero 3>/dev/null; echo hidden", 0, ""),
        ("echo a; return 5; echo b", 5, "a\n"),
        ("break", 0, ""),
        ("ulimit -n 50", 0, ""),
        ("trap 'exit 6' EXIT", 6, ""),
        ("IFS=1; PATH=$PATH; set -f -C; read() { :; }; source() { :; }", 0, ""),
        ("trap 'exit 9' ERR; true", 0, ""),
        ("diff <(echo a) <(echo a) && echo same >/dev/stdout", 0, "same\n"),
        ("\ufeffecho a\r\necho b\r\n", 0, "a\nb\n"),
    ],
)
def test_awkward_code_does_not_corrupt_shell_state(server, code, exit_code, stdout):
    server.bash(SET_UP)
    result = server.bash(code)
    assert (result["exit_code"], result["stdout"], result["state"]) == (exit_code, stdout, "kept")
    assert result["status"] == ("error" if exit_code else "ok")
    after = server.bash(f"false; : $nothing; {SHOW}")
    assert (after["stdout"], after["stderr"]) == (SHOWN, "")


def test_broken_pipes_print_no_error(server):
    assert server.bash("yes | head -1; echo ${PIPESTATUS[0]}").text == "ok\ny\n141\n"


def test_exit_keeps_state_changes_of_its_call(server):
    assert server.bash(SET_UP + "exit 3")["state"] == "kept"
    assert server.output(SHOW) == SHOWN


@pytest.mark.parametrize(("code", "status"), [("kill -9 $$", "crashed"), ("exec true", "ok")])
def test_shell_crash_rolls_back_one_call(server, code, status):
    server.bash(SET_UP)
    result = server.bash(f"plain=changed; cd /; {code}")
    assert (result["status"], result["state"]) == (status, "rolled_back")
    assert "rolled back" in result.text
    assert server.output(SHOW) == SHOWN


def test_stdin_is_for_one_call(server):
    assert server.output("read -r a; echo $a", stdin="one\ntwo\n") == "one\n"
    assert server.output("cat") == ""


def test_ampersand_job_returns_at_once_and_keeps_running(server):
    word = marker()
    assert server.output(f"sleep {word} & echo ok") == "ok\n"
    eventually(lambda: server.pids_with(word), "it runs")
    assert server.output("kill %1; wait $!; echo $?") == "143\n"


@pytest.mark.core
def test_second_shell_inherits_directory_and_variables(server):
    server.bash(SET_UP)
    first = server.bash(f"echo began; {GATE}; late=1; echo first", until="began")
    second = server.bash(SHOW)
    assert (second["status"], second["stdout"]) == ("ok", SHOWN)
    assert f"second shell, as {first['process_id']}" in second.text

    open_gate(server)
    assert server.wait(first)["stdout"] == "first\n"
    assert server.output("echo $late") == "1\n"


def test_second_shell_starts_in_busy_shells_current_directory(server):
    server.bash(f"cd /tmp; echo began; {GATE}", until="began")
    assert server.output("pwd; echo $PWD") == "/tmp\n/tmp\n"


@pytest.mark.parametrize("first_call", [False, True])
@pytest.mark.parametrize("second_is_busy", [False, True])
def test_the_changes_of_both_shells_are_kept(server, first_call, second_is_busy):
    if not first_call:
        server.bash(SET_UP)
    changes = "unset LANG TERM; PATH=/v:$PATH; new=(1 '2 3'); both=first; f() { echo f; }; cd /usr"
    first = server.bash(f"echo began; {GATE}; {changes}", until="began")
    pause = "; echo up; until [ -e /tmp/on ]; do sleep 0.01; done" if second_is_busy else ""
    second = server.bash(f"mine=1; both=second; alias hi='echo hi'{pause}", until="up")
    open_gate(server)
    assert server.wait(first)["state"] == "kept"
    server.call("write_file", path="/tmp/on", content="")
    if second["status"] == "running":
        server.wait(second)

    show = 'echo "${TERM-unset} ${PATH%%:*} ${new[1]} $mine $both $PWD"; f; hi; printenv HOME'
    shown = "unset /v 2 3 1 second /usr\nf\nhi\n/home/sandpit\n"
    assert server.bash(show, background=True, wait_s=30)["stdout"] == shown
    assert server.bash(show).text == f"ok\n{shown}"
    assert server.output("cd /; PATH=/bin") + server.output("echo $PWD $PATH") == "/ /bin\n"


def test_second_shell_keeps_its_own_directory_change(server):
    first = server.bash(f"echo began; {GATE}; cd /etc", until="began")
    server.bash("cd /usr")
    open_gate(server)
    server.wait(first)
    assert server.output("pwd") == "/usr\n"


@pytest.mark.parametrize(
    ("ending", "exit_code", "state"),
    [("true", 0, "kept"), ("(exit 2)", 2, "kept"), ("set -e; false", 1, "rolled_back")],
)
def test_an_exit_trap_runs_at_the_end_of_its_own_call(server, ending, exit_code, state):
    server.bash("x=1")
    result = server.bash(f"""trap 'echo "it'\\''s $?"' EXIT; echo body; {ending}""")
    assert (result["stdout"], result["state"]) == (f"body\nit's {exit_code}\n", state)
    assert (result["exit_code"], result["stderr"]) == (exit_code, "")
    later = server.bash("x=$x$x; exit")
    assert (later["stdout"], later["state"], server.output("echo $x")) == ("", "kept", "11\n")


def test_tracing_shows_only_the_cell(server):
    assert server.bash("set -x; : one")["stderr"] == "++ : one\n"
    assert server.bash(": two")["stderr"] == ""


def test_state_of_busy_shell_survives_its_exit(server):
    first = server.bash(f"echo began; {GATE}; late=1; exit 3", until="began")
    server.bash("true")
    open_gate(server)
    assert server.wait(first)["exit_code"] == 3
    assert server.output("echo $late") == "1\n"


def test_calls_sent_together_run_in_order_in_one_shell(server):
    codes = ["sleep 0.2; a=1", "a=$a$a # " + "x" * 2_000_000, "echo $a"]
    calls = [server.start("run_code", language="bash", code=code) for code in codes]
    assert server.finish(calls[-1]).text == "ok\n11\n"


def test_background_shell_copies_the_state_and_changes_none(server):
    server.bash(SET_UP)
    copy = server.bash(f"{SHOW}; cd /; plain=other", background=True, wait_s=30)
    assert (copy["status"], copy["stdout"]) == ("ok", SHOWN)
    assert server.output(SHOW) == SHOWN


def test_reset(server):
    server.bash(SET_UP)
    assert server.output("echo $PWD $plain", reset=True) == "/workspace\n"


def test_deleting_the_guest_agents_files_is_harmless(server):
    server.bash("x=1; rm -rf /run/* /var/log/sandpit/* /tmp/*")
    assert server.output("echo $x") == "1\n"
    assert server.python("1")["result"] == "1"


# Saving this takes long enough for the next call to arrive meanwhile.
LARGE_STATE = "declare -a large=({1..200000})"


@pytest.mark.parametrize("how", [{}, {"background": True, "until": "\n"}, {"reset": True}])
def test_call_waits_for_previous_calls_state_to_be_saved(server, how):
    server.bash(f"{LARGE_STATE}; x=1")
    assert server.bash("echo x$x", **how)["stdout"] == ("x\n" if "reset" in how else "x1\n")


def test_a_shell_that_dies_while_it_saves_is_rolled_back(server):
    server.bash("x=1")
    assert server.bash("x=2; __sandpit_save() { kill -9 $$; }")["status"] == "ok"
    after = server.bash("echo $x")
    assert (after["stdout"], after["state"]) == ("1\n", "rolled_back")


@pytest.mark.users("either")
def test_hash_works_although_commands_are_never_cached(server):
    assert server.output("hash -r && hash ls && ! hash absent 2>/dev/null && echo ok") == "ok\n"
    server.output(
        "mkdir bin; PATH=$PWD/bin:$PATH; hash ls; echo 'echo ours' >bin/ls; chmod +x bin/ls"
    )
    assert server.output("ls") == "ours\n"
