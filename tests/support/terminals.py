"""Runs sandpit on a real terminal."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import termios

import pytest
from harness import HANG_TIMEOUT_S, SYSTEM_PATH


class Terminal:
    def __init__(self, host, *args):
        self.master, self.slave = os.openpty()
        self.unread = b""
        self.resize(24, 80)
        self.modes_before = termios.tcgetattr(self.slave)
        env = {"TERM": "xterm", "PATH": f"{host.home}:{SYSTEM_PATH}"}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", host.program, *args], **host.options(env, **streams)
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        """Waits for the text, and returns the output before it."""
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], HANG_TIMEOUT_S)[0], self.unread
            self.unread += os.read(self.master, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def output_of(self, command):
        self.type(f"echo begin$((1)); {command}; echo end$((1))\r")
        self.expect("begin1\r\n")
        return self.expect("end1\r\n")

    def wait(self):
        code = self.process.wait(HANG_TIMEOUT_S)
        assert termios.tcgetattr(self.slave) == self.modes_before
        return code

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)


@pytest.fixture
def terminal(host):
    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(Terminal(host, *args)))
