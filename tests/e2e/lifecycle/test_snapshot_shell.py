"""Bash's directory, variables and functions in snapshots."""

import pytest
from harness import eventually, marker

STORED = "/var/log/sandpit/checkpoint/bash-1.state"
TOKEN = "source-token-\"$'\\-0123"
ENV = {"TOKEN": TOKEN, "KEY": "first line\nsecond line", "LIST": "src", "REMOVED": "gone", "N": "1"}


def save(server, name="s"):
    server.call("snapshot", action="save", name=name)


def restore(server, name="s"):
    server.call("snapshot", action="restore", name=name)


def resume(server, **arguments):
    server.call("kill")
    server.call("create_sandbox", name="work", **arguments)


def clone(server, **arguments):
    server.sandbox_id = server.call("create_sandbox", from_snapshot="s", **arguments)["sandbox_id"]


@pytest.fixture
def work(server):
    server.call("create_sandbox", name="work", env=ENV)
    return server


@pytest.mark.core
@pytest.mark.parametrize("declare", ["declare", "readonly"])  # the second needs a new shell
def test_a_restore_brings_back_exactly_the_shells_state(work, declare):
    work.bash("mkdir 'a b'; cd 'a b'; export A=$'it\\'s\\n$b'; n=1; unset REMOVED; f() { echo f; }")
    save(work)
    show = 'echo "$PWD $A $n ${REMOVED-no} ${late-no} $N"; f; type -t g || echo no g'
    expected = "/workspace/a b it's\n$b 1 no no 1\nf\nno g\n"
    change = f"cd /; rmdir /workspace/a*; A=2 N=2 REMOVED=2; {declare} late=1; unset n f; g() (:)"
    work.bash(change)
    restore(work)
    assert work.output(show) == expected

    work.bash(change)
    restore(work)
    resume(work)
    assert work.output(show) == expected


@pytest.mark.parametrize("stops", [False, True])
def test_arrays_aliases_and_options_come_back(work, stops):
    work.bash("declare -A empty")
    work.bash("shopt -s extglob; umask 027; cd /tmp; cd /usr; alias hi='echo \"it'\\''s\"'; IFS=,")
    work.bash(
        "a=(1 'b c' $'\\n'); declare -A m=(['k \"']=v); f() { case $1 in +(x)) echo x; esac; }"
    )
    show = "declare -p a m empty IFS OLDPWD; declare -f f; alias; umask; shopt"
    expected = work.output(show)
    save(work)
    work.bash("unset a m empty f IFS; unalias hi; alias late=ls; umask 0; shopt -u extglob; cd /")
    if stops:
        resume(work)
    restore(work)
    assert work.output(show) == expected


def test_any_snapshot_can_be_restored_and_saved_again_without_a_cell(work):
    for name in "ab":
        work.bash(f"PATH=$PATH:/{name}; v={name}; unset REMOVED")
        save(work, name)
    restore(work, "a")
    save(work, "c")
    for name, expected in ("b", "/b b no\n"), ("c", "/a a no\n"):
        restore(work, name)
        shown = work.bash("echo ${PATH##*:} $v ${REMOVED-no}", background=True, until="no")
        assert shown["stdout"] == expected


def test_a_snapshot_from_before_the_first_cell_resets_the_shell(work):
    save(work)
    work.bash("cd /tmp; v=1")
    restore(work)
    assert work.output("echo $PWD ${v-no} $N") == "/workspace no 1\n"


def test_a_snapshot_waits_for_the_shell_to_save_its_state(work):
    state = '"$__sandpit_cells$__sandpit_cell.state"'
    work.bash(f"v=saved; __sandpit_save() {{ sleep 0.3; __sandpit_print_state >{state}; }}")
    save(work)
    work.bash("v=later")
    restore(work)
    assert work.output("echo $v") == "saved\n"


def test_a_snapshot_has_the_state_from_before_a_stop_or_cleared_logs(work):
    work.bash("v=1")
    resume(work)
    save(work, "stopped")
    work.bash("v=2")
    save(work, "cleared")
    work.python("import os; os.unlink('/var/log/sandpit/bash-1.state')")
    save(work, "cleared")
    for name, expected in ("stopped", "1\n"), ("cleared", "2\n"):
        restore(work, name)
        assert work.output("echo $v") == expected


@pytest.mark.core
def test_background_jobs_and_a_running_cell_outlive_a_restore(work):
    word = marker()
    work.bash(f"v=saved; sleep {word} &")
    save(work)
    work.bash("v=later")
    restore(work)
    busy = work.bash("v=busy; echo up; until [ -e /tmp/go ]; do sleep 0.05; done", until="up")
    restore(work)
    assert work.output("echo $v; touch /tmp/go") == "saved\n"
    assert work.wait(busy)["status"] == "ok"
    assert work.output("echo $v") == "saved\n"
    eventually(lambda: work.pids_with(word), "the job is seen")


@pytest.mark.parametrize("change", ["", "v=1"])
def test_the_shell_keeps_its_jobs_and_enters_the_restored_directory(work, change):
    work.bash("sleep 600 & mkdir sub; cd sub; touch file")
    save(work)
    stamp = f"import os; os.stat('{STORED}').st_ctime_ns"
    before = work.value(stamp)
    work.bash("echo $RANDOM")
    save(work)
    assert work.value(stamp) == before
    work.bash(f"rm -r ../sub; {change}")
    restore(work)
    assert work.output("ls $v; kill %1") == "file\n"


@pytest.mark.core
def test_a_new_sandbox_gets_the_changes_on_top_of_its_own_env(work):
    work.bash("mkdir sub; cd sub; PATH=$PATH:/x LIST=lib:$LIST n=1; unset REMOVED; f() { echo f; }")
    work.bash('AUTH="Bearer $TOKEN"')
    save(work)
    show = 'echo "$PWD ${PATH##*:} $LIST $n ${N-no} ${REMOVED-no} ${TOKEN-no} ${AUTH-no}"; f'
    clone(work)
    assert work.output(show) == "/workspace/sub /x lib: 1 no no no no\nf\n"
    clone(work, env={"TOKEN": "own", "LIST": "mine", "N": "2", "PATH": "/own:/usr/bin:/bin"})
    assert work.output(show) == "/workspace/sub /x lib:mine 1 2 no own Bearer own\nf\n"
    assert work.output("echo $PATH").startswith("/own:")


def test_a_missing_variable_empties_only_its_elements_of_an_array(work):
    work.bash('a=(1 "}\' $TOKEN $KEY" "2 3"); declare -A m=([lr]=0.1 [t]=$TOKEN)')
    save(work)
    show = 'printf "<%s>" "${a[@]}" "${m[lr]}" "${m[t]}"'
    clone(work, env={"TOKEN": "t *"})
    assert work.output(show) == "<1><><2 3><0.1><t *>"
    clone(work, env={"TOKEN": "t *", "KEY": "k"})
    assert work.output(show) == "<1><}' t * k><2 3><0.1><t *>"


def test_a_snapshot_stores_no_value_of_the_environment(work):
    work.call("write_file", path="~/.bashrc", content='FROM_RC=$LIST; alias rc="echo $LIST"')
    work.bash('c=("$TOKEN" "<$KEY>"); alias t="echo $LATE"; export -n KEY; LIST+=:x; : "$TOKEN"')
    work.call("create_sandbox", name="work", env={"LATE": "given-later"})
    work.bash("PATH=/x:$PATH proxy=$HTTPS_PROXY", env={"ONCE": "for-one-call"})
    work.call("create_sandbox", name="work", env={"LAST": "given-last"})
    save(work)
    record = work.call("read_file", path="/var/log/sandpit/bash-1.state", encoding="utf8").text
    stored = work.call("read_file", path=STORED, encoding="utf8").text
    for value in "source-token", "second line", '"src', "gone", "given-la", "/usr/bin":
        assert value in record and value not in stored
    assert "for-one-call" not in stored and "127.0.0.1" not in stored

    show = "declare -p c KEY LIST LATE LAST PATH proxy FROM_RC; alias"
    expected = work.output(show)
    work.bash("unset c KEY LIST LATE LAST")
    restore(work)
    assert work.output(show) == expected


def test_env_on_a_resume_wins_in_a_later_snapshot(work):
    work.bash("N=own v=1")
    resume(work, env={"N": "resumed"})
    save(work)
    work.bash("N=later")
    restore(work)
    assert work.output("echo $N $v") == "resumed 1\n"
