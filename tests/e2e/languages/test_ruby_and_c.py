"""Ruby, C and C++, and behaviour common to all languages."""

import os
import shutil

import pytest
from harness import marker

pytestmark = pytest.mark.users("either")

HELLO = {
    "python": "print(input() + '!')",
    "bash": 'read -r line; echo "$line!"',
    "javascript": "console.log(require('fs').readFileSync(0, 'utf8').trim() + '!')",
    "ruby": "puts gets.chomp + '!'",
    "c": '#include <stdio.h>\nint main(void) { char s[9]; scanf("%8s", s); printf("%s!\\n", s); }',
    "cpp": '#include <iostream>\nint main() { std::string s; std::cin >> s; std::cout << s << "!\\n"; }',
}


@pytest.mark.parametrize("language", HELLO)
@pytest.mark.no_pool  # a Python that is still starting would miss its driver
def test_each_language_reads_and_prints(server, language):
    for _ in range(2):
        result = server.run(language, HELLO[language], stdin="hi\n")
        assert result.text == "ok\nhi!\n" and "process_id" not in result
        # The guest agent rewrites the drivers.
        server.output("(cd /run/sandpit; ls | grep -v -e ^cell- -e start-images | xargs rm -r)")
    started = server.run(language, HELLO[language], background=True, wait_s=0)
    assert server.wait(started, stdin="hi\n", close_stdin=True)["stdout"] == "hi!\n"
    assert server.output("ls /workspace; ls /run/sandpit | grep -c cell-") == "1\n"


@pytest.mark.parametrize(
    ("name", "language"), [("a.js", "javascript"), ("a.rb", "ruby"), ("a.c", "c"), ("a.cc", "cpp")]
)
def test_run_picks_the_language_by_file_suffix(host, name, language):
    (host.home / name).write_bytes(b"\xef\xbb\xbf" + HELLO[language].replace("\n", "\r\n").encode())
    done = host.run("run", name, input=b"hi\n")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"hi!\n", b"")


@pytest.mark.needs("host")
@pytest.mark.users("root")  # to hide a program with a mount
def test_a_missing_language_names_its_package(host, serve):
    hide = 'mount --bind /dev/null "$0" && exec "$@"'
    ruby = os.path.realpath(shutil.which("ruby"))
    server = serve(wrapper=["unshare", "--mount", "sh", "-c", hide, ruby])
    assert "ruby" not in server.call("create_sandbox")["languages"]
    assert "install -y ruby" in server.refusal("unavailable", "run_code", language="ruby", code="1")


def test_languages_file_tools_and_kill_do_not_block_each_other(server):
    first = server.start(
        "run_code", code="import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nx = 1"
    )
    second = server.start("run_code", code="x + 1")
    for language in ("bash", "javascript", "ruby", "c"):
        assert server.run(language, HELLO[language], stdin="hi\n")["status"] == "ok"
    sleeper = server.run("ruby", "sleep", wait_s=0)
    assert server.call("kill", process_id=sleeper["process_id"])["killed"]
    server.call("write_file", path="go", content="")
    assert (server.finish(first)["status"], server.finish(second)["result"]) == ("ok", "2")


@pytest.mark.core
def test_ruby_keeps_its_state_and_shows_the_last_value(server):
    server.call("write_file", path="mine.rb", content="MINE = 4")
    server.value("list = [1]; @v = 2\ndef three = 3\nclass Box; end\nrequire 'mine'", "ruby")
    assert server.value("[list, @v, three, Box, MINE, 'é']", "ruby") == '[[1], 2, 3, Box, 4, "é"]'
    assert server.value("local_variables", "ruby") == "[:list]"
    assert server.run("ruby", "puts 1; warn 2").get("result") is None
    assert server.run("ruby", "exit 3")["exit_code"] == 3
    stopped = server.run("ruby", "list << 2; loop {}", timeout_s=0.5)
    assert (stopped["status"], stopped["state"]) == ("timeout", "kept")
    assert server.value("list", "ruby") == "[1, 2]"
    assert server.value("defined?(list)", "ruby", reset=True) is None


def test_ruby_scripts_run_their_main_part_and_their_tests(server):
    assert (
        server.run("ruby", "def trap(_) = 1\nputs 'main' if __FILE__ == $0")["stdout"] == "main\n"
    )
    failing = (
        "require 'minitest/autorun'\nclass T < Minitest::Test\n def test_a = assert(false)\nend"
    )
    for _ in range(2):
        result = server.run("ruby", failing)
        assert result["status"] == "error" and "1 failures" in result["stdout"]


@pytest.mark.parametrize(
    ("ending", "code"), [("nil", "0"), ("exit", "0"), ("exit 3", "3"), ("raise 'no'", "1")]
)
def test_a_forked_ruby_child_ends_with_its_own_code(server, ending, code):
    cell = f"if (pid = fork) then Process.wait2(pid).last.exitstatus else {ending} end"
    assert server.value(cell, "ruby") == code


def test_ruby_backtraces_show_cell_lines(server):
    server.value("def fail\n  raise ArgumentError, 'far'\nend", "ruby")
    exception = server.run("ruby", "\nfail")["exception"]
    assert (exception["name"], exception["message"]) == ("ArgumentError", "far")
    assert "<cell 1>:2:in" in exception["traceback"] and "<cell 2>:2:in" in exception["traceback"]
    assert "driver" not in exception["traceback"]
    assert server.run("ruby", "def (")["exception"]["name"] == "SyntaxError"
    assert server.run("ruby", "exit!(4)")["state"] == "lost"


@pytest.mark.parametrize("language", ["c", "c++"])
def test_compiler_diagnostics_show_user_lines(server, language):
    result = server.run(language, "#include <stdio.h>\n\nint main(void) { return oops; }")
    assert result.text.startswith("error: CompileError: main.c") and ":3:25: error" in result.text
    assert "3 | int main(void) { return oops; }" in result["stderr"]
    unlinked = server.run(language, "int absent(void); int main(void) { return absent(); }")
    assert "undefined reference" in unlinked["exception"]["message"]


@pytest.mark.parametrize(
    ("language", "body", "signal"),
    [
        ("c", 'printf("a\\nb"); *(volatile int *)0 = 1;', "SIGSEGV"),
        ("c", 'printf("a\\nb"); abort();', "SIGABRT"),
        ("cpp", 'std::cout << "a\\nb"; throw 1;', "SIGABRT"),
        ("cpp", 'std::ios::sync_with_stdio(false); std::cout << "a\\nb"; __builtin_trap();', "SIG"),
    ],
)
def test_a_crash_names_its_signal_and_loses_no_output(server, language, body, signal):
    headers = ["stdio.h", "stdlib.h"] if language == "c" else ["iostream"]
    code = "".join(f"#include <{name}>\n" for name in headers) + f"int main() {{ {body} }}"
    result = server.run(language, code)
    assert result.text.startswith(f"crashed: signal {signal}") and result["signal"].startswith(
        signal
    )
    assert (result["stdout"], result["state"]) == ("a\nb", "kept")


@pytest.mark.core
def test_c_runs_in_the_workspace_and_can_be_stopped(server):
    server.call("write_file", path="mine.h", content="#define SQUARE 49.0")
    code = '#include <math.h>\n#include "mine.h"\nint main(int n, char **v) { return sqrt(SQUARE * n); }'
    assert server.run("c", code).text == "error: exit code 7"
    child = marker()
    endless = (
        f'#include <stdlib.h>\nint main(void) {{ system("sleep {child} & echo up"); for (;;); }}'
    )
    started = server.run("c", endless, until="up")
    server.call("kill", process_id=started["process_id"])
    assert server.wait(started)["status"] == "killed" and not server.pids_with(child)
