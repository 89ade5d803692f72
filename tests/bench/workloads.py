"""Ordinary programs, inside a sandbox and on the host. Each side's own shell times them."""

import os
import shutil
import subprocess
from pathlib import Path

from harness import SYSTEM_PATH
from rig import report, take_turns

SOURCE = Path(__file__).parents[2] / "src"

GROUP_BY = """
import numpy, pandas
random = numpy.random.default_rng(1)
rows = 5_000_000
frame = pandas.DataFrame({"key": random.integers(0, 10_000, rows), "value": random.random(rows)})
for _ in range(5):
    frame.groupby("key").value.agg(["sum", "mean", "max"])
"""

SMALL_FILES = """
import pathlib, shutil
paths = [pathlib.Path(f"small/d{i % 100}/f{i}") for i in range(10_000)]
for path in paths[:100]:
    path.parent.mkdir(parents=True)
for path in paths:
    path.write_bytes(b"x" * 1000)
assert sum(len(path.read_bytes()) for path in paths) == 10_000_000
shutil.rmtree("small")
"""

COMMANDS = (
    ("A pandas group-by", "python3 group_by.py", 1.05),
    ("A C build", "cc -O2 -D_GNU_SOURCE -Isrc -c src/{base,wire}/*.c", 1.15),
    ("10,000 small files", "python3 small_files.py", 1.15),
)


def seconds_between(stamps):
    start, end = map(float, stamps.split())
    return end - start


def bench_workloads(rig):
    shutil.copytree(SOURCE, rig.share / "work/src")
    (rig.share / "work/group_by.py").write_text(GROUP_BY)
    (rig.share / "work/small_files.py").write_text(SMALL_FILES)
    env = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8"}

    def inside(script):
        os.sync()
        return seconds_between(server.bash(script)["stdout"])

    def outside(script):
        os.sync()
        argv = ["bash", "-c", script]
        return seconds_between(subprocess.check_output(argv, cwd=rig.share / "work", env=env))

    with rig.server() as server:
        server.call("copy_files", direction="in", host_path="work", path="/workspace")
        for work, command, target in COMMANDS:
            script = f"echo $EPOCHREALTIME; {command} >&2 && echo $EPOCHREALTIME"
            seconds = take_turns(
                lambda s=script: inside(s), lambda s=script: outside(s), rig.few(20)
            )
            report(work, "the host", seconds, target, by=min)
