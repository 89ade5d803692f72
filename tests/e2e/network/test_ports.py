"""The expose_port tool."""

import concurrent.futures
import http.client
import random
import socket
import time
import urllib.parse

import pytest
from harness import HANG_TIMEOUT_S, eventually
from selection import variants

pytestmark = pytest.mark.users("either")

ECHO = """
import asyncio
async def echo(reader, writer):
    while data := await reader.read(65536):
        writer.write(data); await writer.drain()
    writer.write(b'bye'); writer.close()
async def main():
    await (await asyncio.start_server(echo, %r, 8000, backlog=1000)).serve_forever()
asyncio.run(main())
"""
SHOW_REQUEST = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    def do_GET(self):
        body = f'{self.path} {self.headers["Cookie"]}'.encode()
        self.send_response(200); self.send_header('Content-Length', len(body)); self.end_headers()
        self.wfile.write(body)
http.server.ThreadingHTTPServer(('127.0.0.1', 8000), Handler).serve_forever()
"""


def expose(server, code):
    server.python(code, background=True, wait_s=0)
    exposed = server.call("expose_port", port=8000, wait_s=50)
    assert exposed["listening"] is True and exposed["url"] in exposed.text
    return urllib.parse.urlsplit(exposed["url"])


def connect(url):
    return socket.create_connection(("127.0.0.1", url.port), HANG_TIMEOUT_S)


def refuses(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", url.port)) != 0


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "0.0.0.0"])
def test_bytes_flow_both_ways_and_half_close(server, address):
    url = expose(server, ECHO % address)
    assert (
        url.geturl()
        == f"http://127.0.0.1:{url.port}"
        == server.call("expose_port", port="8000")["url"]
    )
    with connect(url) as client:
        for word in (b"as a ", b"WebSocket does"):
            client.sendall(word)
            assert client.recv(100) == word
        client.shutdown(socket.SHUT_WR)
        assert client.makefile("rb").read() == b"bye"


@pytest.mark.core
@variants("checks_memory", pytest.mark.unsanitized)
def test_a_large_upload_with_a_slow_reader(server, checks_memory):
    data = random.Random(5).randbytes(60 * 2**20)
    with (
        connect(expose(server, ECHO % "127.0.0.1")) as client,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        pool.submit(lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
        time.sleep(0.5)
        assert server.output("echo meanwhile") == "meanwhile\n"
        assert client.makefile("rb").read() == data + b"bye"
    if checks_memory:
        assert server.peak_mib() < (28 if "host" in server.backend.traits else 40)


def test_500_connections_at_once(server):
    url = expose(server, ECHO % "127.0.0.1")
    clients = [connect(url) for _ in range(500)]
    for i, client in enumerate(clients):
        client.sendall(b"%d" % i)
    assert [int(client.recv(10)) for client in clients] == list(range(500))
    for client in clients:
        client.close()
    eventually(
        lambda: server.output("grep -c ' 01 ' /proc/net/tcp || :") == "0\n",
        "all have closed inside",
    )


def test_client_disconnect_reaches_the_server(server):
    code = "import socket; s = socket.create_server(('127.0.0.1', 8000)).accept()[0]\nwhile True: s.send(b'event')"
    started = server.python(code, background=True, wait_s=0)
    with connect(
        urllib.parse.urlsplit(server.call("expose_port", port=8000, wait_s=50)["url"])
    ) as client:
        assert client.recv(5) == b"event"
    assert server.wait(started)["exception"]["name"] in ("BrokenPipeError", "ConnectionResetError")


def test_a_port_that_does_not_listen_says_so(server):
    expose(server, ECHO % ["127.0.0.1", "127.0.0.2"])
    exposed = server.call("expose_port", port=9000, wait_s=0.1)
    assert exposed["listening"] is False and "do listen: 8000." in exposed.text
    with connect(urllib.parse.urlsplit(exposed["url"])) as client:
        assert client.recv(1) == b""
    assert [each["port"] for each in server.call("list_sandboxes")["sandboxes"][0]["ports"]] == [
        8000,
        9000,
    ]


@pytest.mark.parametrize(
    ("tool", "arguments"), [("kill", {}), ("expose_port", {"port": 8000, "close": True})]
)
def test_closing_an_exposed_port(server, tool, arguments):
    url = expose(server, ECHO % "127.0.0.1")
    with connect(url) as client:
        client.sendall(b"x")
        client.recv(1)
        server.call(tool, **arguments)
        assert refuses(url) and client.recv(1) == b""


def test_traffic_is_activity_and_an_open_connection_is_not(serve):
    server = serve("--idle-timeout", 2)
    url = expose(server, ECHO % "127.0.0.1")
    with connect(url) as client:
        for _ in range(30):
            client.sendall(b"x")
            assert client.recv(1) == b"x"
            time.sleep(0.1)
        assert client.recv(1) == b""
    assert set(server.states().values()) == {"stopped"} and refuses(url)


def test_a_port_gets_its_url_again_while_that_is_free(serve):
    def url_from(server):
        return server.call("expose_port", port=8000, wait_s=0, sandbox_id="app")["url"]

    server = serve("--expose-host", "box.test")
    server.call("create_sandbox", name="app")
    for _ in range(5):  # another test's socket may take the port in between
        first = url_from(server)
        server.close()
        server = serve("--expose-host", "box.test")
        if url_from(server) == first:
            break
    assert url_from(server) == first

    server.call("expose_port", port=8000, close=True, sandbox_id="app")
    assert url_from(server).partition("?")[2] != first.partition("?")[2]


def test_a_port_gets_another_url_if_its_own_is_taken(server):
    first = expose(server, SHOW_REQUEST)
    server.call("expose_port", port=8000, close=True)
    with socket.create_server(("127.0.0.1", first.port)):
        assert server.call("expose_port", port=8000)["url"] != first.geturl()


def test_a_public_url_needs_its_token(serve):
    url = expose(serve("--expose-bind", "127.0.0.1", "--expose-host", "box.test"), SHOW_REQUEST)
    assert url.hostname == "box.test" and len(url.query) >= len("sandpit_token=") + 30
    client = http.client.HTTPConnection("127.0.0.1", url.port, timeout=HANG_TIMEOUT_S)

    def get(path, **headers):
        client.request("GET", path, headers=headers)
        response = client.getresponse()
        return response.status, response.read().decode(), response.headers["Set-Cookie"]

    status, body, cookie = get(f"/a?x=1&{url.query}&y=2")
    assert (status, body) == (200, "/a?x=1&y=2 None")
    cookie = cookie.split(";")[0]
    assert get("/b", Cookie=f"mine=1; {cookie}; sandpit_token_1=x") == (200, "/b mine=1", None)
    for path, headers in [
        ("/", {}),
        (f"/?{url.query[:-1]}", {}),
        (f"/?{url.query}x", {}),
        ("/", {"Cookie": cookie[:-1]}),
    ]:
        assert get(path, **headers)[0] == 403


def test_websocket_passes_port_authentication(serve):
    url = expose(serve("--expose-host", "box.test"), ECHO % "127.0.0.1")
    headers = b"Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    with connect(url) as client:
        client.sendall(f"GET /ws?{url.query} HTTP/1.1\r\n".encode() + headers + b"frames")
        client.shutdown(socket.SHUT_WR)
        echoed = client.makefile("rb").read()
    assert echoed.startswith(b"GET /ws HTTP/1.1\r\nSet-Cookie: ")
    assert echoed.endswith(headers + b"framesbye")


def test_slow_authenticated_client_is_served_until_the_port_closes(serve):
    server = serve("--expose-host", "box.test")
    url = expose(server, SHOW_REQUEST)
    with connect(url) as slow, connect(url) as waiting, connect(url) as gone, connect(url) as tls:
        slow.sendall(b"GET /a?")
        gone.shutdown(socket.SHUT_WR)
        tls.sendall(b"\x16\x03\x01\x00")
        assert gone.recv(1) == b"" and tls.recv(12) == b"HTTP/1.1 403"
        slow.sendall(f"{url.query} HTTP/1.1\r\n\r\n".encode())
        assert slow.makefile("rb").read().endswith(b"/a None")
        server.call("expose_port", port=8000, close=True)
        assert waiting.recv(1) == b""


def test_the_number_of_ports_is_limited(server):
    for port in range(9000, 9064):
        server.call("expose_port", port=port, wait_s=0)
    assert "Close one first" in server.refusal("limit", "expose_port", port=8000, wait_s=0)
    server.call("expose_port", port=9000, wait_s=0)
    server.call("expose_port", port=9000, close=True)
    server.call("expose_port", port=8000, wait_s=0)
