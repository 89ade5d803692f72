"""The survey's cases for E2B's API, through its SDK."""

import json
import os
import subprocess
from pathlib import Path

from survey.inputs import NAMES


class Sdk(subprocess.Popen):
    def __init__(self, port, token):
        url = f"http://127.0.0.1:{port}"
        env = {**os.environ, "E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": token}
        argv, pipe = ["node", Path(__file__).with_suffix(".mjs")], subprocess.PIPE
        super().__init__(argv, env=env, stdin=pipe, stdout=pipe, text=True, bufsize=1)

    def time(self, work, *arguments):
        print(json.dumps([work, *map(str, arguments)]), file=self.stdin)
        return float(self.stdout.readline())


def begin(s, path=None):
    s.sdk.time("create")
    if path:
        s.sdk.time("writeTree" if path.is_dir() else "write", path, "input")
    return path


def command(s, scale):
    """`commands.run`, beside `bash -lc`."""
    text = begin(s, s.inputs.text(scale))
    env = {"HOME": str(s.rig.share)}  # without the user's own profile
    peer = ["bash", "-lc", f"cat {text}"]
    return lambda: s.sdk.time("run", "cat input"), lambda: s.run(*peer, env=env)


def cell(s, scale):
    """`runCode`, line by line, beside `python3 -uc`."""
    begin(s)
    code = f"for i in range({200 * scale}): print('line', i)"
    return lambda: s.sdk.time("cell", code), lambda: s.run("/usr/bin/python3", "-uc", code)


def write(s, scale):
    """`files.write`, beside `cp`."""
    path = begin(s, s.inputs.binary(scale))
    return lambda: s.sdk.time("write", path, next(NAMES)), lambda: s.run("cp", path, next(NAMES))


def write_tree(s, scale):
    """`files.write` of a tree, beside `cp -r`."""
    tree = begin(s, s.inputs.tree(scale))
    return (
        lambda: s.sdk.time("writeTree", tree, next(NAMES)),
        lambda: s.run("cp", "-r", tree, next(NAMES)),
    )


def read(s, scale):
    """`files.read`, beside `cat`."""
    path = begin(s, s.inputs.binary(scale))
    return lambda: s.sdk.time("read", "input"), lambda: s.run("cat", path)


def list_tree(s, scale):
    """`files.list`, beside `ls -lR`."""
    tree = begin(s, s.inputs.tree(scale))
    return lambda: s.sdk.time("list", "input"), lambda: s.run("ls", "-lR", tree)


CASES = (command, cell, write, write_tree, read, list_tree)
