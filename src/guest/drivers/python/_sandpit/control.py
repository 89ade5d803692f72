"""The control socket to the guest agent. docs/wire.md describes the protocol."""

from __future__ import annotations

import _thread
import os
import posix
import select
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

DIRECTORY = os.path.dirname(os.path.dirname(__file__))
WORKSPACE = "/workspace"

# Far above what a cell opens, so that closing or replacing low descriptors does no harm.
FIRST_OWN = min(900, os.sysconf("SC_OPEN_MAX") - 4)
SOCKET, SAVED_STDOUT, SAVED_STDERR, SAVED_NULL = OWN_DESCRIPTORS = range(FIRST_OWN, FIRST_OWN + 4)


def fingerprint_variables(variables: dict[bytes, bytes]) -> dict[int, int]:
    return {hash(name): hash(value) for name, value in variables.items()}


# The environment that the sandbox has set, as opposed to the code. Hashed, because a memory image
# must not carry it to another sandbox.
given_variables = fingerprint_variables(posix.environ)
# Kept so that an image can leave them out. One that the code replaced would otherwise be freed.
initial_values = list(posix.environ.values())

sends_bundles = False  # the running cell's values go to a program; see results.py
received, unsent = bytearray(), bytearray()
sending = _thread.RLock()  # type: ignore[attr-defined]


def flush() -> None:
    with sending:
        while unsent:
            try:
                del unsent[: os.write(SOCKET, unsent)]
            except OSError:  # the cell has closed it
                os._exit(1)


def send(line: str) -> None:
    with sending:
        unsent.extend(f"{line}\n".encode())
    flush()


def queue_text(word: str, text: str) -> None:
    """Queues the text to be sent with the next line, which saves the guest agent a wake-up."""
    payload = text.encode(errors="backslashreplace")
    with sending:
        unsent.extend(f"{word} {len(payload)}\n".encode() + payload)


def send_text(word: str, text: str) -> None:
    queue_text(word, text)
    flush()


def note(text: str) -> None:
    """Adds a note to the result, separate from the cell's output."""
    send_text("note", f"{text}\n")


def is_readable_within(seconds: float | None) -> bool:
    return bool(select.select([SOCKET], [], [], seconds)[0])


def next_line(
    seconds: float | None = None, wait: Callable[[float | None], bool] = is_readable_within
) -> str | None:
    """Returns the next line from the guest agent, or None on a timeout."""
    while b"\n" not in received:
        if not wait(seconds):
            return None
        data = os.read(SOCKET, 4096)
        if not data:
            os._exit(0)
        received.extend(data)
    line, _, received[:] = received.partition(b"\n")
    return line.decode()


def ask(question: str, answers: tuple[str, ...]) -> str:
    """Sends a question and returns its answer. Other lines stay queued until the cell ends."""
    send(question)
    others = ""
    try:
        while (line := next_line() or "") not in answers:
            others += f"{line}\n"
        return line
    finally:
        received[:0] = others.encode()


def await_resume() -> tuple[int, int, bool]:
    """Returns how many cells have started and ended, and whether the sandbox is new."""
    # Lines before "resume" were meant for the original.
    received.clear()
    while not (line := next_line() or "").startswith("resume "):
        pass
    _, started, done_count, *flags = line.split()
    return int(started), int(done_count), "new" in flags


class LibraryImports:
    """Keeps files in the workspace from shadowing the standard library during our own imports."""

    def __enter__(self) -> None:
        self.path = sys.path
        sys.path = [directory for directory in self.path if directory not in ("", ".", WORKSPACE)]

    def __exit__(self, *_: object) -> None:
        sys.path = self.path


os.register_at_fork(after_in_child=sending._at_fork_reinit)
