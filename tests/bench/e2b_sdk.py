"""E2B's API through its SDK, beside MCP and plain HTTP from the same Node process."""

import functools
import os
import subprocess
from pathlib import Path

from http_transport import serve, token_of
from rig import report, take_turns

HERE = Path(__file__).parent


def bench_e2b(rig):
    def node(script, *arguments, env=None):
        argv = ["node", HERE / script, *arguments]
        return subprocess.Popen(
            argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )

    with (
        serve(rig, "--e2b-api", "--quota-sandboxes=150") as (_, port),
        node("plain_http.mjs", rig.share / "file") as plain,
    ):
        url = f"http://127.0.0.1:{port}"
        env = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": token_of(0)}
        with node("e2b_sdk.mjs", plain.stdout.readline().strip(), env=os.environ | env) as client:

            def measure(work):
                print(work, file=client.stdin)
                return float(client.stdout.readline())

            for work, ours, peer, peer_name, rounds, pause, target in [
                ("Create, to a command's output", "create", "createByMcp", "MCP", 5, 0.2, None),
                ("100 of those at once", "createMany", "createManyByMcp", "MCP", 40, 1, None),
                ("A command", "command", "loginShellByMcp", "MCP, in `bash -l`", 1, 0, 2),
                ("A command", "command", "commandByMcp", "MCP, in its open shell", 1, 0, 2),
                ("A trivial Python cell", "cell", "cellByMcp", "MCP", 1, 0, None),
                ("Upload 100 MB", "upload", "uploadPlainly", "plain HTTP", 20, 0.2, 2),
                ("Download 100 MB", "download", "downloadPlainly", "plain HTTP", 20, 0.2, 2),
            ]:
                sides = [functools.partial(measure, each) for each in (ours, peer)]
                report(work, peer_name, take_turns(*sides, rig.few(rounds), pause), target)
