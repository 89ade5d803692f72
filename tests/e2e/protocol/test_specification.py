"""Every kind of message that the server sends, against each revision's official JSON Schema."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
from harness import MODERN_META
from http_server import Caller, as_modern, rpc, start

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

FOLDER = Path(os.environ.get("TEST_MCP_SCHEMAS", Path(__file__).parents[4] / "shared/specs/mcp"))
MODERN = "2026-07-28"
REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN]
DRAW = "from PIL import Image; Image.new('RGB', (2, 2)).save('a.png')"
TALK = "touch new; for n in 1 2 3; do echo $n; sleep 0.5; done"


def call(tool, meta=None, **arguments):
    return "tools/call", {"name": tool, "arguments": arguments, "_meta": meta or {}}


# Each request, with the schema definition of its result, or of its error in the modern revision.
IN_EVERY_REVISION = [
    ("ListToolsResult", "tools/list", {}),
    ("ListPromptsResult", "prompts/list", {}),
    ("GetPromptResult", "prompts/get", {"name": "plan", "arguments": {"task": "a"}}),
    ("ListResourceTemplatesResult", "resources/templates/list", {}),
    ("CallToolResult", *call("create_sandbox", name="a")),
    ("CallToolResult", *call("run_code", code=DRAW, sandbox_id="a")),
    ("ListResourcesResult", "resources/list", {}),
    ("CallToolResult", *call("run_code", {"progressToken": 7}, command=TALK, sandbox_id="a")),
    ("CallToolResult", *call("read_file", path="a.png", sandbox_id="a")),
    ("CallToolResult", *call("read_file", path="absent", sandbox_id="a")),
    ("ReadResourceResult", "resources/read", {"uri": "sandbox://a/workspace/a.png"}),
    ("ReadResourceResult", "resources/read", {"uri": "sandbox://a/etc/hosts"}),
    ("InvalidParamsError", "resources/read", {"uri": "sandbox://a/absent"}),
    ("InvalidParamsError", *call("absent")),
    ("MethodNotFoundError", "absent", {}),
]
NOTIFICATIONS = {
    "notifications/progress": "ProgressNotification",
    "notifications/resources/list_changed": "ResourceListChangedNotification",
    "notifications/subscriptions/acknowledged": "SubscriptionsAcknowledgedNotification",
}


class Specification:
    def __init__(self, revision):
        if not (path := FOLDER / f"{revision}.json").exists():
            pytest.skip(f"this needs the official schema as $TEST_MCP_SCHEMAS/{path.name}")
        self.revision, self.is_modern = revision, revision == MODERN
        self.schema = json.loads(path.read_text())

    def check(self, name, value):
        key = "$defs" if "$defs" in self.schema else "definitions"
        validator = jsonschema.validators.validator_for(self.schema)
        validator({**self.schema, "$ref": f"#/{key}/{name}"}).validate(value)

    def check_response(self, name, response):
        self.check("JSONRPCMessage", response)
        if not name.endswith("Error"):
            self.check(name, response["result"])
        elif self.is_modern:
            self.check(name, response["error"])
        else:
            assert "error" in response

    def check_notifications(self, messages):
        """Returns the names of their schema definitions."""
        for message in messages:
            self.check("JSONRPCMessage", message)
            self.check(NOTIFICATIONS[message["method"]], message)
        return {NOTIFICATIONS[message["method"]] for message in messages}

    def requests(self):
        if self.is_modern:
            return [("DiscoverResult", "server/discover", {}), *IN_EVERY_REVISION]
        hello = ("InitializeResult", "initialize", {"protocolVersion": self.revision})
        return [hello, ("EmptyResult", "ping", {}), *IN_EVERY_REVISION]


@pytest.fixture(params=REVISIONS)
def specification(request):
    return Specification(request.param)


def test_stdio_messages_match_the_schema(specification, server):
    is_modern = specification.is_modern
    if is_modern:
        wanted = {"notifications": {"resourcesListChanged": True}, "_meta": MODERN_META}
        subscription = server.ask("subscriptions/listen", wanted)
    for name, method, params in specification.requests():
        params = as_modern(rpc(method, params))[0]["params"] if is_modern else params
        specification.check_response(name, server.request(method, params))
    assert len(specification.check_notifications(server.unclaimed)) == 2 + is_modern

    if specification.revision == "2025-03-26":
        server.send([rpc("ping", request_id="a"), rpc("absent", request_id="b")])
        specification.check("JSONRPCBatchResponse", server.receive(lambda got: type(got) is list))
    if specification.revision >= "2025-11-25":  # earlier revisions require an id in every error
        server.write(b"{\n")
        specification.check_response("ParseError", server.receive(lambda got: "error" in got))
    if is_modern:
        meta = {**MODERN_META, "io.modelcontextprotocol/protocolVersion": "1999-01-01"}
        refusal = server.request("tools/list", {"_meta": meta})
        specification.check("UnsupportedProtocolVersionError", refusal)
        server.close()
        specification.check_response("SubscriptionsListenResult", server.response(subscription))


def test_http_messages_match_the_schema(specification, serve):
    caller, notifications = Caller(start(serve, "--no-auth"), None), []
    for name, method, params in specification.requests():
        message, headers = rpc(method, params), {"MCP-Protocol-Version": specification.revision}
        if specification.is_modern:
            message, headers = as_modern(message)
            headers["Mcp-Name"] = params.get("name") or params.get("uri")
        *before, response = caller.post(message, headers).messages
        specification.check_response(name, response)
        notifications += before
    assert specification.check_notifications(notifications) == {"ProgressNotification"}
    if specification.is_modern:
        message, headers = as_modern(rpc("tools/list"))
        (refusal,) = caller.post(message, {**headers, "Mcp-Method": "prompts/list"}).messages
        specification.check("HeaderMismatchError", refusal)


def test_schema_check_rejects_a_wrong_message(specification, server):
    result = server.request(*call("list_sandboxes", MODERN_META))["result"]
    specification.check("CallToolResult", result)
    del result["content"][0]["text"]
    with pytest.raises(jsonschema.ValidationError):
        specification.check("CallToolResult", result)
