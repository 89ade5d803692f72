"""The harness's client, for a server on HTTP."""

import contextlib
import http.client
import itertools
import json
import queue
import re
import socket
import threading
from urllib.parse import urlsplit

from harness import HANG_TIMEOUT_S, MODERN_META, Server, eventually

HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


def rpc(method, params=None, request_id=1):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params or {}}


def bash_call(code, sandbox, request_id=1, **meta):
    arguments = {"language": "bash", "code": code, "sandbox_id": sandbox}
    return rpc(
        "tools/call", {"name": "run_code", "arguments": arguments, "_meta": meta}, request_id
    )


def as_modern(message):
    """Returns the message in the modern protocol revision, and its headers."""
    params = {**message["params"], "_meta": {**message["params"].get("_meta", {}), **MODERN_META}}
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": message["method"]}
    return {**message, "params": params}, {**headers, "Mcp-Name": params.get("name")}


def messages_in(response):
    if response.getheader("Content-Type") == "text/event-stream":
        yield from (json.loads(line[5:]) for line in response if line.startswith(b"data:"))
    elif body := response.read():
        yield json.loads(body)


class Caller(Server):
    """One principal's view, with a connection for each message."""

    def __init__(self, server, token):
        self.url, self.log, self.backend = server.url, server.log, server.backend
        self.headers = {**HEADERS, "Authorization": token and f"Bearer {token}"}
        self.ids, self.incoming, self.unclaimed = itertools.count(1), queue.Queue(), []
        self.tls = None

    def connect(self):
        place = urlsplit(self.url).netloc
        if self.tls:
            return http.client.HTTPSConnection(place, timeout=HANG_TIMEOUT_S, context=self.tls)
        return http.client.HTTPConnection(place, timeout=HANG_TIMEOUT_S)

    def begin(self, body, headers=None, method="POST", path="/mcp"):
        """A header of None is left out."""
        sent = {k: v for k, v in {**self.headers, **(headers or {})}.items() if v}
        connection = self.connect()
        connection.request(
            method, path, json.dumps(body) if isinstance(body, (dict, list)) else body, sent
        )
        return connection

    def post(self, *args, **options):
        """The response, with its `messages`."""
        with contextlib.closing(self.begin(*args, **options)) as connection:
            response = connection.getresponse()
            response.messages = list(messages_in(response))
            return response

    def get(self, path, headers=None):
        with contextlib.closing(self.begin(None, headers, "GET", path)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def raw(self, text):
        address = urlsplit(self.url)
        stream = socket.create_connection((address.hostname, address.port), HANG_TIMEOUT_S)
        stream.sendall(text.encode())
        return stream

    def head(self, length):
        lines = (f"{name}: {value}\r\n" for name, value in self.headers.items() if value)
        return f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{''.join(lines)}\r\n"

    def send(self, message):
        def carry():
            with (
                contextlib.suppress(OSError, http.client.HTTPException),
                contextlib.closing(connection),
            ):
                for each in messages_in(connection.getresponse()):
                    self.incoming.put(json.dumps(each).encode())

        connection = self.begin(message)
        threading.Thread(target=carry, daemon=True).start()

    def metric(self, series):
        found = re.search(f"^{re.escape(series)} (.*)", self.get("/metrics")[1], re.MULTILINE)
        return float(found[1]) if found else 0


def start(serve, *flags, **options):
    server = serve("--http=127.0.0.1:0", *flags, **options)

    def find_url():
        assert server.process.poll() is None, server.log.read_text()
        return re.search(r"(https?)://\S+:(\d+)/mcp", server.log.read_text())

    def close():
        server.process.terminate()
        return server.process.wait(HANG_TIMEOUT_S)

    server.close = close
    scheme, port = eventually(find_url, "it listens").groups()
    server.url = f"{scheme}://127.0.0.1:{port}/mcp"
    return server
