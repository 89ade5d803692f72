"""JavaScript cells."""

import pytest
from selection import CONDA

pytestmark = pytest.mark.users("either")


@pytest.fixture(params=[None, pytest.param(".", marks=CONDA)], ids=["system", "conda"])
def server(request, serve_with):
    return serve_with(request.param)


def js(server, code, **arguments):
    return server.run("javascript", code, **arguments)


# Cells in order, and their values.
CELLS = [
    ("const a = 1; let b = 2; var c = 3", None),
    ("a + b + c", "6"),
    ("const a = 10\nlet b = a * 2\nb", "20"),
    ("let b", None),
    ("b", None),
    ("const { x, y: [z = 4, ...rest] } = { x: 1, y: [, 5] }; [x, z, rest]", "[ 1, 4, [ 5 ] ]"),
    ("early()\nfunction early() { return a }\nearly()", "10"),
    ("class Point { x = a }\nnew Point()", "Point { x: 10 }"),
    ("class Point { y = 2 }\nconst a = 11; [new Point(), early()]", "[ Point { y: 2 }, 11 ]"),
    ("early.toString()", "'function early() { return a }'"),
    ("for (var i = 0; i < 3; i++) { let inner = i }\n[i, typeof inner]", "[ 3, 'undefined' ]"),
    ("const slow = await new Promise((r) => setTimeout(r, 5, 'done')); slow", "'done'"),
    ("let sum = 0; for await (const n of [1, Promise.resolve(2)]) sum += n\nsum", "3"),
    ("{ key: 1 }", "{ key: 1 }"),
    ("const path = require('path'); path.basename('/a/b')", "'b'"),
    ("import fs, { existsSync as exists } from 'node:fs'\nexists === fs.existsSync", "true"),
    ("import * as os from 'os'; typeof os.EOL", "'string'"),
    ("(await import('node:util')).format('%d', 7)", "'7'"),
    ("const URL = 'mine'; [URL, typeof globalThis.URL]", "[ 'mine', 'function' ]"),
    ("export const shared = 8\nshared", "8"),
    ("'use strict'; let strict = 9; strict", "9"),
]


@pytest.mark.core
def test_declarations_persist_and_can_be_redeclared(server):
    for code, value in CELLS:
        assert server.value(code, "javascript") == value, code
    assert js(server, "a = 0")["exception"]["message"] == "Assignment to constant variable."
    assert server.value("typeof a", "node", reset=True) == "'undefined'"


def test_modules_resolve_from_the_workspace(server):
    files = {
        "node_modules/common/index.js": "exports.n = 1",
        "node_modules/modern/package.json": '{"type": "module", "exports": "./main.js"}',
        "node_modules/modern/main.js": "export const n = 2; export default 3",
        "local.mjs": "export const n = await 4",
        "data.json": '{"n": 5}',
    }
    for path, content in files.items():
        server.call("write_file", path=path, content=content)
    code = (
        "process.chdir('/tmp')\n"
        "import three, { n as two } from 'modern'\n"
        "import { n as four } from './local.mjs';\n"
        "[require('common').n, two, three, four, require('./data.json').n]"
    )
    result = js(server, code)
    assert (result["result"], result["stderr"]) == ("[ 1, 2, 3, 4, 5 ]", "")
    assert "no export named 'nope'" in js(server, "import { nope } from 'modern'").text
    assert "'absent'" in js(server, "import 'absent'")["exception"]["message"]


def test_stack_traces_show_cell_lines_and_no_driver_frames(server):
    js(server, "const x = 1\nfunction fail() {\n  throw new RangeError('far')\n}")
    result = js(server, "console.log('before')\nawait 1\nfail()")
    assert result["exception"] == {
        "name": "RangeError",
        "message": "far",
        "traceback": "RangeError: far\n    at fail (<cell 1>:3)\n    at <cell 2>:3\n",
    }
    assert (result["stdout"], result["exit_code"]) == ("before\n", 1)
    assert js(server, "1\nlet = ;")["exception"]["traceback"].startswith("<cell 3>:2\nlet = ;\n")
    assert js(server, "throw 5").text == "error: Uncaught: 5\nUncaught 5\n"


def test_uncaught_async_errors_and_exit_are_not_fatal(server):
    rejected = js(server, "var x = 1; Promise.reject(new Error('dropped')); x")
    assert (
        rejected["status"] == "ok" and "Unhandled rejection: Error: dropped" in rejected["stderr"]
    )
    thrown = js(
        server,
        "setTimeout(() => { throw Error('late') }); await new Promise(r => setTimeout(r, 20))",
    )
    assert "Uncaught exception: Error: late" in thrown["stderr"]
    leave = "try { process.exit(3) } catch { x = 2 } finally { x = 3 }"
    for code in (
        leave,
        f"await 1; {leave}",
        f"await new Promise(() => setTimeout(() => {{ {leave} }}))",
    ):
        exited = js(server, code)
        assert (exited.text, exited["state"]) == ("error: exit code 3", "kept")
    assert server.value("x", "js") == "1"


@pytest.mark.parametrize(
    "code",
    [
        "while (true) {}",
        "await 1; while (true) {}",
        "while (true) await 1",
        "await new Promise(() => {})",
        "await new Promise(() => setTimeout(() => { for (;;); }))",
        "/^(a+)+$/.test('a'.repeat(99) + '!')",
    ],
)
def test_an_endless_cell_is_interrupted_with_the_variables_kept(server, code):
    js(server, "let x = 1")
    for _ in range(2):
        result = js(server, f"x++; {code}", timeout_s=0.5)
        assert (result["status"], result["state"]) == ("timeout", "kept")
    assert server.value("await new Promise((r) => setTimeout(r, 1, x))", "js") == "3"


def test_a_stop_reaches_handlers_and_children(server):
    code = "process.on('SIGINT', () => (globalThis.heard = true)); await new Promise(() => {})"
    assert js(server, code, timeout_s=0.5)["status"] == "timeout"
    assert server.value("heard", "js") == "true"
    child = "trap ': >heard; exit' INT; echo up; while :; do :; done"
    code = f"require('child_process').spawnSync('sh', ['-c', {child!r}], {{ stdio: 'inherit' }})"
    server.call("kill", process_id=js(server, code, until="up")["process_id"])
    assert server.output("ls") == "heard\n"


@pytest.mark.parametrize("before", ["", "await 1"])
def test_a_stopped_cell_does_not_go_on_when_its_child_ends(server, before):
    child = "require('child_process').execSync('echo up; sleep 100', { stdio: 'inherit' })"
    started = js(server, f"var on = 0; {before}; try {{ {child} }} catch {{}} on = 1", until="up")
    server.call("kill", process_id=started["process_id"])
    assert server.value("on", "js") == "0"


def test_a_crash_is_reported_as_a_loss(server):
    js(server, "let x = 1")
    result = js(server, "console.log('last'); process.kill(process.pid, 'SIGKILL')")
    assert (result["status"], result["state"], result["stdout"]) == ("crashed", "lost", "last\n")


def test_stdin_and_long_output(server):
    read = "require('fs').readFileSync(0, 'utf8')"
    assert server.value(read, "js", stdin="one") == "'one'" and server.value(read, "js") == "''"
    streamed = "let s = ''; for await (const part of process.stdin) s += part; s"
    assert server.value(streamed, "js", stdin="two") == "'two'"
    assert js(server, "console.log('x'.repeat(1e6) + 'end')")["stdout"].endswith("xend\n")


def test_background_script_lives_while_it_has_pending_work(server):
    code = "import http from 'http'; http.createServer((_, r) => r.end('hi')).listen(8000, () => console.log('up'))"
    started = js(server, code, background=True, until="up")
    assert server.value("await (await fetch('http://127.0.0.1:8000')).text()", "js") == "'hi'"
    assert server.call("kill", process_id=started["process_id"])["killed"]
    assert js(server, "throw Error('no')", background=True, until="never")["exit_code"] == 1


def test_work_that_is_still_pending_is_mentioned(server):
    result = js(server, "setTimeout(() => {}, 300000)")
    assert result["result"] == "[Timeout]" and "Use await" in result.text
    assert "notes" not in js(server, "await new Promise((r) => setTimeout(r, 5))")


def test_a_function_sees_a_module_that_is_required_later(server):
    js(server, "function digest() { return crypto.createHash('md5').digest('hex').length }")
    assert server.value("const crypto = require('crypto'); digest()", "js") == "32"
