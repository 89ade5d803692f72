"""Runs CPython's own tests inside a sandbox and outside, and lists the cases that differ.

They are those of the Python that runs this: for Debian's, install libpython3.11-testsuite, which
lacks sqlite3's. It takes several minutes. Outside, the tests get a network namespace of their own,
since some of them dial the internet.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

SUITES = [
    *("json", "re", "asyncio", "subprocess", "socket", "sqlite3", "ssl", "tempfile", "shutil"),
    *(f"multiprocessing_{method}" for method in ("fork", "forkserver", "spawn")),
]
PYTHON = sys.executable
# Newer kernels have no UDP-Lite, and without it those cases hang. vsock ignores namespaces.
SCRIPT = (
    f"env --default-signal=INT {PYTHON} -m test --timeout 900 --ignore '*UDPLITE*' "
    "--ignore '*VSOCK*' --junit-xml $PWD/out.xml test_{} >&2; cat out.xml"
)


def outcomes(argv):
    with tempfile.TemporaryDirectory() as folder:
        variables = {
            "HOME": folder,
            "PATH": f"{Path(PYTHON).parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }
        done = subprocess.run(
            argv, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True
        )
    if not done.stdout:
        sys.exit(done.stderr.decode(errors="replace"))
    found = {}
    for case in ElementTree.fromstring(done.stdout).iter("testcase"):
        bad = next((each for each in case if each.tag in ("skipped", "failure", "error")), None)
        reason = "" if bad is None else (bad.text or "").strip().rpartition("\n")[2]
        found[case.get("name", "(set-up)")] = ("passed" if bad is None else bad.tag, reason)
    return found


def outside(script):
    """Runs as the same user, with no extra capabilities."""
    user = [] if os.getuid() == 0 else ["--map-current-user", "--keep-caps"]
    plain = "" if os.getuid() == 0 else "setpriv --inh-caps=-all --ambient-caps=-all"
    return [
        "unshare",
        "--net",
        "--uts",
        *user,
        "sh",
        "-c",
        f'ip link set lo up; {plain} sh -c "$0"',
        script,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandpit", type=Path, default=Path(__file__).parents[3] / "build/sandpit")
    parser.add_argument("suites", nargs="*", default=SUITES)
    args = parser.parse_args()

    for suite in args.suites:
        script = SCRIPT.format(suite)
        theirs = outcomes(outside(script))
        ours = outcomes([args.sandpit.resolve(), "run", "-l", "bash", "-c", script])
        passed = [sum(kind == "passed" for kind, _ in each.values()) for each in (ours, theirs)]
        print(f"{suite}: {passed[0]} pass inside and {passed[1]} outside", flush=True)
        for name in sorted(ours.keys() | theirs.keys()):
            inside, other = (each.get(name, ("absent", "")) for each in (ours, theirs))
            if inside[0] != other[0]:
                print(f"  {name}: {other[0]} outside, {inside[0]} inside: {inside[1] or other[1]}")


if __name__ == "__main__":
    main()
