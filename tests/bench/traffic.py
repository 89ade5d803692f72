"""Bulk transfers out of a sandbox and into one, by curl's own clock."""

import shlex
import subprocess
import sys

from downloads import Downloads
from rig import report, report_amount, take_turns

CURL = ["curl", "-sSfo", "/dev/null", "-w", "%{size_download} %{time_total}"]

SENDER = f"""
import socket
listener, piece = socket.create_server(("127.0.0.1", 0)), bytes(1_000_000)
print(listener.getsockname()[1], "listens", flush=True)
while True:
    with listener.accept()[0] as client:
        client.recv(65536)
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
        for _ in range({Downloads.SIZE} // len(piece)):
            client.sendall(piece)
"""


def seconds_in(curls_report):
    size, elapsed = curls_report.split()
    assert int(size) == Downloads.SIZE
    return float(elapsed)


def fetch(*arguments):
    return seconds_in(subprocess.check_output([*CURL, *arguments]))


def bench_ports(rig):
    with (
        rig.server() as server,
        subprocess.Popen([sys.executable, "-c", SENDER], stdout=subprocess.PIPE) as sender,
    ):
        direct = f"http://127.0.0.1:{int(sender.stdout.readline().split()[0])}"
        started = server.call("run_code", code=SENDER, background=True, until="listens")
        url = server.call("expose_port", port=int(started["stdout"].split()[0]))["url"]
        try:
            seconds = take_turns(lambda: fetch(url), lambda: fetch(direct), rig.few(20), 0.1)
        finally:
            sender.kill()
    report("500 MB through `expose_port`", "loopback", seconds, 2)


def bench_downloads(rig):
    """The direct download is limited only by the CPUs."""
    downloads = Downloads(rig.share)
    with rig.server(*downloads.flags, env=downloads.env) as server:
        for work, arguments in (
            ("Download 500 MB over HTTP", [downloads.plain]),
            ("The same, ignoring the proxy", ["--noproxy", "*", downloads.plain]),
            ("The same, over HTTPS", [downloads.secure]),
            ("The same, from a secret's host", [downloads.watched]),
        ):
            seconds = take_turns(
                lambda a=arguments: seconds_in(server.bash(shlex.join([*CURL, *a]))["stdout"]),
                lambda a=arguments: fetch(*a, "--cacert", downloads.certificate),
                rig.few(20),
                0.1,
            )
            report(work, "direct", seconds)
        report_amount("The server's memory at its peak", server.peak_mib(), " MiB")
