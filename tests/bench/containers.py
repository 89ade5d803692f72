"""The Docker backend beside Docker's own client. It runs under scripts/with-engine."""

import os
import subprocess

from rig import report, take_turns, timed
from starts import first_result

# The engine keeps cleaning up after it replies.
COOLDOWN_S = 0.3


def until_output(*words):
    """The clock stops at the output; the container's removal is not counted against it."""
    process = None

    def first_line():
        nonlocal process
        process = subprocess.Popen(
            ["docker", *words, "bash", "-c", "echo ok"], stdout=subprocess.PIPE
        )
        assert process.stdout.readline() == b"ok\n"

    elapsed = timed(first_line)
    process.communicate()
    return elapsed


def bench_docker(rig):
    if not (image := os.environ.get("TEST_IMAGE")):
        print(
            "| Docker: skipped, as it needs `scripts/with-engine docker scripts/bench` | | | | | |"
        )
        return
    with rig.server("--backend=docker", f"--image={image}", "--pool=0") as server:
        cold = take_turns(
            lambda: first_result(server, server.echo),
            lambda: until_output("run", "--rm", "--pull=never", "--network=none", image),
            rig.few(5),
            COOLDOWN_S,
        )
        report("Cold: create, then first bash output", "`docker run`", cold, 1.1)
        sandbox = server.create()
        calls = take_turns(
            lambda: server.echo(sandbox_id=sandbox),
            lambda: until_output("exec", f"sandpit-{sandbox}"),
            rig.few(2),
            turn=10,
        )
        report("A trivial bash call", "`docker exec`", calls, 0.1)
