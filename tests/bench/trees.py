"""Whole trees of files: clones, copies and snapshots."""

import itertools
import random
import subprocess
import time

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


def bench_snapshots(rig):
    """Half of each file is text that compresses, and half is noise."""
    words, tree = random.Random(1), rig.share / "tree"
    for i in range(10000):
        (tree / f"d{i % 100}").mkdir(parents=True, exist_ok=True)
        text = words.randbytes(words.randrange(1000, 9000)).hex().encode()
        (tree / f"d{i % 100}/f{i}").write_bytes(text + words.randbytes(len(text)))

    def ours(action):
        elapsed = timed_after_sync(server.call, "snapshot", action=action, name="a")
        time.sleep(1)  # what it replaced is removed after the answer
        return elapsed

    save = "tar -C tree -c . | zstd -q >$0; ln -sf $0 latest"
    extract = "mkdir $0; zstd -dc <latest | tar -C $0 -x"
    with rig.server() as server:
        server.call("copy_files", direction="in", host_path="tree", path="/workspace")
        for work, action, name, script in (
            ("Save 10,000 files, 200 MB", "save", "`tar \\| zstd`", save),
            ("Restore them", "restore", "`zstd -d \\| tar`", extract),
        ):
            peer = script_in(rig.share, script)
            report(work, name, take_turns(lambda a=action: ours(a), peer, rig.few(30)))
