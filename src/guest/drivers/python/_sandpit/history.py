"""Remembers each cell's code and outputs, for In, Out, %history and %notebook.

Outputs go to a file among the logs. That keeps memory small, and keeps what was printed, such as a
secret from the environment, out of a snapshot.
"""

from __future__ import annotations

import _weakref
import builtins
import marshal
import os
import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOG = "/var/log/sandpit/python-outputs"  # and the one before it, with .1 added
MAX_LOG = 16 << 20
MAX_UNWRITTEN = 16 << 10
MAX_INPUTS = 8 << 20
MAX_STREAMS = 256 << 10  # of one cell
MAX_DISPLAYS = 8 << 20  # of one cell
OVERHEAD = 200  # what keeping anything costs, in bytes
DROPPED = "# This cell is no longer kept."
NOT_REPEATABLE = "not-repeatable"
MAX_RESULTS, MAX_OBJECTS, MAX_ITEMS = 100, 10, 100_000


class Results(dict):  # type: ignore[type-arg]
    """A value that is large is held weakly, so that deleting its variable frees it."""

    def __missing__(self, number: int) -> object:
        if (value := weak_results.get(number, lambda: None)()) is None:
            raise KeyError(number)
        return value


inputs = [""]
results = Results()
weak_results: dict[int, Any] = {}
# By cell: its tags, and its outputs or their place in the log. An output is a kind and its content.
records: dict[int, tuple[list[str], Any]] = {}
outputs: list[tuple[str, Any]] = []
unwritten: dict[int, bytes] = {}  # by cell, the outputs that are still to go into the log
unwritten_size = 0
stream_room, display_room, input_size, oldest_input = MAX_STREAMS, MAX_DISPLAYS, 0, 1
is_repeatable = True  # whether Jupyter could run this cell the same way
ending: list[str] | None = None  # the tags of a cell whose outputs are still to be stored


def add_stream(fd: int, data: memoryview) -> None:
    global stream_room
    outputs.append(("stdout" if fd == 1 else "stderr", bytes(data[:stream_room])))
    stream_room -= len(data) + OVERHEAD // 4
    if stream_room <= 0:
        outputs.append(("stderr", b"\n[The rest of this cell's output was not kept.]\n"))


def add(kind: str, content: dict[str, Any]) -> None:
    global display_room
    if display_room > 0:
        display_room -= OVERHEAD + sum(len(each) for each in content.values())
        lost = ("stderr", b"[The rest of this cell's output was not kept.]\n")
        outputs.append((kind, content) if display_room > 0 else lost)


def begin(source: str) -> None:
    global input_size, oldest_input
    if not source.strip():
        return
    inputs.append(source.rstrip("\n"))
    input_size += len(inputs[-1]) + OVERHEAD
    while input_size > MAX_INPUTS and oldest_input < len(inputs):
        input_size -= len(inputs[oldest_input]) + OVERHEAD
        inputs[oldest_input] = DROPPED
        records.pop(oldest_input, None)
        oldest_input += 1


def is_large(value: Any, is_inner: bool = False) -> bool:
    kind, size = type(value), 1
    if kind in (list, tuple, dict) and len(value) <= MAX_OBJECTS and not is_inner:
        return any(is_large(each, True) for each in (value.values() if kind is dict else value))
    if kind in (list, tuple, dict, set, str, bytes, bytearray):
        return len(value) > MAX_ITEMS
    library = str(kind.__module__).partition(".")[0]
    if library in ("numpy", "pandas", "polars", "pyarrow", "torch") and hasattr(kind, "shape"):
        for length in value.shape:
            size *= length
    return size > MAX_ITEMS or library in ("matplotlib", "PIL")


def shows_environment(text: str) -> bool:
    """Whether it has a variable's value, other than a path or a short word."""
    data = text.encode(errors="replace") if len(text) >= 8 else b""
    return bool(data) and any(
        len(value) >= 8 and value[:1] != b"/" and value in data for value in posix.environ.values()
    )


def keep_result(value: object, text: str) -> None:
    number = len(inputs) - 1
    if is_large(value):
        if type(value).__weakrefoffset__:
            weak_results[number] = _weakref.ref(value)
    elif not shows_environment(text):
        results[number] = value
    for kept in (results, weak_results):
        if len(kept) > MAX_RESULTS:
            del kept[next(iter(kept))]


def end(tags: list[str]) -> None:
    global ending, is_repeatable
    ending = tags if is_repeatable else [*(tags or ["raises-exception"]), NOT_REPEATABLE]
    is_repeatable = True


def append_to_log(data: bytes) -> int:
    """Returns where it starts."""
    fd = os.open(LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK, 0o600)
    try:
        os.write(fd, data)
        size = os.lseek(fd, 0, os.SEEK_CUR)
    finally:
        os.close(fd)
    if size > MAX_LOG:
        os.replace(LOG, f"{LOG}.1")
    return size - len(data)


def flush() -> None:
    """Call this before the process is copied, so that the copy has no outputs in its memory."""
    global unwritten_size
    if not unwritten:
        return
    try:
        offset = append_to_log(b"".join(unwritten.values()))
        for number, data in unwritten.items():
            if number in records:
                records[number] = records[number][0], (offset, len(data), hash(data))
            offset += len(data)
    except OSError:  # their records say that they are gone
        pass
    unwritten.clear()
    unwritten_size = 0


def store() -> None:
    """Call this once the cell's result has been sent, so that it does not wait for the disk."""
    global ending, stream_room, display_room, unwritten_size
    if ending is None:
        return
    number = len(inputs) - 1
    records[number] = ending, None if outputs else ()
    try:
        if outputs:
            unwritten[number] = marshal.dumps(outputs)
            unwritten_size += len(unwritten[number]) + OVERHEAD
    except ValueError:
        pass
    outputs.clear()
    ending, stream_room, display_room = None, MAX_STREAMS, MAX_DISPLAYS
    if unwritten_size > MAX_UNWRITTEN:
        flush()


def outputs_of(number: int) -> list[tuple[str, Any]] | None:
    """Returns None if they are gone: the log has moved on, or belongs to another sandbox."""
    flush()
    place = records.get(number, ([], None))[1]
    for path in (LOG, f"{LOG}.1") if place else ():
        if os.path.isfile(path):
            with open(path, "rb") as file:
                data = os.pread(file.fileno(), place[1], place[0])
            if hash(data) == place[2]:
                return marshal.loads(data)  # type: ignore[no-any-return]
    return [] if place == () else None


vars(builtins).update(In=inputs, Out=results)
