"""run_code's cwd and env, and the env of a resumed sandbox."""

import pytest

SHOW = {
    "python": "import os; print(os.getcwd(), os.getenv('A', '-'), os.getenv('B', '-'))",
    "bash": 'echo "$(pwd -P) ${A--} $(printenv B || echo -)"',
    "javascript": "console.log(process.cwd(), process.env.A ?? '-', process.env.B ?? '-')",
    "ruby": "puts [Dir.pwd, ENV.fetch('A', '-'), ENV.fetch('B', '-')].join(' ')",
    "r": "cat(getwd(), Sys.getenv('A', '-'), Sys.getenv('B', '-'))",
    "c": """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) { printf("%s %s %s\\n", getcwd(0, 0), getenv("A") ?: "-", getenv("B") ?: "-"); }
""",
}
AWKWARD = 'it\'s "$(touch hit)" = `é`\n\\n *'


def show(server, language, **arguments):
    result = server.run(language, SHOW[language], **arguments)
    assert result["status"] == "ok", result.text
    return result["stdout"].removesuffix("\n")


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("language", SHOW)
def test_cwd_and_env_last_for_one_call(server, language, background):
    server.call("create_sandbox", env={"A": "usual"})
    server.call("write_file", path="a $b/f", content="")
    more = {"background": True, "until": "never", "wait_s": 60} if background else {}
    shown = show(server, language, cwd="a $b", env={"A": "", "B": AWKWARD}, **more)
    assert shown == f"/workspace/a $b  {AWKWARD}"
    assert show(server, language) == "/workspace usual -"
    assert server.output("find . -name hit") == ""


@pytest.mark.core
def test_a_call_with_a_cwd_shares_the_variables(server):
    server.bash("mkdir ~/lib sub; echo 'x = 2' >sub/near.py; echo 'y = 3' >~/lib/far.py; n=1")
    assert server.output("echo $n; m=4; cd /", cwd="~/lib") == "1\n"
    assert server.output("echo $m; pwd") == "4\n/workspace\n"
    lib = server.output("echo -n ~/lib")
    server.python("import near, far", cwd="sub", env={"PYTHONPATH": lib})
    assert server.value(f"import sys; near.x, far.y, {lib!r} in sys.path") == "(2, 3, False)"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("bash", "exit 3"),
        ("bash", "set -e; false"),
        ("bash", "f() { exit 1; }; f"),
        ("bash", "sleep 600"),
        ("python", "import os; os.abort()"),
        ("python", "raise SystemExit(1)"),
        ("javascript", "process.exit(1)"),
        ("javascript", "for (;;);"),
        ("ruby", "raise 'x'"),
    ],
)
def test_they_are_taken_back_however_the_call_ends(server, language, code):
    server.call("create_sandbox", env={"A": "usual"})
    show(server, language)
    result = server.run(language, code, cwd="/tmp", env={"A": "1", "B": "2"}, timeout_s=1)
    assert result["status"] != "ok"
    assert show(server, language) == "/workspace usual -"


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("javascript", "require('./m.js')"),
        ("javascript", "import './m.js'"),
        ("ruby", "load 'm.rb'"),
    ],
)
def test_imports_resolve_from_the_cwd(server, language, code, background):
    for directory in (".", "a b"):
        server.call("write_file", path=f"{directory}/m.js", content=f"console.log('{directory}')")
        server.call("write_file", path=f"{directory}/m.rb", content=f"puts '{directory}'")
    more = {"background": True, "until": "never", "wait_s": 60} if background else {}
    assert server.run(language, code, cwd="a b", **more)["stdout"] == "a b\n"
    assert server.run(language, code)["stdout"] == ".\n"


def test_a_variable_that_bash_cannot_set_runs_nothing(server):
    result = server.bash("touch ran", env={"A": "1", "UID": "5"})
    assert result["status"] == "error" and "UID is read-only" in result.text
    assert server.output("ls; echo ${A--}") == "-\n"


def test_a_second_shell_does_not_get_the_cwd_of_a_busy_one(server):
    server.bash("mkdir sub; cd sub")
    assert server.bash("echo up; sleep 600", cwd="/tmp", until="up")["status"] == "running"
    assert show(server, "bash") == "/workspace/sub - -"


@pytest.mark.parametrize("background", [False, True])
def test_a_bad_cwd_or_name_runs_nothing(server, background):
    server.bash("touch file")
    for code, arguments, text in (
        ("not_found", {"cwd": "missing"}, "/workspace/missing"),
        ("invalid_argument", {"cwd": "file"}, "Not a directory"),
        ("invalid_argument", {"env": {"A; touch ran": "1"}}, "not a valid variable name"),
    ):
        call = {"command": "touch /workspace/ran", "background": background, **arguments}
        assert text in server.refusal(code, "run_code", **call)
    assert server.output("ls") == "file\n"


def test_env_on_a_resume_reaches_running_interpreters(server):
    server.call("create_sandbox", name="work", env={"A": "first", "B": "kept"})
    for language in SHOW:
        assert show(server, language) == "/workspace first kept"
    server.python("x = 1")
    assert server.call("create_sandbox", name="work", env={"A": AWKWARD})["ignored"] == []
    assert server.python("import os; os.abort()")["state"] == "rolled_back"
    for language in SHOW:
        assert show(server, language) == f"/workspace {AWKWARD} kept"
    server.bash("export A=own")
    assert (server.value("x"), show(server, "bash")) == ("1", "/workspace own kept")
