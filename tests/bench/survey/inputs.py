"""What the survey's cases work on."""

import functools
import hashlib
import http.server
import itertools
import os
import shutil
import subprocess
import sysconfig
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path

from downloads import ADDRESS
from git_server import git
from rig import timed

FACTOR = 100
FILES, TEXT_BYTES, BINARY_BYTES = 40, 10_000, 1_000_000  # at scale 1
SOURCES = (sysconfig.get_path("stdlib"), "/usr/lib/python3/dist-packages")
NAMES = (f"n{i}" for i in itertools.count())


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Registry:
    """Serves a directory on loopback as the host's only source for pip and apt."""

    def __init__(self, directory):
        directory.mkdir()
        handler = functools.partial(QuietHandler, directory=directory)
        server = http.server.ThreadingHTTPServer((ADDRESS, 0), handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.directory, self.url = directory, f"http://{ADDRESS}:{server.server_port}"
        (directory / "sources.list").write_text(f"deb [trusted=yes] {self.url}/ ./\n")
        (directory / "apt.conf").write_text(
            f'Dir::Etc {{ SourceList "{directory}/sources.list"; SourceParts "-"; }};'
        )
        self.flags = ["--allow-registries"]
        self.env = {"PIP_INDEX_URL": self.url, "APT_CONFIG": f"{directory}/apt.conf"}


class Inputs:
    def __init__(self, directory):
        self.directory = directory
        self.registry = Registry(directory / "registry")
        found = (path for top in SOURCES for path in sorted(Path(top).rglob("*.py")))
        self.sources = [path for path in found if path.is_file() and path.stat().st_size > 0]

    def made_once(self, name, make):
        if not (path := self.directory / name).exists():
            make(path)
        return path

    def text(self, scale):
        def make(path):
            joined = "".join(each.read_text(errors="replace") for each in self.sources[:200])
            path.write_text(joined[: TEXT_BYTES * scale].rpartition("\n")[0] + "\n")

        return self.made_once(f"text-{scale}", make)

    def binary(self, scale):
        return self.made_once(
            f"binary-{scale}", lambda path: path.write_bytes(os.urandom(BINARY_BYTES * scale))
        )

    def tree(self, scale):
        def make(path):
            for source in self.sources[:: len(self.sources) // (FILES * scale)][: FILES * scale]:
                (copy := path.joinpath(*source.parts[3:])).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, copy)

        return self.made_once(f"tree-{scale}", make)

    def repository(self, scale):
        shutil.copytree(self.tree(scale), path := self.directory / next(NAMES))
        for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "."], ["gc", "-q"]):
            git(path, *words)
        return path

    def wheel(self, scale):
        def make(path):
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
                for file in self.tree(scale).rglob("*.py"):
                    wheel.write(file, f"sample/{file.relative_to(self.tree(scale))}")
                info = f"sample-{scale}.dist-info"
                wheel.writestr(f"{info}/METADATA", f"Name: sample\nVersion: {scale}\n")
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
                wheel.writestr(f"{info}/RECORD", "")

        name = f"sample-{scale}-py3-none-any.whl"
        self.made_once(f"registry/{name}", make)
        return f"{self.registry.url}/{name}"

    def package(self, scale):
        """Makes a package of the tree the only one in the registry."""
        root, deb = self.directory / next(NAMES), self.registry.directory / "sample.deb"
        shutil.copytree(self.tree(scale), root / "usr/share/sample")
        control = "Package: sample\nVersion: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
        (root / "DEBIAN").mkdir()
        (root / "DEBIAN/control").write_text(control)
        subprocess.run(["dpkg-deb", "-Zzstd", "-b", root, deb], check=True, capture_output=True)
        digest = hashlib.sha256(deb.read_bytes()).hexdigest()
        index = f"{control}Filename: sample.deb\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
        (self.registry.directory / "Packages").write_text(index)


@dataclass
class Setting:
    rig: object
    inputs: Inputs
    server: object
    cli_flags: list
    sandbox: str = ""
    sdk: object = None

    def call(self, tool, /, **arguments):
        return self.server.call(tool, **{"sandbox_id": self.sandbox, **arguments})

    def time(self, tool, /, **arguments):
        """Like a peer's, this time leaves out the client's work on the bytes."""
        return self.server.time_call(tool, {}, **{"sandbox_id": self.sandbox, **arguments})

    def time_bash(self, code):
        arguments = {"code": code, "sandbox_id": self.sandbox, "timeout_s": 300, "wait_s": 300}
        return self.server.time_call("run_code", {"status": "ok"}, language="bash", **arguments)

    def bash(self, code):
        result = self.call("run_code", language="bash", code=code, timeout_s=300, wait_s=300)
        assert result["status"] == "ok", result
        return result

    def has(self, program):
        return self.bash(f"command -v {program} || :")["stdout"]

    def bring(self, path, name="input"):
        self.call("copy_files", direction="in", host_path=str(path), path=name)

    def run(self, *argv, **options):
        """Times a program on the host, with its output read."""
        options = {"cwd": self.rig.share, "check": True, "stdout": subprocess.PIPE, **options}
        return timed(subprocess.run, argv, **options)

    def script(self, text, *paths, **options):
        """Its $0 is an unused name, and the paths follow."""
        return lambda: self.run("bash", "-ec", text, next(NAMES), *paths, **options)

    def command(self, name, *words, **options):
        flags = self.cli_flags if name in ("run", "shell") else self.cli_flags[:1]
        return self.run(self.rig.program, name, *flags, *words, stderr=subprocess.PIPE, **options)
