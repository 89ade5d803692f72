"""The time from start to the first result."""

import os
import shutil
import subprocess
import threading
import time
from itertools import chain

from harness import SYSTEM_PATH
from rig import (
    encode_call,
    p50,
    report,
    report_amount,
    sample,
    structured_result,
    take_turns,
    timed,
    until_first_output,
)

BWRAP = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev"
BASH_IN_BWRAP = [*BWRAP.split(), "bash", "-c", "echo ok"]
PYTHON = ["/usr/bin/python3", "-c", "print('ok')"]
NODE = ["node", "-e", "console.log('ok')"]
BURST, BURST_COOLDOWN_S = 100, 2

# The kernel tears namespaces down after their last process has gone. This keeps one side's
# leftovers out of the other's time, and lets the pool refill.
COOLDOWN_S = 0.1


def first_result(server, call):
    start = time.perf_counter()
    call(sandbox_id=(sandbox := server.create()))
    elapsed = time.perf_counter() - start
    server.delete(sandbox)
    return elapsed


def take_cold_turns(server, language, code, peer, rounds):
    def run(**arguments):
        facts = server.call("run_code", language=language, code=code, **arguments)
        assert (facts.get("result"), facts["stdout"]) in (("2", ""), (None, "ok\n")), facts

    sample(lambda: first_result(server, run), 3, 1)  # time for Python's start image to be made
    return take_turns(
        lambda: first_result(server, run), lambda: until_first_output(*peer), rounds, COOLDOWN_S
    )


def bench_cold(rig):
    cases = (
        (
            "bash output",
            "bash",
            "echo ok",
            "bubblewrap",
            BASH_IN_BWRAP,
            0.9,
        ),
        ("Python result", "python", "1 + 1", "`python3 -c`", PYTHON, 0.8),
        ("JavaScript result", "javascript", "1 + 1", "`node -e`", NODE, 1.3),
    )
    for what, language, code, peer, argv, target in cases:
        with rig.server("--pool=0") as server:
            seconds = take_cold_turns(server, language, code, argv, rig.rounds)
        report(f"No pool: create, then first {what}", peer, seconds, target)


def bench_preload(rig):
    peer = [*PYTHON[:2], f"import pandas; {PYTHON[2]}"]
    with rig.server("--pool=0", "--preload=pandas") as server:
        seconds = take_cold_turns(server, "python", "import pandas; 1 + 1", peer, rig.few(5))
    report("The same with `--preload pandas`, to `import pandas`", "`python3 -c`", seconds, 0.1)


def our_burst(server):
    """Sends every create at once, and each cell as soon as its sandbox exists."""
    start, sandboxes, finished = time.perf_counter(), [], []
    server.send(b"".join(encode_call("create_sandbox", i) for i in range(BURST)))
    while len(finished) < BURST:
        result = structured_result(server.process.stdout.readline())
        if "result" in result:
            assert result["result"] == "2", result
            finished.append(time.perf_counter() - start)
        else:
            sandboxes.append(result["sandbox_id"])
            serial = BURST + len(sandboxes)
            server.send(encode_call("run_code", serial, sandbox_id=sandboxes[-1], code="1 + 1"))
    for sandbox in sandboxes:
        server.delete(sandbox)
    return finished


def peer_burst():
    argv = [shutil.which("bwrap"), *BWRAP.split()[1:], *PYTHON]
    reader, writer = os.pipe()
    start, finished = time.perf_counter(), []
    actions = [(os.POSIX_SPAWN_DUP2, writer, 1)]

    def collect():
        for _ in range(BURST):
            assert os.read(reader, 3) == b"ok\n"
            finished.append(time.perf_counter() - start)

    (collector := threading.Thread(target=collect)).start()
    for pid in [os.posix_spawn(argv[0], argv, {}, file_actions=actions) for _ in range(BURST)]:
        os.waitpid(pid, 0)
    os.close(writer)
    collector.join()
    os.close(reader)
    return finished


def bench_burst(rig):
    with rig.server(f"--max-sandboxes={BURST}") as server:
        first = sample(lambda: our_burst(server), 1, BURST_COOLDOWN_S)
        bursts = take_turns(lambda: our_burst(server), peer_burst, rig.few(20), BURST_COOLDOWN_S)
    peer, totals = f"{BURST} of `bwrap … python3`", [list(map(max, each)) for each in bursts]
    report(f"{BURST} creates at once, to the last Python result", peer, totals, 0.5)
    report("The same, to each one's own result", peer, [[*chain(*each)] for each in bursts])
    report_amount("A new state directory's first burst", max(first[0]) / p50(totals[1]), "")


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
