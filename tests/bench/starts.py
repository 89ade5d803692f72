"""The time from start to the first result."""

import os
import subprocess
import time

from harness import SYSTEM_PATH
from rig import p50, p99, report, report_amount, take_turns, timed, until_first_output

BWRAP = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev bash -c"

# The kernel tears namespaces down after their last process has gone. This keeps one side's
# leftovers out of the other's time, and lets the pool refill.
COOLDOWN_S = 0.1


def first_result(server, call):
    start = time.perf_counter()
    call(sandbox_id=(sandbox := server.create()))
    elapsed = time.perf_counter() - start
    server.delete(sandbox)
    return elapsed


def bench_cold(rig):
    with rig.server("--pool=0") as server:
        seconds = take_turns(
            lambda: first_result(server, server.echo),
            lambda: until_first_output(*BWRAP.split(), "echo ok"),
            rig.rounds,
            COOLDOWN_S,
        )
    report("Cold: create, then first bash output", "bubblewrap", seconds, 1)
    report_amount("Its p99 over its p50", p99(seconds[0]) / p50(seconds[0]), "", 3)


def bench_warm(rig):
    env = {"PATH": SYSTEM_PATH}
    with rig.server() as server:
        seconds = take_turns(
            lambda: first_result(server, server.add),
            lambda: timed(subprocess.run, ["python3", "-c", "pass"], env=env, check=True),
            rig.rounds,
            COOLDOWN_S,
        )
    report("Warm: create, then first Python result", "`python3 -c pass`", seconds, 0.2)


def bench_run(rig):
    def whole(*argv):
        def run():
            env = {**os.environ, "HOME": str(rig.share), "XDG_STATE_HOME": ""}
            assert subprocess.check_output([*argv, "-c", "echo ok"], cwd=work, env=env) == b"ok\n"

        return lambda: timed(run)

    (work := rig.share / "work").mkdir()
    ours = whole(rig.program, "run", "-l", "bash")
    seconds = take_turns(ours, whole("srt"), rig.few(5), COOLDOWN_S)
    report("`sandpit run`, the whole process", "`srt`", seconds, 0.1)
