"""Python cells."""

import pytest
from harness import MAKE_WHEEL

pytestmark = pytest.mark.users("either")


def test_variables_persist_and_the_last_expression_is_shown(server):
    first = server.python("x = 20")
    assert (first["status"], first["state"], first["exit_code"]) == ("ok", "kept", 0)
    assert "result" not in first
    second = server.python("print('hi', end='')\nstr(x + 22)")
    assert (second["stdout"], second["result"]) == ("hi", "'42'")
    assert second.text == "ok\nhi\n=> '42'"
    assert server.python("")["status"] == "ok"
    assert server.python("__name__, [n for n in dir() if n[0] != '_']")["result"] == (
        "('__main__', ['x'])"
    )


def test_traceback_shows_cell_lines_and_no_driver_frames(server):
    server.python("def divide(n):\n    return 1 / n")
    result = server.python(
        "print('before')\ntry:\n    divide(0)\nexcept Exception as e:\n    raise KeyError(7) from e"
    )
    exception = result["exception"]
    assert (result["status"], result["exit_code"], result["stdout"]) == ("error", 1, "before\n")
    assert (exception["name"], exception["message"]) == ("KeyError", "7")
    assert 'File "<cell 1>", line 2, in divide\n    return 1 / n\n' in exception["traceback"]
    assert 'File "<cell 2>", line 5, in <module>\n    raise KeyError(7)' in exception["traceback"]
    assert "driver" not in exception["traceback"]
    assert result.text == f"error: KeyError: 7\nbefore\n{exception['traceback']}"


def test_syntax_error_runs_nothing(server):
    result = server.python("x = 1\nif x\n    pass")
    assert result["exception"]["name"] == "SyntaxError"
    assert "line 2\n    if x\n" in result["exception"]["traceback"]
    assert "driver" not in result.text
    assert server.python("'x' in dir()")["result"] == "False"


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("class E(Exception):\n def __str__(self): raise TypeError\nraise E", "E"),
        ("class R:\n def __repr__(self): raise OSError\nR()", "OSError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise ValueError('\\ud800' + 'x' * 10**6)", "ValueError"),
        ("import sys; sys.stdout.buffer.raw.write(5)", "AttributeError"),
        ("import sys; sys.stdout.buffer.write(5)", "TypeError"),
    ],
)
def test_awkward_exceptions(server, code, name):
    server.python("x = 1")
    result = server.python(code)
    assert result["exception"]["name"] == name
    assert "driver" not in result.text
    assert server.python("x")["result"] == "1"


def test_workspace_modules_import_but_do_not_break_the_driver(server):
    for name in ("traceback", "ast", "textwrap", "mine"):
        server.call("write_file", path=f"{name}.py", content="value = 7\n")
    assert server.python("1 / 0")["exception"]["name"] == "ZeroDivisionError"
    assert server.python("import mine; mine.value")["result"] == "7"


def test_output_of_children_and_c_code(server):
    result = server.python(
        "import ctypes, os, subprocess\n"
        "print('a'); os.system('echo b'); ctypes.CDLL(None).printf(b'c\\n')\n"
        "subprocess.run(['sh', '-c', 'echo d >&2']); _ = os.write(1, b'e')"
    )
    assert (result["stdout"], result["stderr"]) == ("a\nb\nc\ne", "d\n")


def test_stdin(server):
    assert server.python("input()")["exception"]["name"] == "EOFError"
    assert server.python("input(), input()", stdin="é\nb\nunread\n")["result"] == "('é', 'b')"
    assert server.python("import sys; sys.stdin.read()")["result"] == "''"
    assert server.python("import os; os.system('cat')", stdin="x")["stdout"] == "x"
    assert server.python("len(sys.stdin.read())", stdin="x" * 3_000_000)["result"] == "3000000"


@pytest.mark.parametrize(
    ("code", "status", "exit_code", "stderr"),
    [
        ("sys.exit(3)", "error", 3, ""),
        ("sys.exit()", "ok", 0, ""),
        ("exit(0)", "ok", 0, ""),
        ("sys.exit('why')", "error", 1, "why\n"),
        ("os.close(1); sys.exit(7)", "error", 7, ""),
        ("sys.stdout.close(); sys.stderr.close(); os.close(0); sys.exit(7)", "error", 7, ""),
        ("os.closerange(0, 256)", "ok", 0, ""),
    ],
)
def test_exit_keeps_the_interpreter(server, code, status, exit_code, stderr):
    result = server.python(f"import os, sys\nx = 1\n{code}")
    assert (result["status"], result["exit_code"], result["stderr"]) == (status, exit_code, stderr)
    assert result["state"] == "kept"
    assert server.python("print(x, input())", stdin="y")["stdout"] == "1 y\n"


@pytest.mark.parametrize(
    ("code", "heading", "exit_code"),
    [
        ("import ctypes; ctypes.string_at(0)", "crashed: signal SIGSEGV (Segmentation fault)", 139),
        ("import os; os._exit(5)", "error: exit code 5", 5),
    ],
)
def test_without_a_standby_death_is_reported_with_the_loss(serve, code, heading, exit_code):
    server = serve("--no-standby")
    server.python("x = 1")
    result = server.python(f"print('last words', end='')\n{code}")
    assert result.text.startswith(f"{heading}\nVariables were lost")
    assert (result["state"], result["exit_code"]) == ("lost", exit_code)
    assert result["stdout"] == "last words"
    after = server.python("'x' in dir()")
    assert (after["result"], after["state"]) == ("False", "kept")


def test_without_a_standby_death_between_calls_is_reported(serve):
    server = serve("--no-standby")
    pid = server.python("import os; x = 1; os.getpid()")["result"]
    server.bash(f"kill -9 {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done")
    result = server.python("'x' in dir()")
    assert (result["result"], result["state"]) == ("False", "lost")
    assert "died before this call" in result.text


def test_reset(server):
    server.python("x = 1")
    assert server.python("y = 2; 'x' in dir()", reset=True)["result"] == "False"
    assert server.python("y")["result"] == "2"


CONCURRENCY = {
    "multiprocessing": """
import multiprocessing
def square(n): return n * n
with multiprocessing.Pool(2) as pool: answer = sum(pool.map(square, [1, 4, 5]))
""",
    "process pool": """
from concurrent.futures import ProcessPoolExecutor
def double(n): return 2 * n
with ProcessPoolExecutor(2) as pool: answer = pool.submit(double, 21).result()
""",
    "spawned manager": """
import multiprocessing
with multiprocessing.get_context('spawn').Manager() as manager: answer = manager.list([42])[0]
""",
    "threads": """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(4) as pool: answer = sum(pool.map(abs, [-40, 2]))
""",
    "asyncio": """
import asyncio
async def main():
    child = await asyncio.create_subprocess_exec('echo', '42', stdout=-1)
    return int((await child.communicate())[0])
answer = asyncio.run(main())
""",
    "unix socket": """
import socket
listener = socket.socket(socket.AF_UNIX); listener.bind('/tmp/s'); listener.listen()
caller = socket.socket(socket.AF_UNIX); caller.connect('/tmp/s'); caller.send(b'42')
answer = int(listener.accept()[0].recv(2))
""",
    "localhost": """
import socket
listener = socket.create_server(('localhost', 0))
socket.create_connection(('localhost', listener.getsockname()[1])).send(b'42')
answer = int(listener.accept()[0].recv(2))
""",
    "terminal": """
import os, pty
ours, theirs = pty.openpty(); os.write(theirs, b'42'); answer = int(os.read(ours, 2))
""",
    "fork that runs to the end": """
import os
child = os.fork()
answer = 42 + os.waitpid(child, 0)[1] if child else 0
""",
}


@pytest.mark.parametrize("name", CONCURRENCY)
def test_concurrency(server, name):
    assert server.python(CONCURRENCY[name] + "answer").text == "ok\n=> 42"
    assert server.python("answer").text == "ok\n=> 42"


@pytest.mark.core
def test_what_pip_installs_imports_in_the_next_cell(server):
    assert server.python(f"{MAKE_WHEEL}import tiny")["exception"]["name"] == "ModuleNotFoundError"
    assert server.output("pip install -q --no-index *.whl && python -c 'import tiny'") == ""
    assert server.python("import tiny; tiny.value")["result"] == "42"


def test_an_editable_install_imports_in_the_next_cell(server):
    folder = server.python("import site; print(site.getusersitepackages(), end='')")["stdout"]
    server.call("write_file", path="src/tiny.py", content="value = 42")
    server.call("write_file", path=f"{folder}/tiny.pth", content="/workspace/src\n")
    assert server.python("import tiny; tiny.value")["result"] == "42"


def test_quick_edit_is_not_hidden_by_cached_bytecode(server):
    server.call("write_file", path="m.py", content="v = 0")
    server.python("import importlib, m")
    for i in range(1, 4):
        server.call("edit_file", path="m.py", old_text=str(i - 1), new_text=str(i))
        assert server.python("importlib.reload(m).v")["result"] == str(i)


def test_signal_handlers_of_earlier_cells_do_no_harm(server):
    code = "import os, signal; signal.signal(2, lambda *_: 0); signal.signal(14, lambda *_: 1 / 0)"
    pid = server.python(f"x = 1; {code}; os.getpid()")["result"]
    server.bash(f"sleep 0.2; kill -14 {pid}; sleep 0.2")
    assert server.python("while True: pass", timeout_s=0.5)["state"] == "kept"
    assert server.python("x")["result"] == "1"


def test_the_driver_imports_no_library_before_the_user_does(server):
    server.python("class Shown: pass\ndisplay(Shown())\n!true\nShown()")
    heavy = "{'matplotlib', 'pandas', 'numpy', 'PIL', 'plotly', 'IPython', 'asyncio'}"
    assert server.value(f"import sys; {heavy} & set(sys.modules)") == "set()"
    assert server.value(f"import PIL; {heavy} & set(sys.modules)") == "{'PIL'}"


def test_a_module_that_changed_on_disk_is_named_once(server):
    server.call("write_file", path="mine.py", content="value = 1")
    assert "notes" not in server.python("import mine")
    server.call("write_file", path="mine.py", content="value = 22")
    stale = server.python("mine.value")
    assert stale["result"] == "1" and "importlib.reload(mine)" in stale["notes"][0]
    assert stale["notes"][0] in stale.text
    assert "notes" not in server.python("mine.value")
    assert server.value("import importlib; importlib.reload(mine).value") == "22"


def test_shell_command_gets_a_hint_and_python_typo_does_not(server):
    for code in (
        "ls -la",
        "pip install x",
        "cd /tmp && ls",
        "echo hi | wc",
        "#!/bin/sh\nif a; then b; fi",
    ):
        assert "shell command" in server.python(code).text, code
    for code in ("nonsense -la", "x = = 1", "test = (", "sum 1", "print(ls)"):
        result = server.python(code)
        assert result["status"] == "error" and "shell command" not in result.text, code


def test_a_failed_command_and_an_unknown_magic_say_so(server):
    assert "exit code 3" in server.python("!exit 3").text
    assert "%nonsense" in server.python("%nonsense")["exception"]["message"]


def test_virtual_environment_is_activated_and_named(server):
    assert server.python(f"{MAKE_WHEEL}x = 1")["interpreter"] == "/usr/bin/python3"
    server.output("python3 -m venv --without-pip .venv")
    python = "/workspace/.venv/bin/python"
    adopted = server.python("%pip install -q --no-index tiny-1-py3-none-any.whl\nx")
    assert (adopted["interpreter"], adopted["result"]) == (python, "1") and python in adopted.text
    assert "/workspace/.venv/lib/" in server.value("import tiny; tiny.__file__")
    assert server.output("python -c 'import tiny; print(tiny.value)'") == "42\n"

    fresh = server.python("import sys, tiny; sys.prefix", reset=True)
    assert (fresh["interpreter"], fresh["result"]) == (python, "'/workspace/.venv'")
    assert python in fresh.text
    assert server.python("import pandas")["exception"]["name"] == "ModuleNotFoundError"


def test_a_broken_virtual_environment_is_named(server):
    server.output("mkdir -p .venv/bin; touch .venv/pyvenv.cfg; ln -s /gone .venv/bin/python")
    result = server.python("1")
    assert result["interpreter"] == "/usr/bin/python3" and "cannot run" in result.text


def test_asyncio_tasks_continue_between_calls(server):
    server.python(
        "import asyncio\n"
        "async def work():\n"
        "    while not __import__('os').path.exists('go'): await asyncio.sleep(0.01)\n"
        "    print('later'); open('done', 'w').close(); return 7\n"
        "task = asyncio.create_task(work())"
    )
    elsewhere = server.bash("touch go; until [ -e done ]; do sleep 0.01; done")
    after = server.python("await task")
    assert (after["result"], after["stdout"], elsewhere["stdout"]) == ("7", "", "")
    assert elsewhere.get("earlier_output", "") + after.get("earlier_output", "") == "later\n"


def test_an_await_is_interrupted_with_the_variables_kept(server):
    server.python("import asyncio")
    result = server.python("x = 1\nawait asyncio.sleep(300)", timeout_s=1)
    assert (result["status"], result["state"]) == ("timeout", "kept")
    assert server.value("await asyncio.sleep(0, x)") == "1"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_spawned_workers_find_what_cells_defined(server, method):
    server.python("import math, multiprocessing\nSCALE = 10\nclass Base:\n    offset = 1")
    server.python("def work(n):\n    return math.isqrt(n) * SCALE + Base.offset")
    code = f"with multiprocessing.get_context('{method}').Pool(1) as p: out = p.map(work, [4])\nout"
    assert server.value(code) == "[21]"
