"""Many sandboxes, busy neighbours, and inputs of ten times the usual size."""

import json
import os
import time
from pathlib import Path

from rig import (
    encode_call,
    p99,
    report,
    report_amount,
    sample,
    structured_result,
    take_turns,
    timed,
)

IDLE_S = 5
GIGABYTE = 10**9


def process_tree(pid):
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [pid, *(each for child in children.split() for each in process_tree(int(child)))]


def pss_mib(pids):
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.partition("\nPss:")[2].split()[0]) for text in texts) / 1024


def cpu_seconds(pids):
    paths = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in paths) / 1e9


def bench_memory(rig):
    """Includes each sandbox's share of the server's memory."""
    with rig.server("--pool=0", "--no-standby", "--max-sandboxes=100") as server:
        sandboxes = [server.create() for _ in range(100)]
        for what, call, target in (
            ("An idle sandbox's memory", server.echo, 1),
            ("The same, with Python", server.add, 8),
        ):
            for sandbox in sandboxes:
                call(sandbox_id=sandbox)
            time.sleep(1)
            report_amount(what, pss_mib(process_tree(server.process.pid)) / 100, " MiB", target)


def bench_many_sandboxes(rig):
    """The two sides cannot alternate, because a thousand sandboxes also slow the kernel."""

    def create():
        start = time.perf_counter()
        sandbox = server.create()
        elapsed = time.perf_counter() - start
        server.delete(sandbox)
        return elapsed

    def grow_and_measure(count):
        while len(sandboxes) < count:
            sandboxes.append(server.create())
            server.echo(sandbox_id=sandboxes[-1])
        os.sync()
        time.sleep(2)
        calls = sample(lambda: server.echo(sandbox_id=sandboxes[0]), rig.rounds * 25)
        return calls, sample(create, rig.few(2), 0.1)

    with rig.server("--pool=0", "--max-sandboxes=1001") as server:
        sandboxes = []
        few, many = grow_and_measure(10), grow_and_measure(1000)
        report("A call, among 1,000 live sandboxes", "among 10", (many[0], few[0]), 1.2)
        report("A create, among 1,000", "among 10", (many[1], few[1]), 1.5)
        time.sleep(2)
        pids = process_tree(server.process.pid)
        before = cpu_seconds(pids)
        time.sleep(IDLE_S)
        used = (cpu_seconds(pids) - before) / IDLE_S
        report_amount("1,000 idle sandboxes and their server", used * 100, "% of a core", 2)
        for sandbox in sandboxes:
            server.delete(sandbox)


def calls_during(server, sandbox, request):
    """Times calls until the other request, which has another id, is answered."""
    seconds, is_over = [], False
    echo = encode_call("run_code", sandbox_id=sandbox, language="bash", code="echo ok")
    server.send(json.dumps({**json.loads(request), "id": 2}).encode() + b"\n")
    while not is_over:
        time.sleep(0.002)
        start = time.perf_counter()
        line = server.exchange(echo)
        if is_over := json.loads(line)["id"] == 2:
            structured_result(line)
            line = server.process.stdout.readline()
        else:
            seconds.append(time.perf_counter() - start)
        assert structured_result(line)["stdout"] == "ok\n"
    return seconds


def bench_neighbours(rig):
    with (rig.share / "large").open("wb") as file:
        file.writelines(os.urandom(GIGABYTE // 100) for _ in range(100))
    with rig.server() as server:
        quiet, busy = server.create(), server.create()
        copy = {"sandbox_id": busy, "path": "large", "overwrite": True}
        flood = {"sandbox_id": busy, "language": "bash", "code": "yes", "timeout_s": 2}
        for work, request in (
            ("1 GB copy in", encode_call("copy_files", direction="in", host_path="large", **copy)),
            ("1 GB copy out", encode_call("copy_files", direction="out", host_path="b", **copy)),
            ("output flood", encode_call("run_code", **flood)),
        ):
            seconds = ([], [])
            for _ in range(3):
                os.sync()
                seconds[1].extend(sample(lambda: server.echo(sandbox_id=quiet), rig.rounds, 0.002))
                seconds[0].extend(calls_during(server, quiet, request))
                (rig.share / "b").unlink(missing_ok=True)
            report(f"A call during another sandbox's {work}", "at rest", seconds, 10, p99)


def bench_growth(rig):
    """A ratio of 10 is linear."""

    def listing(count):
        server.bash(f"mkdir {count}; seq -f '{count}/%.0f' {count} | xargs touch")
        return lambda: timed(server.call, "read_file", path=str(count))

    def code(language, line):
        def of_size(size):
            text = line * (size // len(line))
            return lambda: server.time_call(
                "run_code", {"status": "ok"}, language=language, code=text
            )

        return of_size

    def long_line(size):
        printing = f"import sys; sys.stdout.write('x' * {size});"
        return lambda: server.time_call("run_code", {"truncated": True}, code=printing)

    with rig.server() as server:
        for work, measure, size in (
            ("List a folder of 100,000 entries", listing, 10**5),
            ("10 MB of Python", code("python", f"x = '{'x' * 93}'\n"), 10**7),
            ("10 MB of bash", code("bash", f"x='{'x' * 95}'\n"), 10**7),
            ("A 100 MB line of output", long_line, 10**8),
        ):
            seconds = take_turns(measure(size), measure(size // 10), rig.few(40), 0.1)
            report(work, "a tenth of it", seconds)

    with rig.server() as server:
        seconds = sample(server.add, 10_000)
        time.sleep(0.5)  # wait for a new standby
        before = pss_mib(process_tree(server.process.pid))
        later = sample(server.add, 90_000)[-10_000:]
        time.sleep(0.5)
        report("The last 10,000 of 100,000 calls", "the first", (later, seconds))
        report_amount(
            "The memory gained", pss_mib(process_tree(server.process.pid)) - before, " MiB"
        )
