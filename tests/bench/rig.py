"""A minimal MCP client, timing helpers, and the rows of the results table."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness import SYSTEM_PATH

HEADING = """| Work | sandpit p50 / p99, ms | Beside | Its p50 / p99, ms | Ratio | Target |
|---|--:|---|--:|--:|--:|"""


def encode(method, serial=1, /, **params):
    message = {"jsonrpc": "2.0", "id": serial, "method": method, "params": params}
    return json.dumps(message).encode() + b"\n"


def encode_call(tool, serial=1, /, **arguments):
    return encode("tools/call", serial, name=tool, arguments=arguments)


def structured_result(line):
    result = json.loads(line)["result"]
    if result["isError"]:
        raise SystemExit(result["content"][0]["text"])
    return result["_meta"]["sandpit/result"]


class Server:
    def __init__(self, argv, env, stderr=None):
        env = {**os.environ, "PATH": SYSTEM_PATH, **env}
        self.process = subprocess.Popen(
            argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
        )

    def send(self, request):
        self.process.stdin.write(request)
        self.process.stdin.flush()

    def exchange(self, request):
        self.send(request)
        return self.process.stdout.readline()

    def call(self, tool, /, **arguments):
        return structured_result(self.exchange(encode_call(tool, **arguments)))

    def time_call(self, tool, expected, /, **arguments):
        """Times a call from the request's first byte to the reply's last, and checks the
        result's fields."""
        request = encode_call(tool, **arguments)
        start = time.perf_counter()
        line = self.exchange(request)
        elapsed = time.perf_counter() - start
        assert expected.items() <= structured_result(line).items(), line[:1000]
        return elapsed

    def create(self, **arguments):
        return self.call("create_sandbox", **arguments)["sandbox_id"]

    def delete(self, sandbox):
        self.call("kill", sandbox_id=sandbox, delete_files=True)

    def bash(self, code, **arguments):
        facts = self.call("run_code", language="bash", code=code, **arguments)
        assert facts["status"] in ("ok", "running"), facts
        return facts

    def echo(self, **arguments):
        return self.time_call(
            "run_code", {"stdout": "ok\n"}, language="bash", code="echo ok", **arguments
        )

    def add(self, code="1 + 1", **arguments):
        return self.time_call("run_code", {"result": "2"}, code=code, **arguments)

    def peak_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


@dataclass
class Rig:
    program: Path
    rounds: int
    share: Path  # an empty directory, on the same disk as the sandboxes

    @contextlib.contextmanager
    def server(self, *flags, env=None):
        with tempfile.TemporaryDirectory() as state:
            argv = [self.program, "serve", "--state-dir", state, f"--share={self.share}:rw", *flags]
            server = Server(argv, env or {})
            try:
                yield server
            finally:
                server.process.communicate()

    def few(self, divisor):
        """The number of rounds for a slow row."""
        return max(self.rounds // divisor, 3)


def until_first_output(*argv):
    """The clock stops at the output; the program's exit is not counted against it."""
    program = shutil.which(argv[0])
    reader, writer = os.pipe()
    start = time.perf_counter()
    pid = os.posix_spawn(program, argv, {}, file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)])
    os.close(writer)
    output = os.read(reader, 100)
    elapsed = time.perf_counter() - start
    os.close(reader)
    os.waitpid(pid, 0)
    assert output == b"ok\n", argv
    return elapsed


def timed(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def timed_after_sync(work, *arguments, **options):
    os.sync()  # so that one side does not pay for the other's writes
    return timed(work, *arguments, **options)


def sample(measure, rounds, pause=0):
    seconds = []
    for _ in range(rounds):
        if pause:
            time.sleep(pause)
        seconds.append(measure())
    return seconds


def take_turns(ours, peer, rounds, pause=0, turn=1):
    """Alternates the two sides so that both see the same machine load. Discards the warm-up
    rounds."""
    seconds = ([], [])
    for _ in range(rounds // turn + 1):
        for samples, measure in zip(seconds, (ours, peer)):
            samples += sample(measure, turn, pause)
    return [samples[turn:] for samples in seconds]


def p50(samples):
    return statistics.median(samples)


def p99(samples):
    return statistics.quantiles(samples, n=100, method="inclusive")[98]


def judge(value, target):
    return "" if target is None else f"{target:g}{'' if value <= target else ', missed'}"


def report(work, peer_name, seconds, target=None, by=p50):
    ours, peers = (f"{p50(each) * 1000:.2f} / {p99(each) * 1000:.2f}" for each in seconds)
    ratio = by(seconds[0]) / by(seconds[1])
    of = "" if by is p50 else f" of {'the best' if by is min else by.__name__}"
    shown = f"{ratio:.2f}" if ratio >= 0.095 else f"{ratio:.3f}"
    print(f"| {work} | {ours} | {peer_name} | {peers} | {shown}{of} | {judge(ratio, target)} |")


def report_amount(what, amount, unit, target=None):
    shown = f"{amount:,}" if isinstance(amount, int) else f"{amount:.2f}"
    print(f"| {what} | | | | {shown}{unit} | {judge(amount, target)} |")
