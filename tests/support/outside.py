"""The world outside a sandbox, as servers on loopback. Inside, 127.0.0.1 is the sandbox itself, so
each test has another loopback address, which every name under .test resolves to."""

import contextlib
import http.server
import json
import random
import socket
import socketserver
import ssl
import threading
from dataclasses import dataclass

import git_server
from git_server import make_certificate
from harness import eventually

NAMES = "DNS:api.test,DNS:other.test,DNS:git.test"


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


class WebHandler(git_server.Handler):
    """A page is its bytes, or a function of the handler and the request."""

    def do_GET(self):
        request = Request(self.command, self.path, self.headers, self.read_body())
        self.server.requests.append(request)
        page = self.server.pages.get(self.path.partition("?")[0])
        if callable(page):
            return page(self, request)
        kind = "text/html" if page and page.startswith(b"<") else "text/plain"
        return self.reply(404 if page is None else 200, {"Content-Type": kind}, page or b"")

    do_POST = do_PUT = do_HEAD = do_GET


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 512

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def at(self, name):
        return f"{name}:{self.port}"


def relay(one, other):
    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    back = threading.Thread(target=copy, args=(other, one), daemon=True)
    back.start()
    copy(one, other)
    back.join()


class Outside:
    def __init__(self, host, serve, programs):
        self.host, self.start_server, self.servers = host, serve, []
        self.folder = host.home.parent / "outside"
        self.address = "127." + ".".join(str(random.randint(2, 254)) for _ in range(3))
        self.authority = make_certificate(self.folder)
        self.certificate = make_certificate(
            self.folder / "host", f"{NAMES},IP:{self.address}", self.authority
        )
        self.dns_queries = self.folder / "look-ups"
        self.dns_queries.touch()
        self.dns_queries.chmod(0o666)
        self.env = {
            "LD_PRELOAD": str(programs / "resolver.so"),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            "RESOLVER_ADDRESS": self.address,
            "RESOLVER_LOG": str(self.dns_queries),
        }

    def serve(self, *hosts, flags=(), env=None):
        """Starts a server that allows these hosts and trusts their CA."""
        allowed = [word for host in hosts for word in ("--allow-host", host)]
        env = {**self.env, "SSL_CERT_FILE": str(self.authority), **(env or {})}
        return self.start_server(*allowed, *flags, env=env)

    def listen(self, handler, tls=False, address=None, port=0):
        server = Listener((address or self.address, port), handler)
        server.port = server.server_address[1]
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate, self.certificate.with_name("key.pem"))
            server.socket = context.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.servers.append(server)
        return server

    def web(self, pages, **options):
        server = self.listen(WebHandler, **options)
        server.pages, server.requests = pages, []
        return server

    def git(self, root, token=None, **options):
        server = self.listen(git_server.Handler, **options)
        server.root, server.token, server.redirect, server.logins = root, token, None, []
        server.proceed = threading.Event()
        server.proceed.set()
        return server

    def tcp(self, talk, **options):
        """Calls `talk` with each connection."""
        return self.listen(lambda connection, *_: talk(connection), **options)

    def recorder(self, **options):
        """Keeps all that each connection sends."""

        def record(connection):
            server.received.append(b"".join(iter(lambda: connection.recv(65536), b"")))

        server = self.tcp(record, **options)
        server.received = []
        return server

    def upstream_proxy(self, login=None):
        """A proxy that forwards every host name to this test's address."""
        address = self.address

        class Handler(http.server.BaseHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def do_CONNECT(self):
                self.server.asked.append(f"{self.command} {self.path}")
                self.send_response(200 if self.headers["Proxy-Authorization"] == login else 407)
                self.send_header("X-Login", self.headers["Proxy-Authorization"])
                self.send_header("Content-Encoding", "br")
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(b"forwarded")
                elif self.headers["Proxy-Authorization"] == login:
                    port = int(self.path.rpartition(":")[2])
                    with socket.create_connection((address, port)) as onward:
                        relay(self.connection, onward)

            do_GET = do_CONNECT

        server = self.listen(Handler, address="127.0.0.1")
        server.asked = []
        return server

    def audit(self, *flags, count=0):
        """Waits until the log has this many connections, and returns them."""

        def read():
            done = self.host.run("audit", "--json", "--kind=egress", *flags)
            assert done.returncode == 0, done.stderr
            entries = [json.loads(line) for line in done.stdout.splitlines()]
            return len(entries) >= count and [entries]

        return eventually(read, f"the log has {count} entries")[0]

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.socket.close()
