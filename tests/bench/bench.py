"""Times sandpit, through real MCP messages, beside its peers in the same run.

The two sides of each row take turns, so that both meet the same load on the machine.
"""

import argparse
import itertools
import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from downloads import Downloads
from git_server import GitServer, commit, git

PAGE = """<h1>Form</h1><label>Name <input></label><select><option>a<option>b</select><p></p>
<button onclick="const $ = s => document.querySelector(s);
$('p').textContent = $('input').value + ' ' + $('select').value">Save</button>"""
STEPS = [
    ("fill", "label=Name", "sandpit"),
    ("select", "select", "b"),
    ("click", 'role=button[name="Save"]'),
    ("expect_text", "p", "sandpit b"),
    ("expect_visible", "text=Form"),
]
BWRAP = [
    "bwrap",
    "--unshare-all",
    "--ro-bind",
    "/",
    "/",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
    "bash",
    "-c",
]

# The kernel tears namespaces down after their last process has gone. This keeps one side's
# leftovers out of the other's time.
SETTLE_S = 0.06


class Server:
    def __init__(self, program, state, share, online):
        self.forge, self.downloads = GitServer(share), Downloads(Path(share))
        flags = ["--state-dir", state, f"--share={share}:rw", "--git-host", self.forge.host]
        self.process = subprocess.Popen(
            [program, "serve", *flags, *(self.downloads.flags if online else [])],
            env={**os.environ, **self.downloads.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def call(self, tool, **arguments):
        params = {"name": tool, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        os.write(self.process.stdin.fileno(), json.dumps(request).encode() + b"\n")
        result = json.loads(self.process.stdout.readline())["result"]
        if result["isError"]:
            raise SystemExit(result["content"][0]["text"])
        return result["_meta"]["sandpit/result"]

    def echo(self, sandbox):
        facts = self.call("run_code", sandbox_id=sandbox, language="bash", code="echo ok")
        assert facts["stdout"] == "ok\n", facts

    def close(self):
        self.process.stdin.close()
        self.process.wait()


def until_first_output(argv):
    """The clock stops at the output; the program's exit is not counted against it."""
    argv = [shutil.which(argv[0]), *argv[1:]]
    reader, writer = os.pipe()
    start = time.perf_counter()
    pid = os.posix_spawn(argv[0], argv, {}, file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)])
    os.close(writer)
    output = os.read(reader, 100)
    elapsed = time.perf_counter() - start
    os.close(reader)
    os.waitpid(pid, 0)
    assert output == b"ok\n", argv
    return elapsed


def cold_start(server):
    start = time.perf_counter()
    sandbox = server.call("create_sandbox")["sandbox_id"]
    server.echo(sandbox)
    elapsed = time.perf_counter() - start
    server.call("kill", sandbox_id=sandbox, delete_files=True)
    return elapsed


def warm_call(server, sandbox):
    start = time.perf_counter()
    server.echo(sandbox)
    return time.perf_counter() - start


def compare(work, ours, peer_name, peer, rounds, pause):
    times = ([], [])
    for _ in range(rounds + 1):
        for samples, measure in zip(times, (ours, peer)):
            time.sleep(pause)
            samples.append(measure() * 1000)

    p50 = [statistics.median(samples[1:]) for samples in times]
    p99 = [statistics.quantiles(samples[1:], n=100, method="inclusive")[98] for samples in times]
    print(
        f"| {work} | {p50[0]:.2f} / {p99[0]:.2f} | {peer_name} | {p50[1]:.2f} / {p99[1]:.2f} "
        f"| {p50[0] / p50[1]:.2f} |"
    )


def timed(work):
    os.sync()  # so that one side does not pay for the other's writes
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def bench_start(server, _, rounds):
    compare(
        "Create, then first bash output",
        lambda: cold_start(server),
        "bubblewrap",
        lambda: until_first_output([*BWRAP, "echo ok"]),
        rounds,
        SETTLE_S,
    )
    sandbox = server.call("create_sandbox")["sandbox_id"]
    compare(
        "A later bash call",
        lambda: warm_call(server, sandbox),
        "`bash -c`",
        lambda: until_first_output(["bash", "-c", "echo ok"]),
        rounds,
        0.002,
    )


def bench_python(server, share, rounds):
    from jupyter_client import KernelManager

    manager = KernelManager(transport="ipc", ip=str(share / "socket"))
    manager.kernel_spec.argv[0] = sys.executable
    manager.start_kernel(stderr=subprocess.DEVNULL)
    client = manager.blocking_client()
    client.start_channels()
    client.wait_for_ready()

    def ours(code):
        start = time.perf_counter()
        assert server.call("run_code", code=code)["result"] == "2"
        return time.perf_counter() - start

    def peer(code):
        """The clock stops at the value; the messages after it are not counted against it."""
        start = time.perf_counter()
        client.execute(code)
        while client.get_iopub_msg()["msg_type"] != "execute_result":
            pass
        elapsed = time.perf_counter() - start
        client.get_shell_msg()
        return elapsed

    names = map("".join, itertools.product("abcdefghij", repeat=6))
    novel = lambda: f"{next(names)} = 1; 1 + 1"  # noqa: E731
    for work, code, pause in (
        ("A trivial Python cell", lambda: "1 + 1", 0.002),
        ("The same, new code each time", novel, 0.002),
        ("The same, 0.1 s apart", novel, 0.1),
    ):
        count = rounds * 5 if pause < 0.1 else rounds // 2
        compare(work, lambda c=code: ours(c()), "ipykernel", lambda c=code: peer(c()), count, pause)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def bench_files(server, share, rounds):
    words = random.Random(1)
    files = {
        f"d{i % 100}/f{i}.txt": words.randbytes(words.randrange(200, 2000)).hex()
        for i in range(10000)
    }
    commit(share / "repo", files)
    git(share / "repo", "gc", "-q")
    git(share, "clone", "-q", "--separate-git-dir=tree.git", "repo", "tree")
    names = (f"copy-{i}" for i in itertools.count())
    url = f"{server.forge.url}/repo"

    def copy(direction, host_path, path):
        return timed(
            lambda: server.call("copy_files", direction=direction, host_path=host_path, path=path)
        )

    def peer(*argv):
        return lambda: timed(lambda: subprocess.run([*argv, next(names)], cwd=share, check=True))

    rounds = max(rounds // 30, 3)
    clone = lambda: timed(lambda: server.call("create_sandbox", repo=url))  # noqa: E731
    compare(
        "Clone 10,000 files over HTTP",
        clone,
        "`git clone`",
        peer("git", "clone", "-q", url),
        rounds,
        0,
    )
    copy("in", "tree", "tree")
    cp = peer("cp", "-r", "tree")
    compare(
        "Copy 10,000 files in", lambda: copy("in", "tree", next(names)), "`cp -r`", cp, rounds, 0
    )
    compare(
        "Copy 10,000 files out", lambda: copy("out", next(names), "tree"), "`cp -r`", cp, rounds, 0
    )


def bench_snapshots(server, share, rounds):
    """Half of each file is text that compresses, and half is noise."""
    words, tree = random.Random(1), share / "tree"
    for i in range(10000):
        (tree / f"d{i % 100}").mkdir(parents=True, exist_ok=True)
        text = words.randbytes(words.randrange(1000, 9000)).hex().encode()
        (tree / f"d{i % 100}/f{i}").write_bytes(text + words.randbytes(len(text)))
    server.call("copy_files", direction="in", host_path="tree", path="/workspace")
    names = (f"copy-{i}" for i in itertools.count())

    def ours(tool, **arguments):
        def measure():
            elapsed = timed(lambda: server.call(tool, **arguments))
            time.sleep(1)  # what it replaced is removed after the answer
            return elapsed

        return measure

    def peer(script):
        return lambda: timed(
            lambda: subprocess.run(["sh", "-ec", script, next(names)], cwd=share, check=True)
        )

    rounds = max(rounds // 30, 3)
    save = peer("tar -C tree -c . | zstd -q >$0; ln -sf $0 latest")
    extract = peer("mkdir $0; zstd -dc <latest | tar -C $0 -x")
    for work, measure, name, other in (
        ("Save 10,000 files, 200 MB", ours("snapshot", name="a"), "`tar \\| zstd`", save),
        ("Restore them", ours("snapshot", action="restore"), "`zstd -d \\| tar`", extract),
    ):
        compare(work, measure, name, other, rounds, 0)


def bench_browser(server, share, rounds):
    (share / "form.html").write_text(PAGE)
    steps = [dict(zip(("action", "target", "value"), step)) for step in STEPS]

    def start_ours():
        sandbox = server.call("create_sandbox")["sandbox_id"]
        server.call("write_file", sandbox_id=sandbox, path="form.html", content=PAGE)
        return sandbox

    def ours(sandbox):
        assert server.call("browser_test", sandbox_id=sandbox, url="form.html", steps=steps)[
            "passed"
        ]

    def start_peer():
        script = Path(__file__).with_name("playwright.mjs")
        argv = ["node", script, "/usr/lib/chromium/chromium", (share / "form.html").as_uri()]
        return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def peer(process):
        process.stdin.write(b"sandpit\n")
        assert process.stdout.readline() == b"ok\n"

    def cold(start, test, stop):
        began = time.perf_counter()
        test(started := start())
        elapsed = time.perf_counter() - began
        stop(started)
        return elapsed

    def kill(sandbox):
        server.call("kill", sandbox_id=sandbox, delete_files=True)

    rounds = max(rounds // 20, 3)
    compare(
        "Five browser steps, cold",
        lambda: cold(start_ours, ours, kill),
        "playwright-core",
        lambda: cold(start_peer, peer, subprocess.Popen.communicate),
        rounds,
        0.5,
    )
    sandbox, process = start_ours(), start_peer()
    for name, pause, repeats in (("warm", 0.5, 1), ("warm, five tests with no pause", 0.5, 5)):
        compare(
            f"Five browser steps, {name}",
            lambda n=repeats: timed(lambda: [ours(sandbox) for _ in range(n)]),
            "playwright-core",
            lambda n=repeats: timed(lambda: [peer(process) for _ in range(n)]),
            rounds,
            pause,
        )
    process.communicate()


def bench_network(server, _, rounds):
    """curl's own clock, inside and outside. Only the processors slow the direct download."""
    downloads = server.downloads
    curl = ["curl", "-sSfo", "/dev/null", "-w", "%{size_download} %{time_total}"]

    def seconds(report):
        size, elapsed = report.split()
        assert int(size) == downloads.SIZE
        return float(elapsed)

    def ours(argv):
        return seconds(server.call("run_code", language="bash", code=shlex.join(argv))["stdout"])

    def peer(argv):
        return seconds(subprocess.check_output([*argv, "--cacert", downloads.certificate]))

    for work, argv in (
        ("Download 500 MB over HTTP", [*curl, downloads.plain]),
        ("The same, ignoring the proxy", [*curl, "--noproxy", "*", downloads.plain]),
        ("The same, over HTTPS", [*curl, downloads.secure]),
        ("The same, from a secret's host", [*curl, downloads.watched]),
    ):
        compare(
            work,
            lambda a=argv: ours(a),
            "direct",
            lambda a=argv: peer(a),
            max(rounds // 20, 3),
            0.1,
        )

    sandbox = server.call("list_sandboxes")["sandboxes"][0]["sandbox_id"]
    endless = f"while {shlex.join([*curl, downloads.plain])} >/dev/null; do :; done"
    server.call("run_code", language="bash", code=endless, background=True)
    compare(
        "A bash call during a download",
        lambda: warm_call(server, sandbox),
        "`bash -c`",
        lambda: until_first_output(["bash", "-c", "echo ok"]),
        rounds,
        0.002,
    )
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    print(f"\nThe server's memory at its peak: {status.partition('VmHWM:')[2].split()[0]} KiB\n")


GROUPS = {
    "start": bench_start,
    "python": bench_python,
    "files": bench_files,
    "snapshots": bench_snapshots,
    "browser": bench_browser,
    "network": bench_network,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandpit", default=Path(__file__).parents[2] / "build/sandpit")
    parser.add_argument("--rounds", type=int, default=200, help="the slower rows take fewer")
    parser.add_argument("--only", choices=GROUPS, action="append")
    args = parser.parse_args()

    print(f"uid {os.getuid()}, {os.cpu_count()} cores, Linux {os.uname().release}\n")
    print("| Work | sandpit p50 / p99, ms | Peer | Peer p50 / p99, ms | Ratio of p50 |")
    print("|---|--:|---|--:|--:|")
    for name in args.only or GROUPS:
        with tempfile.TemporaryDirectory() as state, tempfile.TemporaryDirectory() as share:
            server = Server(args.sandpit, state, share, online=name == "network")
            GROUPS[name](server, Path(share), args.rounds)
            server.close()


if __name__ == "__main__":
    main()
