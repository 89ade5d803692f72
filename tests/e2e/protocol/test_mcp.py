"""MCP and JSON-RPC over stdio."""

import contextlib
import json
import os
import socket
import subprocess
import threading
import time

import pytest
from harness import HANG_TIMEOUT_S, MODERN_META, Result, eventually, marker

pytestmark = pytest.mark.users("either")

TOOLS = [
    "create_sandbox",
    "run_code",
    "wait_process",
    "write_file",
    "edit_file",
    "read_file",
    "copy_files",
    "expose_port",
    "browser_test",
    "snapshot",
    "fork",
    "pause",
    "list_sandboxes",
    "kill",
]


def request(request_id, method="ping", **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def line(message):
    return json.dumps(message).encode() + b"\n"


def run_code(request_id, code):
    return request(request_id, "tools/call", name="run_code", arguments={"code": code})


def assert_next_call_works(server):
    assert server.python("1 + 1")["result"] == "2"
    assert server.unclaimed == []


@pytest.mark.parametrize("asked", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "1999"])
def test_initialize(server, asked):
    result = server.request("initialize", {"protocolVersion": asked})["result"]
    assert result["protocolVersion"] == ("2025-11-25" if asked == "1999" else asked)
    assert result["serverInfo"]["name"] == "sandpit"
    assert result["capabilities"] == {
        "tools": {},
        "prompts": {},
        "resources": {"listChanged": True},
    }
    assert "run_code" in result["instructions"]
    server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert_next_call_works(server)


def test_modern_protocol_revision(server):
    found = server.request("server/discover", {"_meta": MODERN_META})["result"]
    listed = server.request("tools/list", {"_meta": MODERN_META})["result"]
    params = {"_meta": MODERN_META, "name": "run_code", "arguments": {"code": "6 * 7"}}
    called = server.request("tools/call", params)

    assert found["supportedVersions"] == ["2026-07-28"]
    assert "run_code" in found["instructions"]
    assert Result(called)["result"] == "42"
    for result in (found, listed):
        assert (result["ttlMs"], result["cacheScope"]) == (0, "private")
    for result in (found, listed, called["result"]):
        assert result["resultType"] == "complete"
        assert result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "sandpit"
    assert "resultType" not in server.request("tools/list")["result"]


def test_modern_revision_refusals(server):
    version = "io.modelcontextprotocol/protocolVersion"
    future = server.request("tools/list", {"_meta": {**MODERN_META, version: "2030-01-01"}})
    assert future["error"]["code"] == -32022
    assert future["error"]["data"] == {"supported": ["2026-07-28"], "requested": "2030-01-01"}
    half = server.request("tools/list", {"_meta": {version: "2026-07-28"}})
    assert half["error"]["code"] == -32602
    assert server.request("server/discover")["error"]["code"] == -32602
    for removed in ("ping", "initialize"):
        assert server.request(removed, {"_meta": MODERN_META})["error"]["code"] == -32601


def check_node(node):
    assert set(node) <= {"type", "description", "enum", "properties", "required", "items"}
    assert ("items" in node) == (node["type"] == "array")
    for inner in node.get("properties", {}).values():
        assert inner["description"]
        check_node(inner)
    if "items" in node:
        check_node(node["items"])


def test_prompts(server):
    listed = server.request("prompts/list", {"_meta": MODERN_META})["result"]
    assert [each["name"] for each in listed["prompts"]] == [
        "plan",
        "build",
        "host",
        "test",
        "workflow",
    ]
    assert listed["ttlMs"] == 0

    def text(name, **arguments):
        result = server.request("prompts/get", {"name": name, "arguments": arguments})["result"]
        return result["messages"][0]["content"]["text"]

    for prompt in listed["prompts"]:
        values = {each["name"]: f"<{each['name']}>" for each in prompt["arguments"]}
        whole = text(prompt["name"], **values)
        assert all(value in whole for value in values.values()) and "{{" not in whole
    assert "Plan this task: {{repo}} %s\n" in text("plan", task="{{repo}} %s")
    assert "Pass it repo" not in text("plan", task="x")
    for params in ({"name": "plan"}, {"name": "plan", "arguments": {"task": 1}}, {"name": "no"}):
        assert server.request("prompts/get", params)["error"]["code"] == -32602


def test_tool_list_uses_only_portable_schema_keywords(server):
    result = server.request("tools/list")["result"]
    assert list(result) == ["tools"]
    assert [tool["name"] for tool in result["tools"]] == TOOLS
    for tool in result["tools"]:
        assert set(tool) <= {"name", "title", "description", "inputSchema", "annotations", "_meta"}
        assert set(tool["inputSchema"]) <= {"type", "properties", "required"}
        check_node(tool["inputSchema"])
        reads_only = tool["name"] in ("read_file", "list_sandboxes")
        assert tool["annotations"]["readOnlyHint"] is reads_only
        assert tool["annotations"]["openWorldHint"] is (tool["name"] == "create_sandbox")


def test_tool_list_is_small(server):
    """The tool list costs a model tokens on every turn."""
    server.ask("tools/list")
    assert 5000 < len(server.incoming.get(timeout=HANG_TIMEOUT_S)) <= 14000


def test_result_shape(server):
    result = server.request("tools/call", run_code(0, "print(1)")["params"])["result"]
    assert set(result) == {"content", "isError", "_meta"}
    assert result["content"] == [{"type": "text", "text": "ok\n1\n"}]


@pytest.mark.parametrize("request_id", [0, -5, 2**53, "", "seven", "7", "é\u0000"])
def test_ids_are_echoed(server, request_id):
    server.send(request(request_id))
    assert server.receive() == {"jsonrpc": "2.0", "id": request_id, "result": {}}


@pytest.mark.parametrize(
    ("sent", "code", "request_id"),
    [
        (b"{nonsense", -32700, None),
        (b'{"jsonrpc":"2.0","id":3,"method":', -32700, None),
        (b'{"jsonrpc":"2.0","id":3,"method":"\xff\xfe"}', -32700, 3),
        (b'{"jsonrpc":"2.0","id":3,"method":"ping"} trailing', -32700, 3),
        (b'"ends in a backslash\\', -32700, None),
        (b"\0\0\0", -32700, None),
        (b"42", -32600, None),
        (b"[]", -32600, None),
        (b'{"id":3,"method":"ping"}', -32600, 3),
        (b'{"jsonrpc":"2.0","id":3}', -32600, 3),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600, None),
        (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', -32600, None),
        (b'{"jsonrpc":"2.0","id":3,"method":"ping","params":7}', -32600, 3),
        (b'{"jsonrpc":"2.0","id":3,"method":"no/such"}', -32601, 3),
        (b'{"jsonrpc":"2.0","id":3,"method":"ping\\u0000x"}', -32601, 3),
        (line(request(3, "tools/call", name="no_such")).strip(), -32602, 3),
        (line(request(3, "tools/call")).strip(), -32602, 3),
        (line(request(3, "tools/call", name="kill", arguments=[])).strip(), -32602, 3),
    ],
)
def test_bad_messages(server, sent, code, request_id):
    server.write(sent + b"\n")
    response = server.receive()
    assert response["error"]["code"] == code
    assert response.get("id", "absent") == ("absent" if request_id is None else request_id)
    assert_next_call_works(server)


def test_notifications_and_responses_get_no_reply(server):
    server.write(b"\n\r\n  \t\n")
    server.send({"jsonrpc": "2.0", "method": "no/such"})
    server.send({"jsonrpc": "2.0", "id": 99, "result": {}})
    server.cancel(12345)
    assert_next_call_works(server)


def test_crlf_and_byte_order_mark(server):
    server.write(b"\xef\xbb\xbf" + line(request("a")).strip() + b"\r\n")
    assert server.response("a")["result"] == {}


def test_request_split_across_reads(server):
    for byte in json.dumps(run_code("a", "'é😀'"), ensure_ascii=False).encode() + b"\n":
        server.write(bytes([byte]))
        time.sleep(0.001)
    assert server.finish("a")["result"] == "'é😀'"


@pytest.mark.parametrize("count", [500, 2000])
def test_many_requests_in_one_write_run_in_order(server, count):
    server.python("seen = []")
    server.write(b"".join(line(run_code(f"r{i}", f"seen.append({i}); {i}")) for i in range(count)))
    results = {m["id"]: Result(m)["result"] for m in (server.receive() for _ in range(count))}
    assert results == {f"r{i}": str(i) for i in range(count)}
    assert server.python(f"seen == list(range({count}))")["result"] == "True"


def test_nul_and_surrogates_in_strings(server):
    server.call("write_file", path="f", content="a\0b \ud83d \ude00 😀 \\ud800")
    assert server.call("read_file", path="f", encoding="utf8")["content"] == "a\0b � � 😀 \\ud800"
    assert "NUL" in server.refusal("invalid_argument", "read_file", path="f\0x")
    assert "line 2" in server.refusal("invalid_argument", "run_code", code="1\n'\0'")
    assert_next_call_works(server)


def nested(depth):
    inner = depth - 2
    return b'{"jsonrpc":"2.0","method":"ping","params":{"x":%s},"id":"deep"}\n' % (
        b"[" * inner + b"]" * inner
    )


def test_nesting_limit(server):
    server.write(nested(128))
    assert server.response("deep")["result"] == {}
    for depth in (129, 1_000_000):
        server.write(nested(depth))
        assert "128" in server.response("deep")["error"]["message"]
    server.send(request("brackets", x="[" * 1000))
    assert server.response("brackets")["result"] == {}
    assert_next_call_works(server)


def test_too_many_values(server):
    server.send(request("many", x=[0] * 200_000))
    assert "values" in server.response("many")["error"]["message"]
    assert_next_call_works(server)


def send_huge(server, before, mebibytes):
    server.write(before)
    for _ in range(mebibytes):
        server.write(b"x" * 2**20)


def test_oversized_message_is_refused_before_it_ends(server):
    send_huge(server, b'{"jsonrpc":"2.0","id":"big","method":"ping","params":{"x":"', 65)
    assert "64 MiB" in server.response("big")["error"]["message"]
    server.write(b'"}}\n')
    assert_next_call_works(server)


def test_oversized_message_takes_bounded_memory(server, measures_memory):
    send_huge(server, b'{"jsonrpc":"2.0","method":"ping","params":{"x":"', 400)
    server.write(b'"},"id":"last"}\n')
    assert server.response("last")["error"]["code"] == -32600
    assert server.peak_mib() < 100


def test_client_that_stops_reading_gets_backpressure(serve, measures_memory):
    server = serve(reading=False)
    count, sent = 40_000, []

    def flood():
        for i in range(count):
            server.send(request(i, "prompts/list"))
            sent.append(i)

    def stalled():
        before = len(sent)
        time.sleep(0.5)
        return len(sent) == before

    writer = threading.Thread(target=flood, daemon=True)
    writer.start()
    eventually(stalled, "the server stops reading")
    assert len(sent) < count / 4
    assert server.peak_mib() < 20

    for _ in range(count):
        assert server.process.stdout.readline().endswith(b"}\n")
    writer.join()
    assert server.peak_mib() < 20


def test_batches_only_in_the_revision_that_has_them(server):
    batch = [run_code("a", "1"), {"jsonrpc": "2.0", "method": "x"}, request("b"), 7]
    server.request("initialize", {"protocolVersion": "2025-06-18"})
    server.send(batch)
    assert server.receive()["error"]["code"] == -32600

    server.request("initialize", {"protocolVersion": "2025-03-26"})
    server.send(batch)
    responses = {response.get("id"): response for response in server.receive()}
    assert Result(responses["a"])["result"] == "1"
    assert responses["b"]["result"] == {}
    assert responses[None]["error"]["code"] == -32600
    assert len(responses) == 3
    server.send([batch[1]])
    assert_next_call_works(server)


def test_calls_answer_in_any_order(server):
    slow = server.start("run_code", language="bash", code="until [ -e go ]; do sleep 0.01; done")
    assert server.python("'meanwhile'")["result"] == "'meanwhile'"
    assert server.unclaimed == []
    server.call("write_file", path="go", content="")
    assert server.finish(slow)["status"] == "ok"


@pytest.mark.parametrize("token", ["t", 0])
def test_progress_carries_the_latest_line(server, token):
    code = "echo old; echo one; until [ -e a ]; do sleep 0.01; done; echo two; " + (
        "until [ -e b ]; do sleep 0.01; done"
    )
    arguments = {"language": "bash", "code": code}
    params = {"name": "run_code", "arguments": arguments, "_meta": {"progressToken": token}}
    call = server.ask("tools/call", params)

    seen = []
    for text, gate in (("one", "a"), ("two", "b")):
        note = server.receive(lambda m, text=text: m.get("params", {}).get("message") == text)
        assert note["method"] == "notifications/progress"
        assert note["params"]["progressToken"] == token
        seen.append(note["params"]["progress"])
        server.call("write_file", path=gate, content="")
    assert seen[0] < seen[1]
    assert server.finish(call)["stdout"] == "old\none\ntwo\n"


def test_no_progress_without_a_token(server):
    server.bash("echo a; sleep 0.8")
    assert server.unclaimed == []


@pytest.mark.parametrize("background", [False, True])
def test_cancellation_interrupts_the_work(server, background):
    word = marker()
    server.python("x = 1")
    code = f"import subprocess; subprocess.run(['sleep', '{word}'])"
    call = server.start("run_code", code=code, background=background, until="never")
    eventually(lambda: server.pids_with(word), "it runs")
    server.cancel(call)
    eventually(lambda: not server.pids_with(word), "it has ended")
    assert server.python("x", wait_s=HANG_TIMEOUT_S)["result"] == "1"
    assert server.unclaimed == []


def test_cancelling_a_queued_cell_spares_the_running_one(server):
    first = server.start("run_code", code="import os\nwhile not os.path.exists('go'): pass")
    server.cancel(server.start("run_code", code="ran = True"))
    server.call("write_file", path="go", content="")
    assert server.finish(first)["status"] == "ok"
    assert server.python("'ran' in dir()")["result"] == "False"


def test_cancelling_a_wait_spares_the_process(server):
    started = server.bash("read -r word; echo $word", background=True, wait_s=0)
    server.cancel(server.start("wait_process", process_id=started["process_id"]))
    assert server.wait(started, stdin="alive\n")["stdout"] == "alive\n"
    assert server.unclaimed == []


def test_piped_requests_are_answered(host):
    done = host.run(input=line(request(1)) + line(request(2)).strip())
    assert [json.loads(each)["id"] for each in done.stdout.splitlines()] == [1, 2]
    assert (done.returncode, done.stderr) == (0, b"")


def test_files_as_stdio(host, scratch):
    (scratch / "in").write_bytes(line(request(1)) * 3)
    with (scratch / "in").open() as source, (scratch / "out").open("w") as sink:
        subprocess.run([host.program], check=True, **host.options(stdin=source, stdout=sink))
    assert (scratch / "out").read_text() == '{"jsonrpc":"2.0","id":1,"result":{}}\n' * 3


def test_one_socket_as_stdio(host):
    ours, theirs = socket.socketpair()
    with ours, subprocess.Popen([host.program], **host.options(stdin=theirs, stdout=theirs)) as p:
        theirs.close()
        ours.sendall(line(run_code(1, "6 * 7")))
        assert Result(json.loads(ours.makefile().readline()))["result"] == "42"
        ours.shutdown(socket.SHUT_WR)
        assert p.wait(HANG_TIMEOUT_S) == 0


def test_server_ends_when_its_client_is_gone_though_input_is_backed_up(serve):
    server = serve(reading=False)
    os.set_blocking(server.process.stdin.fileno(), False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(server.process.stdin.fileno(), line(request(1, "tools/list")))
    time.sleep(0.2)
    assert server.close() == 0


def test_kill_gets_through_when_too_many_calls_are_waiting(server):
    process = server.bash("sleep 300", background=True, wait_s=0)["process_id"]
    waits = [server.start("wait_process", process_id=process, wait_s=3600) for _ in range(512)]
    assert "Too many calls" in server.refusal("limit", "run_code", code="1")
    assert server.call("kill", process_id=process)["killed"] is True
    assert {server.finish(wait)["status"] for wait in waits} == {"killed"}
    assert_next_call_works(server)
