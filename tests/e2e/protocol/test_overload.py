"""Input past a limit is refused, shared resources queue, and work can always be stopped."""

import contextlib
import json
import resource
import socket
import urllib.parse

import pytest
from harness import HANG_TIMEOUT_S

pytestmark = [pytest.mark.needs("host"), pytest.mark.users("either")]

HOLD_CONNECTIONS = """
import selectors, socket
selector, held = selectors.DefaultSelector(), []
for port in range(8000, 8005):
    selector.register(socket.create_server(('127.0.0.1', port), backlog=1000), selectors.EVENT_READ)
print('up')
while True:
    for key, _ in selector.select():
        held.append(key.fileobj.accept()[0])
        held[-1].send(b'!')
"""


@pytest.mark.parametrize("character", ["\x01", "%01", "é"])
def test_a_resource_path_of_any_length_is_answered(server, character):
    server.call("create_sandbox", name="a")
    for length in (3000, 11000, 100000):
        answer = server.request("resources/read", {"uri": "sandbox://a/" + character * length})
        assert answer["error"]["data"]["code"] in ("invalid_argument", "not_found")
    assert "restarted" not in server.python("1")


def test_a_job_can_be_stopped_while_connections_flood_the_exposed_ports(server):
    count = 4500
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2 * count:
        pytest.skip(f"this needs a hard limit of {2 * count} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * count), hard))

    server.python("x = 1")
    server.python(HOLD_CONNECTIONS, background=True, until="up")
    urls = [server.call("expose_port", port=port)["url"] for port in range(8000, 8005)]
    with contextlib.ExitStack() as stack:
        clients = []
        for number in range(count):
            address = ("127.0.0.1", urllib.parse.urlsplit(urls[number % 5]).port)
            clients.append(stack.enter_context(socket.create_connection(address, HANG_TIMEOUT_S)))
        assert [client.recv(1) for client in clients[:5]] == [b"!"] * 5
        assert server.bash("sleep 300", timeout_s=0.5)["status"] == "timeout"
        assert server.value("x") == "1"

        for client in clients[:-5]:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
            client.close()
        assert [client.recv(1) for client in clients[-5:]] == [b"!"] * 5  # they were queued


def test_many_creates_from_a_snapshot_queue_and_charts_still_come(serve):
    count = 100
    server = serve("--max-sandboxes", count + 1)
    source = {"sandbox_id": server.bash("head -c 1M /dev/urandom >f")["sandbox_id"]}
    server.python("from PIL import Image")
    server.call("snapshot", name="base")
    creates = [server.start("create_sandbox", from_snapshot="base") for _ in range(count)]
    charts = [server.start("run_code", code="Image.new('L', (9, 9))", **source) for _ in range(40)]
    assert [result for result in map(server.finish, creates) if result.is_error] == []
    assert [len(server.finish(call).images) for call in charts] == [1] * len(charts)


def test_long_argument_in_a_json_string_is_parsed(server):
    env = {f"NAME_{number}": "x" * 1000 for number in range(400)}
    server.call("create_sandbox", env=json.dumps(env))
    assert server.output("env | grep -c ^NAME_") == "400\n"
    assert "must be an object" in server.refusal(
        "invalid_argument", "create_sandbox", env=json.dumps(env)[:-1]
    )
