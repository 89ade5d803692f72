"""Loopback addresses and the sandbox's own names lead to the sandbox, and are never blocked."""

import urllib.request

import pytest

pytestmark = pytest.mark.core

WAYS = ("", "--noproxy ''", "--noproxy '' -p", "--noproxy '*'")
SERVE = """
import http.server, threading
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.server_address[0].encode())
def serve(address, port=8000):
    server = http.server.HTTPServer((address, port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
"""


def output_of(server, command):
    result = server.bash(command)
    assert (result["status"], result["blocked_hosts"]) == ("ok", []), result
    return result["stdout"]


@pytest.mark.parametrize("intercepts", [True, pytest.param(False, marks=pytest.mark.needs("host"))])
def test_each_loopback_address_reaches_its_own_server(serve, programs, intercepts):
    server = serve() if intercepts else serve(wrapper=[programs / "deny", "pidfd_getfd"])
    addresses = ("127.0.0.1", "127.0.0.2", "127.200.1.3")
    server.python(SERVE + f"for each in {addresses}: serve(each)")
    for way in WAYS:
        for address in addresses:
            assert output_of(server, f"curl -fsS {way} http://{address}:8000") == address
        virtual_host = f"curl -fsS {way} -H 'Host: app.test' http://127.0.0.2:8000"
        assert output_of(server, virtual_host) == "127.0.0.2"
    urllib_get = "import urllib.request; urllib.request.urlopen('http://127.0.0.2:8000').read()"
    assert server.value(urllib_get) == "b'127.0.0.2'"


def test_closed_loopback_port_is_refused_and_not_reported_as_blocked(server):
    for way in WAYS:
        assert output_of(server, f"! curl -fs {way} http://127.0.0.2:8000") == ""
    assert server.bash("curl -s --noproxy '*' http://127.0.0.2:8000")["exit_code"] == 7


def test_own_names_resolve_to_the_sandbox(server):
    server.python(SERVE + "serve('0.0.0.0')")
    for name in ("$(uname -n)", "$(uname -n).", "localhost.localdomain", "ip6-loopback"):
        assert output_of(server, f"getent hosts {name}")
        for way in WAYS:
            assert output_of(server, f"curl -fsS {way} http://{name}:8000") == "0.0.0.0"
    assert server.bash("getent hosts sandbox.test")["blocked_hosts"] == ["sandbox.test"]


def test_loopback_address_is_the_hosts_only_on_the_allowed_port(outside):
    allowed, closed = outside.web({"/": b"host"}), outside.web({"/": b"host"})
    server = outside.serve(allowed.at(outside.address))
    server.python(SERVE + f"serve('{outside.address}', {closed.port})")
    assert output_of(server, f"curl -fsS http://{allowed.at(outside.address)}") == "host"
    for way in WAYS:
        inside = output_of(server, f"curl -fsS {way} http://{closed.at(outside.address)}")
        assert inside == outside.address
    assert closed.requests == []


@pytest.mark.needs("host")
def test_expose_port_finds_a_server_on_any_loopback_address(server):
    server.python(SERVE + "serve('127.0.0.2')")
    url = server.call("expose_port", port=8000)["url"]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        assert response.read() == b"127.0.0.2"
