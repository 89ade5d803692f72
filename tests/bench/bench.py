"""Times sandpit, through real MCP messages, beside its peers in the same run.

The two sides of each row take turns, so that both meet the same load on the machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

BWRAP = [
    "bwrap",
    "--unshare-all",
    "--ro-bind",
    "/",
    "/",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
    "bash",
    "-c",
]

# The kernel tears namespaces down after their last process has gone. This keeps one side's
# leftovers out of the other's time.
SETTLE_S = 0.06


class Server:
    def __init__(self, program, state):
        self.process = subprocess.Popen(
            [program, "serve", "--state-dir", state],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def call(self, tool, **arguments):
        params = {"name": tool, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        os.write(self.process.stdin.fileno(), json.dumps(request).encode() + b"\n")
        result = json.loads(self.process.stdout.readline())["result"]
        if result["isError"]:
            raise SystemExit(result["content"][0]["text"])
        return result["_meta"]["sandpit/result"]

    def echo(self, sandbox):
        facts = self.call("run_code", sandbox_id=sandbox, language="bash", code="echo ok")
        assert facts["stdout"] == "ok\n", facts

    def close(self):
        self.process.stdin.close()
        self.process.wait()


def until_first_output(argv):
    """The clock stops at the output; the program's exit is not counted against it."""
    argv = [shutil.which(argv[0]), *argv[1:]]
    reader, writer = os.pipe()
    start = time.perf_counter()
    pid = os.posix_spawn(argv[0], argv, {}, file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)])
    os.close(writer)
    output = os.read(reader, 100)
    elapsed = time.perf_counter() - start
    os.close(reader)
    os.waitpid(pid, 0)
    assert output == b"ok\n", argv
    return elapsed


def cold_start(server):
    start = time.perf_counter()
    sandbox = server.call("create_sandbox")["sandbox_id"]
    server.echo(sandbox)
    elapsed = time.perf_counter() - start
    server.call("kill", sandbox_id=sandbox, delete_files=True)
    return elapsed


def warm_call(server, sandbox):
    start = time.perf_counter()
    server.echo(sandbox)
    return time.perf_counter() - start


def compare(work, ours, peer_name, peer, rounds, pause):
    times = ([], [])
    for _ in range(rounds + 1):
        for samples, measure in zip(times, (ours, peer)):
            time.sleep(pause)
            samples.append(measure() * 1000)

    p50 = [statistics.median(samples[1:]) for samples in times]
    p99 = [statistics.quantiles(samples[1:], n=100, method="inclusive")[98] for samples in times]
    print(
        f"| {work} | {p50[0]:.2f} / {p99[0]:.2f} | {peer_name} | {p50[1]:.2f} / {p99[1]:.2f} "
        f"| {p50[0] / p50[1]:.2f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandpit", default=Path(__file__).parents[2] / "build/sandpit")
    parser.add_argument("--rounds", type=int, default=200)
    args = parser.parse_args()
    if not shutil.which("bwrap"):
        raise SystemExit("The peer is missing: apt-get install bubblewrap")

    print(f"uid {os.getuid()}, {os.cpu_count()} cores, Linux {os.uname().release}\n")
    print("| Work | sandpit p50 / p99, ms | Peer | Peer p50 / p99, ms | Ratio of p50 |")
    print("|---|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as state:
        server = Server(args.sandpit, state)
        compare(
            "Create, then first bash output",
            lambda: cold_start(server),
            "bubblewrap",
            lambda: until_first_output([*BWRAP, "echo ok"]),
            args.rounds,
            SETTLE_S,
        )
        sandbox = server.call("create_sandbox")["sandbox_id"]
        compare(
            "A later bash call",
            lambda: warm_call(server, sandbox),
            "`bash -c`",
            lambda: until_first_output(["bash", "-c", "echo ok"]),
            args.rounds,
            0.002,
        )
        server.close()


if __name__ == "__main__":
    main()
