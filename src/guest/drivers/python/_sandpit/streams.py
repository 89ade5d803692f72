"""Standard input and output."""

from __future__ import annotations

import io
import os
import resource
import sys
import time

from _sandpit import history
from _sandpit.control import SAVED_NULL, SAVED_STDERR, SAVED_STDOUT, SOCKET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TextIO

MAX_ORDERED_SWITCHES = 2000
SPARE_DESCRIPTORS = 2
ON_TERMINAL = os.isatty(1)

empty_input = sys.stdin


class OrderedFile(io.FileIO):
    """Waits for the guest agent to drain one output pipe before writing to the other, so that
    stdout and stderr stay in order."""

    last_fd = 1
    switches_left = 0

    def write(self, data: Any) -> int:
        if OrderedFile.last_fd != self.name:
            self.await_reader(OrderedFile.last_fd)
            OrderedFile.last_fd = self.fileno()
        view = memoryview(data).cast("B")
        if view and history.stream_room > 0:
            history.add_stream(self.fileno(), view)
        done = 0
        while done < len(view):
            count = super().write(view[done:])
            if count is None:  # a child process has made the pipe non-blocking
                os.set_blocking(self.fileno(), True)
            else:
                done += count
        return done

    @staticmethod
    def await_reader(fd: int) -> None:
        if OrderedFile.switches_left <= 0:
            return
        OrderedFile.switches_left -= 1
        import fcntl
        import termios

        pipe = SAVED_STDOUT if fd == 1 else SAVED_STDERR
        deadline = time.monotonic() + 0.05
        try:
            while (
                any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline
            ):
                time.sleep(0.00002)
        except OSError:  # a forked child has closed its descriptors
            OrderedFile.switches_left = 0


def open_output(name: str, fd: int) -> None:
    stream = io.TextIOWrapper(
        OrderedFile(fd, "w", closefd=False),
        encoding="utf-8",
        errors="backslashreplace",
        write_through=True,
    )
    stream.mode = "w"  # type: ignore[misc]
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)


def restore_outputs() -> None:
    OrderedFile.switches_left = 0 if ON_TERMINAL else MAX_ORDERED_SWITCHES
    for name, fd, saved in (("stdout", 1, SAVED_STDOUT), ("stderr", 2, SAVED_STDERR)):
        os.dup2(saved, fd)
        try:
            getattr(sys, name).flush()
        except Exception:  # closed, detached, or replaced by something broken
            open_output(name, fd)


def flush_outputs() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (contextlib is slow to import)
            stream.flush()
        except Exception:  # restore_outputs repairs it before the next cell
            pass


def read_from_stdin() -> TextIO:
    return open(0, encoding="utf-8", errors="replace", closefd=False)


def open_input(path: str | None) -> None:
    global empty_input
    os.dup2(SAVED_NULL, 0)
    if path:
        history.is_repeatable = False
        with io.FileIO(path) as file:
            os.dup2(file.fileno(), 0)
    elif empty_input.buffer is None or empty_input.closed:  # detached or closed by a cell
        empty_input = read_from_stdin()
    sys.stdin = read_from_stdin() if path else empty_input


def ensure_spare_descriptors() -> None:
    """Raises the limit if a cell has used every descriptor, since the driver needs one to report
    the error and read the next cell."""
    try:
        os.close(os.dup(SAVED_NULL))
    except OSError:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft + SPARE_DESCRIPTORS, hard), hard))


def warn(line: str) -> None:
    os.write(SAVED_STDERR, f"{line}\n".encode(errors="backslashreplace"))


def set_up() -> None:
    for fd, saved in ((3, SOCKET), (1, SAVED_STDOUT), (2, SAVED_STDERR), (0, SAVED_NULL)):
        os.dup2(fd, saved, inheritable=False)
    os.close(3)
    open_output("stdout", 1)
    open_output("stderr", 2)
