"""Servers on loopback that send 500 MB as fast as they can."""

import os
import socket
import ssl
import threading

from git_server import make_certificate

ADDRESS = "127.0.0.2"


class Downloads:
    SIZE = 500_000_000

    def __init__(self, folder):
        self.certificate = make_certificate(folder, f"IP:{ADDRESS}")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, folder / "key.pem")
        hosts = [self.listen(None), self.listen(context), self.listen(context)]
        self.plain, self.secure, self.watched = (
            f"{scheme}://{host}" for scheme, host in zip(("http", "https", "https"), hosts)
        )
        self.flags = [*(f"--allow-host={host}" for host in hosts), f"--secret=TOKEN@{hosts[2]}"]
        self.env = {"TOKEN": os.urandom(20).hex(), "SSL_CERT_FILE": str(self.certificate)}

    def listen(self, context):
        listener = socket.create_server((ADDRESS, 0))
        threading.Thread(target=self.serve, args=(listener, context), daemon=True).start()
        return f"{ADDRESS}:{listener.getsockname()[1]}"

    def serve(self, listener, context):
        piece = os.urandom(1_000_000)
        while True:
            connection = listener.accept()[0]
            with context.wrap_socket(connection, True) if context else connection as client:
                client.recv(65536)
                try:
                    client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % self.SIZE)
                    for _ in range(self.SIZE // len(piece)):
                        client.sendall(piece)
                except OSError:
                    continue
