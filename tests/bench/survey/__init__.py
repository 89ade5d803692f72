"""Every operation through every interface, beside the plain tool for the same job, with a small
input and one 100 times as large. The inputs are this machine's own Python sources."""

import dataclasses
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from http_transport import Connection, serve, token_of
from rig import Server, p50, take_turns

from survey import cli, e2b, mcp
from survey.inputs import FACTOR, Inputs, Setting

HEADING = """
| Operation | Through | Beside | Small, ms | Ratio | Large, ms | Ratio | Growth |
|---|---|---|--:|--:|--:|--:|--:|"""


def measure(setting, interface, case):
    """A case takes the setting and a scale, and returns what times sandpit and what times its
    peer. Its docstring has its name and its peer's."""
    name, peer = case.__doc__.rsplit(", beside ", 1)
    medians = []
    for scale in (1, FACTOR):
        setting.sandbox = setting.server.create()
        sides = case(setting, scale)
        medians.append(sides and list(map(p50, take_turns(*sides, setting.rig.few(40)))))
        for sandbox in setting.server.call("list_sandboxes")["sandboxes"]:
            if sandbox["state"] == "running":  # ext4 is slow to reuse inodes, so the files stay
                setting.server.call("kill", sandbox_id=sandbox["sandbox_id"])
    if not all(medians):
        return 0, f"| {name} | {interface} | skipped, as the sandbox lacks the program | | | | | |"
    (small, _), (large, _) = medians
    figures = " | ".join(f"{ours * 1000:.1f} | {ours / its:.2f}" for ours, its in medians)
    row = f"| {name} | {interface} | {peer.rstrip('.')} | {figures} | {large / small:.0f} |"
    print(row, file=sys.stderr)  # progress, as the table is sorted
    return max(ours / its for ours, its in medians), row


def run_cases(setting, interface, cases):
    wanted = os.environ.get("SURVEY", "")
    return [
        measure(setting, interface, case)
        for case in cases
        if re.search(wanted, f"{interface} {case.__name__}")
    ]


def measure_all(rig, state):
    image = os.environ.get("TEST_IMAGE")
    backend = ["--backend=docker", f"--image={image}"] if image else []
    inputs = Inputs(rig.share)
    flags = [*backend, f"--share={rig.share}:rw", "--max-output=4000000", *inputs.registry.flags]
    common = [f"--state-dir={state}", *backend]

    server = Server([rig.program, "serve", common[0], *flags], inputs.registry.env)
    setting = Setting(rig, inputs, server, common)
    rows = run_cases(setting, "stdio", mcp.CASES) + run_cases(setting, "CLI", cli.CASES)
    server.process.communicate()

    private = dataclasses.replace(rig, share=Path(state).parent)  # for the token file
    with serve(private, "--e2b-api", common[0], *flags, env=inputs.registry.env) as (_, port):
        setting = Setting(rig, inputs, Connection(port, 0), common)
        rows += run_cases(setting, "HTTP", mcp.CASES)
        with e2b.Sdk(port, token_of(0)) as setting.sdk:
            rows += run_cases(setting, "E2B", e2b.CASES)
    subprocess.run([rig.program, "gc", *common, "--retention=1"], capture_output=True, check=False)
    return rows


def bench_survey(rig):
    """Runs on Docker under scripts/with-engine. SURVEY='stdio copy|E2B' selects rows."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as private:
        rows = measure_all(rig, f"{private}/state")
    print(HEADING, *(row for _, row in sorted(rows, reverse=True)), sep="\n")
