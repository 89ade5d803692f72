"""What bash keeps across a stop, and ~/.bashrc."""

import pytest
from harness import eventually


def resume(server, **arguments):
    server.call("kill")
    server.call("create_sandbox", name="work", **arguments)


@pytest.fixture
def work(server):
    server.call("create_sandbox", name="work", env={"GIVEN": "1", "REMOVED": "1"})
    return server


@pytest.mark.core
def test_the_directory_and_exports_survive_stops(work):
    work.bash("mkdir 'a b'; cd 'a b'; export PATH=/x:$PATH A=$'it\\'s\\n$b' E=; unset REMOVED; n=1")
    path = work.output("echo $PATH")
    for _ in range(2):
        resume(work)
        shown = work.output('echo "$PWD $A ${E-no} ${REMOVED-no} ${n-no}"; printenv PATH')
        assert shown == f"/workspace/a b it's\n$b  no 1\n{path}"
    assert work.output("pwd; echo ${A-no}", reset=True) == "/workspace\nno\n"
    resume(work)
    assert work.output("pwd; echo ${A-no}") == "/workspace\nno\n"


def test_a_stop_waits_for_the_shell_to_save_its_state(work):
    slow = '__sandpit_save() { sleep 0.05; __sandpit_print_state >"$__sandpit_cells$__sandpit_cell.state"; }'
    work.bash(f"export A=saved; {slow}")
    resume(work)
    assert work.output("echo $A") == "saved\n"


def test_they_survive_a_killed_server_and_reach_a_background_shell(serve):
    server = serve()
    server.call("create_sandbox", name="work")
    server.bash("cd /tmp; export A=saved; exit")
    eventually(
        lambda: 'A="saved"' in server.bash("cat /var/log/sandpit/bash-1.state").text, "it is saved"
    )
    server.kill()
    server = serve()
    eventually(lambda: list(server.states().values()) == ["stopped"], "it has stopped")
    result = server.bash("echo $PWD $A", sandbox_id="work", background=True, until="saved")
    assert result["stdout"] == "/tmp saved\n"


def test_env_on_a_resume_wins_over_exports_and_is_kept(work):
    work.bash("export GIVEN=own OTHER=own")
    resume(work, env={"GIVEN": "it's new"})
    resume(work)
    assert work.output("echo $GIVEN $OTHER $REMOVED") == "it's new own 1\n"
    assert work.value("import os; os.environ['GIVEN']") == '"it\'s new"'


def test_a_directory_that_is_gone_stops_the_first_call(work):
    work.bash("mkdir sub; cd sub; export A=1")
    work.python("import os; os.rmdir('sub')")
    resume(work)
    result = work.bash("touch ran")
    assert result["status"] == "error" and "/workspace/sub" in result["stderr"]
    assert work.output("echo $PWD $A; ls") == "/workspace 1\n"


def test_a_virtual_environment_can_still_be_deactivated(work):
    path = work.output("echo $PATH; python3 -m venv --without-pip v; . v/bin/activate")
    work.bash("f() { echo exported; }; export -f f")
    resume(work)
    assert work.output("command -v python; bash -c f") == "/workspace/v/bin/python\nexported\n"
    assert work.output("deactivate; echo $PATH") == path


def test_the_directory_of_a_second_shell_survives(work):
    work.bash("cd /tmp; echo up; sleep 600", until="up")
    assert work.output("pwd") == "/tmp\n"
    resume(work)
    assert work.output("pwd") == "/tmp\n"


@pytest.mark.core
def test_each_new_shell_reads_bashrc_once(work):
    text = "export A=${A}rc B=rc; alias hi='echo hello'; f() { echo f; }; echo welcome\n"
    work.call("write_file", path="~/.bashrc", content=text)
    first = work.bash("f; echo $A; export B=own")
    assert (first["stdout"], first["stderr"]) == ("f\nrc\n", "welcome\n")
    work.bash("exit")
    assert work.bash("hi; echo $A").text == "ok\nhello\nrc\n"

    work.call("write_file", path="~/.bashrc", content="export A=edited B=edited\n")
    resume(work)
    assert work.output("echo $A $B") == "edited own\n"
    assert work.output("echo $B", reset=True) == "edited\n"


@pytest.mark.parametrize("text", ["exit", "exec sh", "set -e; false; true", "if then", "cat"])
def test_a_broken_bashrc_does_not_take_the_shell_away(work, text):
    work.call("write_file", path="~/.bashrc", content=text)
    result = work.bash("cat", stdin="ran")
    assert (result["status"], result["stdout"]) == ("ok", "ran")
    assert (".bashrc" in result.text) == (text != "cat")


def test_a_bashrc_that_hangs_is_given_up(work):
    work.call("write_file", path="~/.bashrc", content="sleep 600")
    assert work.bash("touch ran", timeout_s=2)["status"] == "timeout"
    work.call("write_file", path="~/.bashrc", content="")
    assert work.output("ls") == ""
