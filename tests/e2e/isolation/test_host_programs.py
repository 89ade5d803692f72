"""The host's programs print the same inside a sandbox as outside. docs/system.md explains the
kinds of difference that remain, none of which these arguments should meet."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import HANG_TIMEOUT_S

pytestmark = pytest.mark.needs("host")

# Those that need /etc or /sys. The slow run tries all the others too.
SAMPLE = {"chromium", "mvn", "R", "java", "lscpu", "groff", "man", "fpc", "dpkg-vendor", "fish"}

# Both sides run this, so the environment and the working directory are alike.
RUN_ALL = """
import json, subprocess, sys, tempfile
results = {}
for command in json.loads(sys.argv[1]):
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True,
            cwd=home, env={"PATH": "/usr/bin:/bin", "HOME": home, "LANG": "C.UTF-8"},
            errors="replace",
        )
        texts = [text.replace(home, "~") for text in (done.stdout, done.stderr)]
        results[command[0]] = [done.returncode, *texts]
print(json.dumps(results))
"""


def installed_commands():
    """Leaves out a program that is installed outside /usr, which a sandbox may not see."""
    lines = Path(__file__).with_name("host_programs.txt").read_text().splitlines()
    return [
        [f"/usr/bin/{name}", argument]
        for argument, *names in (line.split() for line in lines if not line.startswith("#"))
        for name in names
        if os.access(f"/usr/bin/{name}", os.X_OK)
        and os.path.realpath(f"/usr/bin/{name}").startswith("/usr/")
    ]


def run_outside(host, commands):
    """A network namespace makes sure that nothing is contacted."""
    unshare = ["unshare", "-Ucn" if host.uid else "-n"]
    argv = [*unshare, "/usr/bin/python3", "-c", RUN_ALL, json.dumps(commands)]
    return json.loads(subprocess.check_output(argv, timeout=HANG_TIMEOUT_S, **host.options()))


def run_inside(host, server, commands):
    server.call("write_file", path="run_all.py", content=RUN_ALL)
    server.output(f"/usr/bin/python3 run_all.py '{json.dumps(commands)}' >results.json")
    # read_file and a cell's output would both be cut short or masked.
    (path,) = host.state.glob("sandboxes/*/files/workspace/results.json")
    return json.loads(path.read_text())


def is_alike(outside, inside):
    """Lines from a pipeline come in any order, and a warning about the host may be missing."""
    status, stdout, stderr = outside
    return (
        inside[0] == status
        and sorted(inside[1].splitlines()) == sorted(stdout.splitlines())
        and set(inside[2].splitlines()) <= set(stderr.splitlines())
    )


@pytest.mark.parametrize("extent", ["sample", pytest.param("all", marks=pytest.mark.slow)])
def test_programs_print_the_same_inside(host, server, extent):
    commands = [
        command
        for command in installed_commands()
        if extent == "all" or Path(command[0]).name in SAMPLE
    ]
    differences = {}
    for start in range(0, len(commands), 20):
        batch = commands[start : start + 20]
        outside, inside = run_outside(host, batch), run_inside(host, server, batch)
        for command in batch:
            name = command[0]
            if outside[name][0] != 0 or is_alike(outside[name], inside[name]):
                continue  # a program that fails outside proves nothing
            if run_outside(host, [command])[name] == outside[name]:  # nor does one that varies
                differences[name] = {"outside": outside[name], "inside": inside[name]}
    assert commands
    assert not differences, json.dumps(differences, indent=1)
