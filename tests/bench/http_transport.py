"""The HTTP transport: compared with stdio, and with many clients."""

import contextlib
import selectors
import socket
import time

from harness import eventually
from rig import Server, encode_call, report, report_amount, structured_result, take_turns
from scale import pss_mib

CLIENTS = 200


def token_of(number):
    return f"token-{number:026}"


class Connection(Server):
    """The rig's calls, over one connection that is kept alive."""

    def __init__(self, port, number):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.head = (
            f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token_of(number)}\r\n"
            "Content-Type: application/json\r\nAccept: application/json\r\n"
            "Content-Length: %d\r\n\r\n"
        ).encode()

    def send(self, request):
        self.socket.sendall(self.head % len(request) + request)

    def receive(self):
        assert self.input.readline().startswith(b"HTTP/1.1 200")
        headers = dict(line.split(b": ", 1) for line in iter(self.input.readline, b"\r\n"))
        return self.input.read(int(headers[b"Content-Length"]))

    def exchange(self, request):
        self.send(request)
        return self.receive()


@contextlib.contextmanager
def serve(rig, *more_flags, env=None):
    (tokens := rig.share / "tokens").write_text(
        "".join(f"user{n} {token_of(n)}\n" for n in range(CLIENTS))
    )
    flags = ["--http=127.0.0.1:0", f"--token-file={tokens}", f"--max-sandboxes={CLIENTS}"]
    with (log := rig.share / "log").open("w") as stderr:
        server = Server(
            [rig.program, "serve", f"--state-dir={rig.share}/state", *flags, *more_flags],
            env or {},
            stderr,
        )
    try:
        line = eventually(lambda: log.read_text().partition("/mcp")[0], "it listens")
        yield server, int(line.rpartition(":")[2])
    finally:
        server.process.terminate()
        assert server.process.wait() == 0


def call_together(clients, rounds):
    """Each client always has a call in flight, and checks that the reply is to that call."""

    def ask(number):
        clients[number].send(encode_call("run_code", sandbox_id="own", code=f"me, {left[number]}"))

    left = [rounds] * len(clients)
    with selectors.DefaultSelector() as waiting:
        for number, client in enumerate(clients):
            waiting.register(client.socket, selectors.EVENT_READ, number)
            ask(number)
        while waiting.get_map():
            for key, _ in waiting.select():
                facts = structured_result(clients[key.data].receive())
                assert facts["result"] == f"({key.data}, {left[key.data]})", facts
                left[key.data] -= 1
                if left[key.data]:
                    ask(key.data)
                else:
                    waiting.unregister(key.fileobj)


def bench_http(rig):
    with serve(rig) as (server, port), rig.server() as peer:
        clients = []
        for number in range(CLIENTS):
            clients.append(Connection(port, number))
            clients[-1].create(name="own")
            clients[-1].call("run_code", sandbox_id="own", code=f"me = {number}")
        call_together(clients, rig.rounds)  # warm up the caches
        before, began = pss_mib([server.process.pid]), time.perf_counter()
        call_together(clients, rig.rounds)
        rate = CLIENTS * rig.rounds / (time.perf_counter() - began)
        gained = pss_mib([server.process.pid]) - before

        time.sleep(1)
        seconds = take_turns(
            lambda: clients[0].add(sandbox_id="own"), peer.add, rig.rounds * 5, turn=50
        )
        report(f"A trivial Python cell over HTTP, among {CLIENTS} clients", "stdio", seconds, 3)
        report_amount("Calls a second, with all of them calling at once", round(rate), "")
        report_amount("The server's memory then", before, " MiB")
        report_amount(f"What it gained in {CLIENTS * rig.rounds:,} calls", gained, " MiB")
