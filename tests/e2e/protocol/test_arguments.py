"""How tool arguments are coerced, aliased and refused."""

import pytest

pytestmark = pytest.mark.users("either")


def test_numbers_and_booleans_are_coerced(server):
    server.call("write_file", path="f", content="a\nb\n", append="false", executable="TRUE")
    server.call("write_file", path="f", content="Yw==", append="true", encoding="BASE64")
    for two in (2, 2.0, "2", "2.0", " 2 "):
        assert server.call("read_file", path="f", start_line=two)["content"] == "b\nc"
    assert server.output("test -x f && echo yes", timeout_s="30.5", wait_s=None) == "yes\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [(name, "print(6 * 7)") for name in ("py", "Python3", "PYTHON", "", None)]
    + [(name, "echo $((6 * 7))") for name in ("sh", "Shell", "BASH")],
)
def test_language_spellings(server, language, code):
    assert server.call("run_code", language=language, code=code)["stdout"] == "42\n"


def test_argument_aliases(server):
    server.call("write_file", file_path="f", content="1\n2\n3\n", wait_for_previous=True)
    server.call("edit_file", file_path="f", old_string="2", new_string="two")
    assert server.call("read_file", file_path="f", offset=2, limit=1)["content"] == "two\n"
    assert server.call("read_file", file_path="f", offset=0, limit=1)["content"] == "1\n"
    assert server.call("run_code", command="wc -l < f")["stdout"] == "3\n"
    assert server.call("run_code", command="print(1)", language="python")["stdout"] == "1\n"
    assert "twice" in server.refusal("invalid_argument", "read_file", path="f", file_path="g")


@pytest.mark.parametrize(
    "env", ['{"A": "x y", "B": 3, "C": true}', {"A": "x y", "B": 3, "C": True}]
)
def test_object_argument_may_be_a_json_string(server, env):
    server.call("create_sandbox", env=env)
    assert server.output('echo "$A|$B|$C"') == "x y|3|true\n"


@pytest.mark.parametrize(
    ("tool", "arguments", "hint"),
    [
        ("run_code", {"code": "1", "timeout": 5}, "Did you mean 'timeout_s'"),
        ("run_code", {"code": "1", "lang": "bash"}, "Did you mean 'language'"),
        ("run_code", {"code": "1", "tt": 1}, "'tt'. Its arguments are"),
        ("wait_process", {"process_id": "p", "env": {}}, "'env'. Its arguments are"),
        ("copy_files", {"exclude": []}, "'exclude'. Its arguments are"),
        ("run_code", {"cdoe": "1"}, "Did you mean 'code'"),
        ("read_file", {"path": "f", "sandboxId": "x"}, "Did you mean 'sandbox_id'"),
        ("list_sandboxes", {"all": True}, "takes no arguments"),
        ("run_code", {}, "needs the argument 'code'"),
        ("run_code", {"code": None}, "needs the argument 'code'"),
        ("run_code", {"code": 5}, "'code' must be a string, but it is 5"),
        ("run_code", {"code": ["a"]}, "an array"),
        ("run_code", {"code": "1", "language": "cobol"}, "one of python, bash"),
        ("run_code", {"code": "1", "timeout_s": "soon"}, "'timeout_s' must be a number"),
        ("run_code", {"code": "1", "timeout_s": 0}, "above 0"),
        ("run_code", {"code": "1", "timeout_s": "nan"}, "must be a number"),
        ("run_code", {"code": "1", "timeout_s": 1e300}, "at most"),
        ("run_code", {"code": "1", "wait_s": -1}, "from 0"),
        ("run_code", {"code": "1", "background": "maybe"}, "true or false"),
        ("run_code", {"code": "1", "until": "x" * 1001}, "1000 bytes"),
        ("read_file", {"path": ""}, "not empty"),
        ("read_file", {"path": "f", "start_line": 1.5}, "whole number"),
        ("read_file", {"path": "f", "start_line": 0}, "from 1"),
        ("read_file", {"path": "f", "start_line": 2, "byte_offset": 2}, "only one"),
        ("create_sandbox", {"env": "A=1"}, "an object"),
        ("create_sandbox", {"env": {"A": {}}}, "'env.A' must be a string"),
        ("create_sandbox", {"env": {"A": "a\0b"}}, "NUL"),
        ("create_sandbox", {"env": {"A=B": "1"}}, "not a valid variable name"),
        ("create_sandbox", {"name": "../x"}, "cannot be a name"),
        ("create_sandbox", {"name": "-x"}, "cannot be a name"),
        ("create_sandbox", {"name": "x" * 65}, "cannot be a name"),
        ("create_sandbox", {"ref": "main"}, "Pass repo too"),
        ("create_sandbox", {"repo": "/r", "ref": "-x"}, "cannot be a ref"),
        ("create_sandbox", {"repo": "/r", "ref": "../x"}, "cannot be a ref"),
        ("create_sandbox", {"mounts": '[{"hostpath": "/"}]'}, "Did you mean 'host_path'"),
        ("browser_test", {}, "port"),
        ("browser_test", {"port": 1, "steps": [{"action": "jump"}]}, "one of goto"),
        ("browser_test", {"port": 1, "steps": [{"action": "click"}]}, "needs a target"),
        ("browser_test", {"port": 1, "steps": {}}, "an array"),
        ("expose_port", {"port": 65536}, "at most 65535"),
        ("kill", {"process_id": "p", "delete_files": True}, "only one"),
    ],
)
def test_argument_errors_name_the_mistake(server, tool, arguments, hint):
    assert hint in server.refusal("invalid_argument", tool, **arguments)
    assert server.output("echo next") == "next\n"


@pytest.mark.parametrize(
    ("code", "tool", "arguments", "hint"),
    [
        ("limit", "create_sandbox", {"env": dict.fromkeys("abcdef", "x" * 10**5)}, "512 KiB"),
        ("invalid_argument", "create_sandbox", {"repo": "a", "from_snapshot": "a"}, "only one"),
        ("invalid_argument", "snapshot", {"action": "delete"}, "Pass the name"),
        ("invalid_argument", "browser_test", {"steps": [{"action": "press"}]}, "needs a value"),
        ("limit", "browser_test", {"steps": [{"action": "screenshot"}] * 50}, "keep_session"),
    ],
)
def test_schema_valid_but_unsatisfiable_arguments_are_refused(server, code, tool, arguments, hint):
    assert hint in server.refusal(code, tool, **arguments)
