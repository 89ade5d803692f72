"""A directory of the user's, for tests of projects."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import HANG_TIMEOUT_S

GIT_CONFIG = """
[user]
    name = Test User
    email = user@example.test
[init]
    defaultBranch = main
[protocol "file"]
    allow = always
"""
STATUS = "git status --porcelain --branch --untracked-files=all"


class Directory:
    def __init__(self, host, name):
        self.host = host
        self.path = host.home / name
        if not (host.home / ".gitconfig").exists():
            (host.home / ".gitconfig").write_text(GIT_CONFIG)
        self.sh(f"mkdir -p {self.path}", cwd=host.home)

    def __str__(self):
        return str(self.path)

    def __truediv__(self, name):
        return self.path / name

    def sh(self, script, cwd=None, stdin=b""):
        """Runs a script here as the user, and returns its stdout."""
        done = subprocess.run(
            ["bash", "-ec", script],
            input=stdin,
            capture_output=True,
            timeout=HANG_TIMEOUT_S,
            check=False,
            **self.host.options(cwd=cwd or self.path),
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode(errors="surrogateescape")

    def commit(self, script):
        return self.sh(f"{script}\ngit add -A; git commit -qm 'A commit'")

    def files(self):
        """Maps each path outside .git to its content, and an executable's to (content, "x")."""
        found = {}
        for directory, directories, names in os.walk(self.path):
            directories[:] = (name for name in directories if name != ".git")
            for path in (Path(directory, name) for name in (*names, *directories)):
                name = str(path.relative_to(self.path))
                if path.is_symlink():
                    found[name] = ("->", os.readlink(path))
                elif path.is_file() and path.name != ".git":
                    content = path.read_bytes()
                    found[name] = (content, "x") if path.stat().st_mode & 0o100 else content
        return found

    def git_state(self):
        return (self / ".git/index").read_bytes(), self.sh("git rev-parse HEAD; git for-each-ref")


@pytest.fixture
def project(host):
    """A repository with one commit. `lines` has the numbers from 1 to 30."""
    directory = Directory(host, "app")
    directory.commit(
        """git init -q
        seq 30 >lines; echo hello >README; mkdir src; seq 100 140 >src/main.py
        printf '%s\\n' .env node_modules/ '*.log' >.gitignore"""
    )
    return directory


@pytest.fixture
def agent(serve, project):
    """A server that may apply to the project."""
    return serve("--project", f"{project}:rw")


def statuses(result):
    return {change["path"]: change["status"] for change in result["changes"]}


def conflicts(server, **arguments):
    """Calls `changes`, which must fail with conflicts, and returns them with their reasons."""
    result = server.finish(server.start("changes", **{"action": "apply", **arguments}))
    assert result.is_error, result
    assert result["error"]["code"] == "conflict", result
    assert not result["applied"]
    return {each["path"]: each["reason"] for each in result["conflicts"]}


def numbers(changed=None, last=30):
    """The content of `lines`, with some lines replaced."""
    return "".join(f"{(changed or {}).get(n, n)}\n" for n in range(1, last + 1)).encode()
