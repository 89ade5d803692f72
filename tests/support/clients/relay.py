"""Lets clients that each start their own server share one, in turn.

relay.py SOCKET SERVER   starts the server, and listens
relay.py SOCKET          stands in for the server
"""

import os
import select
import socket
import subprocess
import sys


def pump(routes):
    """Copies between descriptors until one of them ends."""
    while True:
        for source in select.select(list(routes), [], [])[0]:
            data = os.read(source, 65536)
            if not data:
                return
            os.write(routes[source], data)


def main(path, server=None):
    endpoint = socket.socket(socket.AF_UNIX)
    if not server:
        endpoint.connect(path)
        pump({0: endpoint.fileno(), endpoint.fileno(): 1})
        return

    process = subprocess.Popen([server], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    endpoint.bind(path)
    endpoint.listen()
    print("listening", flush=True)
    while True:
        with endpoint.accept()[0] as client:
            pump(
                {client.fileno(): process.stdin.fileno(), process.stdout.fileno(): client.fileno()}
            )


main(*sys.argv[1:])
