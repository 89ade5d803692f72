"""Whole trees of files: clones and copies."""

import itertools
import random
import subprocess

from git_server import GitServer, commit, git
from rig import report, take_turns, timed_after_sync

NAMES = (f"copy-{i}" for i in itertools.count())


def script_in(folder, script):
    """The script's $0 is an unused name."""
    return lambda: timed_after_sync(
        subprocess.run, ["sh", "-ec", script, next(NAMES)], cwd=folder, check=True
    )


def bench_files(rig):
    words = random.Random(1)
    files = {
        f"d{i % 100}/f{i}.txt": words.randbytes(words.randrange(200, 2000)).hex()
        for i in range(10000)
    }
    commit(rig.share / "repo", files)
    git(rig.share / "repo", "gc", "-q")
    git(rig.share, "clone", "-q", "--separate-git-dir=tree.git", "repo", "tree")
    forge = GitServer(rig.share)
    url = f"{forge.url}/repo"

    def copy(direction, host_path, path):
        return timed_after_sync(
            server.call, "copy_files", direction=direction, host_path=host_path, path=path
        )

    with rig.server("--git-host", forge.host) as server:
        copy("in", "tree", "tree")
        for work, ours, name, script in (
            (
                "Clone 10,000 files over HTTP",
                lambda: timed_after_sync(server.create, repo=url),
                "`git clone`",
                f"git clone -q {url} $0",
            ),
            ("Copy them in", lambda: copy("in", "tree", next(NAMES)), "`cp -r`", "cp -r tree $0"),
            ("Copy them out", lambda: copy("out", next(NAMES), "tree"), "`cp -r`", "cp -r tree $0"),
        ):
            report(work, name, take_turns(ours, script_in(rig.share, script), rig.few(30)))
