"""A cell's own directory and environment variables. docs/wire.md describes their file.

The variables may be secrets, which a memory image must not carry to another sandbox. So a value is
only ever copied to places that are wiped after use, or that an image leaves out. os.environ's own
methods would leave copies in freed strings, and in glibc, which keeps all that setenv is given.
"""

from __future__ import annotations

import contextlib
import io
import os
import posix
import sys
import time
from collections.abc import Iterator

from _sandpit import control, history

try:
    import ctypes
except ImportError:  # such a Python writes no images
    libc = None
else:
    libc = ctypes.PyDLL(None)
    libc.malloc.restype = ctypes.c_void_p

BYTES_HEADER = bytes.__basicsize__ - 1
SOLE_REFERENCE = 2  # one holder's, and that of the call that counts them

variables: dict[bytes, bytes] = posix.environ  # the dict behind os.environ
# The start and end address of each string that putenv was given, by the hashes of its name and
# value. They are never freed, since a library may have kept what getenv returned.
exported: dict[tuple[int, int], tuple[int, int]] = {}


def find_exported_bytes() -> list[int]:
    return [address for bounds in exported.values() for address in bounds]


def export(name: bytes, value: bytes) -> None:
    if not libc:
        os.putenv(name, value)
        return
    key = hash(name), hash(value)
    if key not in exported:
        length = len(name) + 1 + len(value)
        if not (start := libc.malloc(length + 1)):
            raise MemoryError
        ctypes.memmove(start, name + b"=", len(name) + 1)
        ctypes.memmove(start + len(name) + 1, value, len(value) + 1)
        exported[key] = start, start + length
    libc.putenv(ctypes.c_void_p(exported[key][0]))


def set_variable(name: bytes, value: bytes | None) -> None:
    old = variables.get(name)
    if value is None:
        variables.pop(name, None)
        os.unsetenv(name)
    else:
        export(name, value)
        variables[name] = value
    if libc and old and sys.getrefcount(old) == SOLE_REFERENCE:
        ctypes.memset(id(old) + BYTES_HEADER, 0, len(old))
    if name == b"TZ":
        time.tzset()


def remove_from_path(directories: list[str]) -> None:
    for directory in directories:
        with contextlib.suppress(ValueError):
            sys.path.remove(directory)


def return_to(directory: str) -> None:
    try:
        os.chdir(directory)
    except OSError:  # the cell has removed it
        os.chdir("/")


def apply_entry(data: bytearray, start: int, end: int, undo: contextlib.ExitStack) -> None:
    view, argument = memoryview(data), data.index(b" ", start) + 1
    if data.startswith((b"cd ", b"set "), start):
        history.is_repeatable = False
    if data.startswith(b"cd ", start):
        with contextlib.suppress(OSError):
            undo.callback(return_to, os.getcwd())
        os.chdir(os.fsdecode(bytes(view[argument:end])))
        return
    equals = data.index(b"=", argument, end)
    name, value = bytes(view[argument:equals]), bytes(view[equals + 1 : end])
    # Python itself reads this variable only when it starts.
    added = list(filter(None, os.fsdecode(value).split(":"))) if name == b"PYTHONPATH" else []
    if data.startswith(b"set ", start):
        undo.callback(set_variable, name, variables.get(name))
        undo.callback(remove_from_path, added)
    else:
        control.given_variables.update(control.fingerprint_variables({name: value}))
    sys.path[1:1] = added
    set_variable(name, value)


@contextlib.contextmanager
def applied(path: str) -> Iterator[None]:
    data, start = bytearray(os.path.getsize(path)), 0
    with io.FileIO(path) as file:
        file.readinto(data)
    with contextlib.ExitStack() as undo:
        while (end := data.find(0, start)) >= 0:
            apply_entry(data, start, end, undo)
            start = end + 1
        data[:] = bytes(len(data))
        yield
