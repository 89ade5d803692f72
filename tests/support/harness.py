"""A small MCP client for the real executable, and helpers shared by the tests."""

import contextlib
import itertools
import json
import os
import queue
import random
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from backends import BACKENDS, Backend

# Nothing should take this long. The timeout makes a hang fail instead of blocking for ever.
HANG_TIMEOUT_S = int(os.environ.get("TEST_HANG_TIMEOUT_S", "60"))

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}

MAKE_WHEEL = """
import zipfile
with zipfile.ZipFile('tiny-1-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('tiny.py', 'value = 42')
    wheel.writestr('tiny-1.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1')
    wheel.writestr('tiny-1.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true')
    wheel.writestr('tiny-1.dist-info/RECORD', '')
"""


def walk(directory):
    """Unlike rglob, this copes with a running server that removes directories meanwhile."""
    return [
        Path(parent, name)
        for parent, directories, files in os.walk(directory)
        for name in directories + files
    ]


def eventually(condition, what, seconds=HANG_TIMEOUT_S):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return value


def marker():
    """An argument for sleep that also identifies its process from the host."""
    return f"300.{random.SystemRandom().randrange(10**12):012}"


def pids_with(word):
    """The host's processes that have this word as an argument."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if word.encode() in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
    return found


def children_of(pid):
    """Excludes the bridge to Modal, which lives as long as its server."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == pid:
                is_bridge = path.with_name("cmdline").read_bytes().endswith(b"/modal\0")
                found += [] if is_bridge else [int(path.parent.name)]
    return found


def process_field(pid, name):
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith(f"{name}:"):
            return line.split()[1]
    raise KeyError(name)


def descendants_of(pid):
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]


def interpreters_are_stopped(server):
    (agent,) = children_of(server.pid)
    with contextlib.suppress(OSError):  # a standby has been replaced
        return {process_field(pid, "State") for pid in descendants_of(agent)} == {"T"}


def cgroups_of(pid):
    """The directories of the sandpit cgroups that this process is in."""
    lines = (line.split(":") for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    return {
        Path(f"/sys/fs/cgroup/{names}{path}") for _, names, path in lines if "/sandpit-" in path
    }


@dataclass
class Host:
    """One user's view of the machine: a home, a state directory, and a copy of the program."""

    uid: int
    home: Path
    program: Path
    backend: Backend = BACKENDS["native"]

    @property
    def state(self):
        return self.home / ".local/state/sandpit"

    def own(self, path):
        if self.uid != os.getuid():
            for each in (path, *walk(path)):
                with contextlib.suppress(FileNotFoundError):
                    os.lchown(each, self.uid, self.uid)
        return path

    def options(self, env=None, **more):
        options = {"cwd": self.home, **more}
        options["env"] = {"HOME": str(self.home), "PATH": SYSTEM_PATH}
        options["env"] |= self.backend.environment(SYSTEM_PATH) | (env or {})
        if self.uid != os.getuid():
            options.update(user=self.uid, group=self.uid, extra_groups=[])
        return options

    def run(self, *args, wrapper=(), **options):
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        if args and args[0] in ("run", "doctor", "serve"):
            args = (args[0], *self.backend.flags, *args[1:])
        return subprocess.run(
            [*wrapper, self.program, *args],
            capture_output=True,
            timeout=HANG_TIMEOUT_S,
            check=False,
            **self.options(**options),
        )


class Result(dict):
    """A tool result's structured fields, with its text and images."""

    def __init__(self, response):
        result = response["result"]
        super().__init__(result["_meta"]["sandpit/result"])
        block, *self.images = result["content"]
        self.text = block["text"]
        self.is_error = result["isError"]

    def __repr__(self):
        return f"Result({self.text[:1500]!r}, {dict.__repr__(self)[:1500]})"


class Server:
    sandbox_id = None  # if set, calls that name no sandbox go to this one

    def __init__(self, host, *flags, wrapper=(), reading=True, **options):
        self.log = host.home.parent / f"stderr-{marker()}"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [*wrapper, host.program, "serve", *host.backend.flags, *map(str, flags)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                **host.options(**options),
            )
        self.pid = self.process.pid
        self.backend = host.backend
        self.ids = itertools.count(1)
        self.incoming = queue.Queue()
        self.unclaimed = []
        if reading:
            self.start_reading()

    def start_reading(self):
        def read():
            for line in self.process.stdout:
                self.incoming.put(line)
            self.incoming.put(None)

        threading.Thread(target=read, daemon=True).start()

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, message):
        self.write(json.dumps(message).encode() + b"\n")

    def receive(self, wanted=lambda message: True):
        while True:
            for message in self.unclaimed:
                if wanted(message):
                    self.unclaimed.remove(message)
                    return message
            line = self.incoming.get(timeout=HANG_TIMEOUT_S)
            assert line is not None, f"the server closed its output: {self.log.read_text()}"
            self.unclaimed.append(json.loads(line.decode()))

    def response(self, request_id):
        return self.receive(lambda message: message.get("id") == request_id)

    def ask(self, method, params=None):
        request_id = next(self.ids)
        self.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params or {}})
        return request_id

    def request(self, method, params=None):
        return self.response(self.ask(method, params))

    def start(self, tool, /, **arguments):
        if self.sandbox_id and tool not in ("create_sandbox", "list_sandboxes"):
            arguments.setdefault("sandbox_id", self.sandbox_id)
        return self.ask("tools/call", {"name": tool, "arguments": arguments})

    def finish(self, request_id):
        return Result(self.response(request_id))

    def cancel(self, request_id):
        params = {"requestId": request_id}
        self.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params})

    def call(self, tool, /, **arguments):
        result = self.finish(self.start(tool, **arguments))
        assert not result.is_error, result
        return result

    def refusal(self, code, tool, /, **arguments):
        """Returns the message of a call that must fail with this code."""
        result = self.finish(self.start(tool, **arguments))
        assert result.is_error, result
        assert result["error"]["code"] == code, result
        assert result.text.startswith(f"Failed ({code}): ")
        return result["error"]["message"]

    def python(self, code, **arguments):
        return self.call("run_code", code=code, **arguments)

    def bash(self, code, **arguments):
        return self.call("run_code", language="bash", code=code, **arguments)

    def run(self, language, code, **arguments):
        return self.call("run_code", language=language, code=code, **arguments)

    def value(self, code, language="python", **arguments):
        result = self.run(language, code, **arguments)
        assert result["status"] == "ok", result
        return result.get("result")

    def output(self, code, **arguments):
        result = self.bash(code, **arguments)
        assert result["status"] == "ok", result
        return result["stdout"]

    def wait(self, started, **arguments):
        return self.call("wait_process", process_id=started["process_id"], **arguments)

    def pids_with(self, word, **arguments):
        """Searches inside the sandbox if the host cannot see into it, which resumes a stopped
        one."""
        if "linux" in self.backend.traits:
            return pids_with(word)
        found = self.bash(f"grep -lsxzF {word} /proc/[0-9]*/cmdline", **arguments)["stdout"]
        return [int(path.split("/")[2]) for path in found.split()]

    def states(self):
        listed = self.call("list_sandboxes")["sandboxes"]
        return {entry["name"] or entry["sandbox_id"]: entry["state"] for entry in listed}

    def peak_mib(self):
        return int(process_field(self.pid, "VmHWM")) / 1024

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        return self.process.wait(HANG_TIMEOUT_S)

    def kill(self):
        self.process.kill()
        self.process.wait()
