"""Round trips to a sandbox that is running."""

import contextlib
import itertools
import subprocess
import sys
import time

from rig import encode, report, report_amount, take_turns, timed, until_first_output

TURN = 50


@contextlib.contextmanager
def jupyter_client(folder):
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", ip=str(folder / "socket"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(stderr=subprocess.DEVNULL)
    client = manager.blocking_client()
    client.start_channels()
    client.wait_for_ready()
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def time_kernel(client, code):
    """Stops the clock when the value arrives, so the kernel's later messages do not count."""
    start = time.perf_counter()
    client.execute(code)
    while client.get_iopub_msg()["msg_type"] != "execute_result":
        pass
    elapsed = time.perf_counter() - start
    client.get_shell_msg()
    while client.get_iopub_msg()["content"].get("execution_state") != "idle":
        pass
    return elapsed


def bench_python(rig):
    names = map("".join, itertools.product("abcdefghij", repeat=6))
    same, call, novel = lambda: "1 + 1", lambda: "abs(-2)", lambda: f"{next(names)} = 1; 1 + 1"
    with rig.server() as server, jupyter_client(rig.share) as client:
        for work, code, pace, target in (
            ("A trivial Python cell", same, (rig.rounds * 5, 0, TURN), 0.1),
            ("The same, with a call to validate", call, (rig.rounds * 5, 0, TURN), None),
            ("The same, new code each time", novel, (rig.rounds * 5, 0, TURN), None),
            ("The same, 0.1 s apart", novel, (rig.few(2), 0.1), None),
        ):
            seconds = take_turns(
                lambda c=code: server.add(c()), lambda c=code: time_kernel(client, c()), *pace
            )
            report(work, "ipykernel", seconds, target)


def spawn_bash():
    return until_first_output("bash", "-c", "echo ok")


def bench_bash(rig):
    with rig.server() as server:
        for work, pace, target in (
            ("A trivial bash call", (rig.rounds * 5, 0, TURN), 0.5),
            ("The same, 0.1 s apart", (rig.few(2), 0.1), None),
        ):
            report(work, "`bash -c`", take_turns(server.echo, spawn_bash, *pace), target)


def bench_small_files(rig):
    content, ping = ("x" * 63 + "\n") * 64, encode("ping")
    paths = (f"file-{i}" for i in itertools.count())

    def write_and_read(path):
        writing = server.time_call("write_file", {"size": 4096}, path=path, content=content)
        return writing + server.time_call("read_file", {"content": content}, path=path)

    with rig.server() as server:
        for work, path, target in (
            ("`write_file`, then `read_file`, 4 KiB", lambda: next(paths), 5),
            ("The same, replacing the file", lambda: "file", None),
        ):
            seconds = take_turns(
                lambda p=path: write_and_read(p()),
                lambda: timed(server.exchange, ping) + timed(server.exchange, ping),
                rig.rounds * 5,
                turn=TURN,
            )
            report(work, "two pings", seconds, target)
        report_amount("`tools/list`", len(server.exchange(encode("tools/list"))), " bytes", 14000)
