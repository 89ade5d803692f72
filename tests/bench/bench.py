"""Times sandpit, through real MCP messages, beside its peers in the same run."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import browsing
import calls
import containers
import e2b_sdk
import false_alarms
import http_transport
import project
import redaction
import scale
import snapshots
import starts
import survey
import traffic
import trees
import workloads
from rig import HEADING, Rig

GROUPS = {
    "cold": starts.bench_cold,
    "preload": starts.bench_preload,
    "burst": starts.bench_burst,
    "warm": starts.bench_warm,
    "run": starts.bench_run,
    "python": calls.bench_python,
    "bash": calls.bench_bash,
    "small-files": calls.bench_small_files,
    "workloads": workloads.bench_workloads,
    "ports": traffic.bench_ports,
    "memory": scale.bench_memory,
    "many": scale.bench_many_sandboxes,
    "neighbours": scale.bench_neighbours,
    "growth": scale.bench_growth,
    "redaction": redaction.bench_redaction,
    "audit": redaction.bench_audit,
    "false-alarms": false_alarms.bench_false_alarms,
    "files": trees.bench_files,
    "project": project.bench_project,
    "snapshots": snapshots.bench_snapshots,
    "small-changes": snapshots.bench_small_changes,
    "forks": snapshots.bench_forks,
    "browser": browsing.bench_browser,
    "downloads": traffic.bench_downloads,
    "http": http_transport.bench_http,
    "e2b": e2b_sdk.bench_e2b,
    "survey": survey.bench_survey,
    "docker": containers.bench_docker,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandpit", type=Path, default=Path(__file__).parents[2] / "build/sandpit")
    parser.add_argument("--rounds", type=int, default=200, help="the slower rows take fewer")
    parser.add_argument("--only", choices=GROUPS, action="append")
    args = parser.parse_args()

    sys.stdout.reconfigure(line_buffering=True)
    print(f"uid {os.getuid()}, {os.cpu_count()} cores, Linux {os.uname().release}\n\n{HEADING}")
    for name in args.only or GROUPS:
        with tempfile.TemporaryDirectory() as share:
            GROUPS[name](Rig(args.sandpit.resolve(), args.rounds, Path(share)))


if __name__ == "__main__":
    main()
