"""Snapshots and forks."""

import itertools
import random
import shutil
import subprocess
import time
from pathlib import Path

from git_server import git
from rig import p50, report, report_amount, take_turns, timed, timed_after_sync
from trees import script_in

LOAD = "import numpy, pandas; frame = pandas.read_pickle('/data/frame.pickle')"
USE = "float(frame.iloc[12345, 3]) > -1"


def make_tree(tree, count, size):
    """Half of each file is text that compresses, and half is noise."""
    words = random.Random(1)
    for i in range(count):
        directory = tree / f"p{i // 10000}/d{i % 100}"
        directory.mkdir(parents=True, exist_ok=True)
        text = words.randbytes(words.randrange(size // 20, size * 9 // 20)).hex().encode()
        (directory / f"f{i}").write_bytes(text + words.randbytes(len(text)))


def bench_snapshots(rig):
    make_tree(rig.share / "tree", 10000, 20000)

    def save():
        server.call("snapshot", action="delete", name="a", sandbox_id=source)
        time.sleep(1)  # what is deleted goes after the answer
        server.bash(
            "find . -type f -exec touch -c {} +", sandbox_id=source
        )  # so each is read again
        return timed_after_sync(server.call, "snapshot", name="a", sandbox_id=source)

    def restore():
        server.bash("rm -r *", sandbox_id=source)
        return timed_after_sync(server.call, "snapshot", action="restore", sandbox_id=source)

    pack = "tar -C tree -c . | zstd -q >$0; ln -sf $0 latest"
    extract = "mkdir $0; zstd -dc <latest | tar -C $0 -x"
    with rig.server() as server:
        source = server.create()
        server.call("copy_files", direction="in", host_path="tree", path="/workspace")
        server.call("snapshot", name="a")
        for work, ours, name, script in (
            ("Save 10,000 new files, 200 MB", save, "`tar \\| zstd`", pack),
            ("Restore them all", restore, "`zstd -d \\| tar`", extract),
        ):
            report(work, name, take_turns(ours, script_in(rig.share, script), rig.few(30)))


def time_small_changes(rig, count):
    """Returns both sides' samples for a save, and for a restore."""
    tree, numbers = rig.share / f"tree{count}", itertools.count()
    make_tree(tree, count, 2000)

    def ours(action):
        server.call("write_file", path="p0/d7/f7", content=str(next(numbers)))
        time.sleep(0.1)
        return timed(server.call, "snapshot", action=action, name="a")

    def peer(script):
        (tree / "p0/d7/f7").write_text(str(next(numbers)))
        time.sleep(0.1)
        return timed(subprocess.run, ["sh", "-ec", script], cwd=tree, check=True)

    commit = "git add -A && git -c user.name=a -c user.email=a@b -c gc.auto=0 commit -qm a"
    with rig.server() as server:
        server.call("copy_files", direction="in", host_path=tree.name, path="/workspace")
        git(tree, "init", "-q")
        time.sleep(1)  # git reads a file again while its mtime is as new as the index's
        peer(commit)
        ours("save")
        subprocess.run(["sync"], check=True)
        return [
            take_turns(lambda a=action: ours(a), lambda s=script: peer(s), rig.few(8))
            for action, script in (
                ("save", commit),
                ("restore", "git reset -q --hard && git clean -qfd"),
            )
        ]


def bench_small_changes(rig):
    small, large = (time_small_changes(rig, count) for count in (10000, 100000))
    peers = ("`git add -A && git commit`", "`git reset --hard && git clean -fd`")
    for verb, peer, few, many in zip(("Save", "Restore"), peers, small, large):
        report(f"{verb} after a change to one file of 10,000", peer, few, 0.5)
        report("The same at 100,000 files", peer, many)
        report_amount("100,000 files, beside 10,000", p50(many[0]) / p50(few[0]), "", 10)


def private_mib(server, sandbox):
    """Of all the sandbox's Python processes. Pages that they share with each other count once."""
    script = "for p in $(pgrep python); do grep Pss_Anon /proc/$p/smaps_rollup; done"
    lines = server.bash(script, sandbox_id=sandbox)["stdout"].splitlines()
    return sum(int(line.split()[1]) for line in lines) / 1024


def disk_mib(server):
    state = server.process.args[server.process.args.index("--state-dir") + 1]
    time.sleep(1)  # what is deleted goes after the answer
    return int(subprocess.check_output(["du", "-sm", Path(state)]).split()[0])


def bench_forks(rig):
    (rig.share / "data").mkdir()
    make = "import numpy, pandas; pandas.DataFrame(numpy.random.rand(6250000, 10))"
    python = shutil.which("python3", path="/usr/bin")
    subprocess.run(
        [python, "-c", f"{make}.to_pickle('data/frame.pickle')"], cwd=rig.share, check=True
    )
    mounts = [{"host_path": str(rig.share / "data"), "path": "/data"}]
    children = []

    def fork():
        start = time.perf_counter()
        forked = server.call("fork", sandbox_id=parent)
        children.append(forked["sandboxes"][0])
        used = server.call("run_code", code=USE, sandbox_id=children[-1])
        elapsed = time.perf_counter() - start
        assert forked["variables"] and used["result"] == "True", (forked, used)
        return elapsed

    def load_again():
        start = time.perf_counter()
        sandbox = server.create(mounts=mounts)
        assert (
            server.call("run_code", code=f"{LOAD}; {USE}", sandbox_id=sandbox)["result"] == "True"
        )
        elapsed = time.perf_counter() - start
        server.delete(sandbox)
        return elapsed

    with rig.server("--max-sandboxes=110") as server:
        parent = server.create(mounts=mounts)
        server.call("run_code", code=LOAD)
        first = fork()
        seconds = take_turns(fork, load_again, rig.few(20), pause=0.2)
        work = "Each further fork of pandas with 500 MB loaded, to its first result"
        report(work, "importing and loading again", seconds, 0.05)
        report_amount("The first such fork", first, " s")
        report_amount("Memory of each such child", private_mib(server, children[-1]), " MiB", 16)

    make_tree(rig.share / "packages", 10000, 20000)
    with rig.server("--max-sandboxes=110") as server:
        server.call("copy_files", direction="in", host_path="packages", path="~/.local/lib/site")
        server.call("snapshot", name="a")
        server.create(from_snapshot="a")
        one = disk_mib(server)
        for _ in range(99):
            server.create(from_snapshot="a")
        ratio = disk_mib(server) / one
        report_amount("Disk for 100 clones with 200 MB of packages, beside one", ratio, "", 2)
