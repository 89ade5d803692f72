"""Attaching a project, and finding and applying a change to it."""

import itertools
import random
import subprocess

from git_server import git
from rig import report, take_turns, timed, timed_after_sync

NAMES = (f"clone-{i}" for i in itertools.count())


def path_of(number):
    return f"p{number % 20}/d{number % 1000}/f{number}.txt"


def make_repository(path, files, commits=1):
    """Each commit after the first adds a line to three files."""
    words = random.Random(1)
    texts = [
        "".join(f"{words.randbytes(20).hex()}\n" for _ in range(words.randrange(10, 100)))
        for _ in range(files)
    ]
    stream = []
    for number in range(commits):
        stream.append(
            f"commit refs/heads/main\ncommitter A <a@example.test> {number} +0000\ndata 0\n"
        )
        for changed in words.sample(range(files), 3) if number else range(files):
            texts[changed] += f"{number}\n"
            stream.append(f"M 644 inline {path_of(changed)}\ndata {len(texts[changed])}\n")
            stream.append(texts[changed])
    git(path.parent, "init", "-q", "-b", "main", path.name)
    subprocess.run(
        ["git", "fast-import", "--quiet"], cwd=path, input="".join(stream).encode(), check=True
    )
    git(path, "gc", "-q", *(["--aggressive"] if commits > 1 else []))
    git(path, "reset", "-q", "--hard")


def bench_create(rig, server, repository, work, target):
    def clone():
        name = next(NAMES)
        return timed_after_sync(git, rig.share, "clone", "-q", "--no-hardlinks", repository, name)

    # Nothing is deleted in between, since ext4 is slow to reuse inodes that it has just freed.
    times = take_turns(
        lambda: timed_after_sync(server.create, project=str(repository)), clone, rig.few(60)
    )
    report(work, "`git clone --no-hardlinks`", times, target)


def bench_changes(rig, server, state, repository, size):
    sandbox = server.create(project=str(repository))

    def command(name):
        argv = [rig.program, name, sandbox, "--state-dir", state]
        return lambda: subprocess.run(argv, check=True, capture_output=True)

    def tool(action):
        def call():
            assert len(server.call("changes", action=action, sandbox_id=sandbox)["changes"]) == 1

        return call

    def after_a_change(work):
        server.bash(f"echo more >>{path_of(7)}", sandbox_id=sandbox)
        return timed_after_sync(work)

    for name, work in (
        ("`changes` diff", tool("diff")),
        ("`changes` apply", tool("apply")),
        ("`sandpit diff`", command("diff")),
        ("`sandpit apply`", command("apply")),
    ):
        times = take_turns(
            lambda w=work: after_a_change(w),
            lambda: timed(git, repository, "status", "--short"),
            rig.few(10),
        )
        report(f"{name}, one of {size:,} files", "`git status`", times, 2)


def bench_project(rig):
    for files, commits in ((10_000, 1), (100_000, 1), (3_000, 20_000)):
        repository, state = rig.share / f"project-{files}", rig.share / f"state-{files}"
        make_repository(repository, files, commits)
        work = f"Attach a project of {files:,} files" + (f", {commits:,} commits" * (commits > 1))
        with rig.server("--state-dir", state) as server:
            bench_create(rig, server, repository, work, 1.2 if commits == 1 else None)
            if commits == 1:
                bench_changes(rig, server, state, repository, files)
