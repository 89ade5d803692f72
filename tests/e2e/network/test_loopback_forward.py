"""Where connect() cannot be intercepted, allowed names resolve to the guest agent's listeners."""

import pytest

pytestmark = pytest.mark.needs("host")

FETCH = """
import socket
def fetch(name, port):
    try:
        with socket.create_connection((name, port)) as connection:
            return connection.makefile().read()
    except OSError as error:
        return type(error).__name__
"""


def test_proxy_unaware_programs_reach_only_allowed_hosts(outside, programs):
    greeter, closed, other = (outside.tcp(lambda peer: peer.sendall(b"hello")) for _ in range(3))
    closed.shutdown()
    closed.server_close()
    server = outside.start_server(
        *("--allow-host", greeter.at("db.test"), "--allow-host", closed.at("db.test")),
        env=outside.env,
        wrapper=[programs / "deny", "pidfd_getfd"],
    )
    server.python(FETCH)
    assert server.value("socket.gethostbyname('db.test')").startswith("'127.")

    def fetch(name, listener):
        return server.value(f"fetch({name!r}, {listener.port})").strip("'")

    assert fetch("db.test", greeter) == "hello"
    assert fetch("db.test", closed) == "ConnectionResetError"
    assert fetch("db.test", other) == "ConnectionRefusedError"
    assert fetch("other.test", greeter) == "gaierror"
