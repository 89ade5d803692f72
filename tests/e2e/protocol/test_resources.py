"""A sandbox's files as MCP resources."""

import base64

import pytest
from harness import MODERN_META

pytestmark = pytest.mark.users("either")

LIST_CHANGED = "notifications/resources/list_changed"
TOKEN = "ghp_" + "a1B2" * 9


def listed(server):
    return {each["name"]: each for each in server.request("resources/list")["result"]["resources"]}


def read(server, uri):
    (contents,) = server.request("resources/read", {"uri": uri})["result"]["contents"]
    assert contents["uri"] == uri
    return contents


def take_notices(server):
    """Each call triggers a check, and a second if one was running. The guest replies in order."""
    for _ in range(2):
        server.call("read_file", path=".")
    notices, server.unclaimed = server.unclaimed, []
    return notices


@pytest.mark.core
def test_files_are_listed_newest_first_and_read_whole(server):
    assert listed(server) == {} == server.states()
    server.call("create_sandbox", name="work")
    server.output(
        r"""mkdir -p out .git node_modules; touch .git/HEAD node_modules/a.js; ln -s /etc link
        seq 100000 >'out/a b#é.csv'; printf '\x89PNG\r\n\x1a\n\0\0\0\rIHDR' >chart
        touch -d 2001-01-01 chart""",
        sandbox_id="work",
    )
    table, chart = listed(server).values()
    assert table["uri"] == "sandbox://work/workspace/out/a%20b%23%C3%A9.csv"
    text = "".join(f"{number + 1}\n" for number in range(100000))
    assert (table["mimeType"], table["size"]) == ("text/csv", len(text))
    assert read(server, table["uri"])["text"] == text
    picture = read(server, chart["uri"])
    assert picture["mimeType"] == "image/png"
    assert base64.b64decode(picture["blob"]) == b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def test_the_template_reaches_any_file_of_a_stopped_sandbox(serve):
    first = serve()
    sandbox = first.call("write_file", path=".hidden", content="kept")["sandbox_id"]
    first.close()
    server = serve()
    (template,) = server.request("resources/templates/list")["result"]["resourceTemplates"]
    uri = template["uriTemplate"].replace("+", "")
    assert listed(server) == {}
    assert read(server, uri.format(sandbox_id=sandbox, path="workspace/.hidden"))["text"] == "kept"


def test_the_list_is_bounded_and_wakes_nothing(server):
    sandbox = server.bash("touch {1..3000}")["sandbox_id"]
    assert len(listed(server)) == 200
    server.call("pause")
    assert listed(server) == {} and server.states() == {sandbox: "paused"}


@pytest.mark.parametrize("redaction", ["secrets", "off"])
def test_secrets_are_masked_as_in_any_result(serve, redaction):
    server = serve("--redact", redaction)
    server.output(f"echo {TOKEN} >notes; touch {TOKEN}")
    files = listed(server)
    is_shown = redaction == "off"
    assert (TOKEN in files, TOKEN in read(server, files["notes"]["uri"])["text"]) == (is_shown,) * 2


def test_what_cannot_be_read_says_why(server):
    server.call("create_sandbox", name="a")
    server.output("truncate -s 5M large; mkfifo pipe", sandbox_id="a")
    for uri, code, hint in (
        ("file:///etc/passwd", -32002, "sandbox://ID_OR_NAME"),
        ("sandbox://a", -32002, "sandbox://ID_OR_NAME"),
        ("sandbox://a/workspace/%00", -32002, "sandbox://ID_OR_NAME"),
        ("sandbox://other/workspace/large", -32002, "other"),
        ("sandbox://a/workspace/absent", -32002, "absent"),
        ("sandbox://a/workspace/large", -32603, "in parts"),
        ("sandbox://a/workspace/pipe", -32602, "pipe"),
        ("sandbox://a/workspace", -32602, "path of a file"),
        (7, -32602, "as a string"),
    ):
        error = server.request("resources/read", {"uri": uri})["error"]
        assert error["code"] == code and hint in error["message"], (uri, error)
    modern = {"uri": "sandbox://a/absent", "_meta": MODERN_META}
    assert server.request("resources/read", modern)["error"]["code"] == -32602
    assert list(server.states()) == ["a"]


def test_client_that_has_listed_gets_one_change_notification(server):
    server.call("write_file", path="a", content="")
    assert take_notices(server) == []
    listed(server)
    server.output("echo no new file >a")
    assert take_notices(server) == []
    server.output("touch b")
    server.output("touch c")
    assert [notice["method"] for notice in take_notices(server)] == [LIST_CHANGED]


def test_modern_client_is_notified_through_its_subscription(server):
    wanted = {"resourcesListChanged": True, "toolsListChanged": True}
    listen = {"notifications": wanted, "_meta": MODERN_META}
    subscription = server.ask("subscriptions/listen", listen)
    tag = {"io.modelcontextprotocol/subscriptionId": subscription}
    (granted,) = take_notices(server)
    assert granted["params"] == {"_meta": tag, "notifications": {"resourcesListChanged": True}}
    for is_subscribed in (True, False):
        server.request("resources/list", {"_meta": MODERN_META})
        server.output(f"touch {is_subscribed}")
        notice = {"jsonrpc": "2.0", "method": LIST_CHANGED, "params": {"_meta": tag}}
        assert take_notices(server) == [notice] * is_subscribed
        server.cancel(subscription)

    last = server.ask("subscriptions/listen", listen)
    assert server.close() == 0
    assert server.response(last)["result"]["resultType"] == "complete"
