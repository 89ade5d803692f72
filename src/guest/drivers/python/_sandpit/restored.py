"""After a restore, points each handle on a replaced file at the new file, or makes it raise.

The guest agent lists the handles and what to do with each; docs/wire.md describes the format. It
then checks the result and kills the interpreter if a stale handle remains, so a failure here cannot
corrupt a file.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import gc
import os
import sys
from collections.abc import Callable
from typing import Any

from _sandpit import control, databases, descriptors

LIST = os.path.join(os.path.dirname(control.DIRECTORY), "restored.python")
PROT_NONE, MAP_FIXED = 0, 0x10
KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_SYNC


def instances(module: str, *names: str) -> list[Any]:
    """The collector does not track every type, but it does track what refers to them."""
    kinds = tuple(getattr(sys.modules[module], name) for name in names if module in sys.modules)
    if not kinds:
        return []
    objects = gc.get_objects()
    if sys.version_info < (3, 10):
        near = gc.get_referents(*objects)
        objects += near + gc.get_referents(*(each for each in near if not gc.is_tracked(each)))
    return list({id(each): each for each in objects if issubclass(type(each), kinds)}.values())


def replace(fd: int, path: bytes, flags: int) -> None:
    other = os.open(path, flags)
    try:
        os.dup2(other, fd, os.get_inheritable(fd))
    finally:
        os.close(other)


def reopen(fd: int, path: bytes, offset: int, whence: int) -> bool:
    try:
        replace(fd, path, fcntl.fcntl(fd, fcntl.F_GETFL) & KEPT_FLAGS)
        os.lseek(fd, offset, whence)
    except OSError:
        return False
    return True


class Mappings:
    """Python's mmap objects, by address. The guest agent deals with native libraries' mappings."""

    def __init__(self) -> None:
        with control.LibraryImports():
            import ctypes
            import mmap
        self.mmap = mmap
        self.map = ctypes.CDLL(None).mmap
        self.map.restype = ctypes.c_void_p
        self.map.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
        self.objects: dict[int, Any] = {}
        view = (ctypes.c_size_t * 16)()  # room for a Py_buffer, which starts with the address
        for each in instances("mmap", "mmap"):
            if not each.closed:
                ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(each), view, 0)
                self.objects[view[0]] = each
                ctypes.pythonapi.PyBuffer_Release(view)

    def within(self, start: int, length: int) -> list[Any]:
        return [each for at, each in self.objects.items() if start <= at < start + length]

    def remap(self, path: bytes, start: int, length: int, offset: int, writable: int) -> bool:
        try:
            fd = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
        except OSError:
            return False
        access = self.mmap.PROT_READ | (self.mmap.PROT_WRITE if writable else 0)
        address = self.map(start, length, access, self.mmap.MAP_SHARED | MAP_FIXED, fd, offset)
        os.close(fd)
        return bool(address == start)

    def unmap(self, start: int, length: int) -> None:
        for each in self.within(start, length):
            with contextlib.suppress(BufferError):
                each.close()
        # A NumPy array may still point there. It must fault, not see whatever is mapped next.
        flags = self.mmap.MAP_PRIVATE | self.mmap.MAP_ANONYMOUS | MAP_FIXED
        self.map(start, length, PROT_NONE, flags, -1, 0)


def remap_all(entries: list[list[bytes]]) -> tuple[set[bytes], list[Callable[[], None]]]:
    """Returns the paths whose mappings now show the new file, and what closes the others."""
    followed: set[bytes] = set()
    closers: list[Callable[[], None]] = []
    if not entries or "mmap" not in sys.modules:
        return followed, closers
    mappings = Mappings()
    for action, place, path in entries:
        start, length, offset, writable = map(int, place.split(b","))
        if not mappings.within(start, length):
            continue
        if action == b"remap" and mappings.remap(path, start, length, offset, writable):
            followed.add(path)
        else:
            closers.append(functools.partial(mappings.unmap, start, length))
    return followed, closers


def close_lost_mappings(listing: bytes) -> list[str]:
    """Takes what the restorer could not map (../native/image_format.h), and returns the paths."""
    mappings, paths = Mappings(), []
    for line in listing.split(b"\n")[:-1]:
        start, length, path = line.split(b" ", 2)
        mappings.unmap(int(start), int(length))
        paths.append(os.fsdecode(path))
    return paths


def close_files(fds: set[int]) -> None:
    """Their buffers would otherwise go on serving the old file's bytes."""
    names = ("BufferedReader", "BufferedRandom", "BufferedWriter", "FileIO")
    for file in instances("_io", *names):
        with contextlib.suppress(OSError, ValueError, AttributeError):  # closed, or not of a file
            if file.fileno() in fds:
                file.close()


def close_connections(paths: set[bytes]) -> None:
    for connection in instances("_sqlite3", "Connection"):
        sqlite = sys.modules["_sqlite3"]
        try:
            cursor = sqlite.Cursor(connection)
            files = [row[2] for row in cursor.execute("PRAGMA database_list")]
            names = {each if isinstance(each, bytes) else os.fsencode(each) for each in files}
            is_stale = not paths.isdisjoint(names)
        except sqlite.ProgrammingError:  # it is closed, or is another thread's
            is_stale = False
        except sqlite.Error:
            is_stale = True
        if is_stale:
            connection.close()


def update(entries: list[list[bytes]]) -> None:
    # This comes first: if it raises, the handles stay stale and the interpreter is killed.
    replaced = {int(fd): os.fsdecode(path) for _, fd, path in entries if fd.isdigit()}
    databases.release(databases.affected_by(replaced))
    released = {b"%d" % fd for fd in replaced if not descriptors.path_of(fd)}
    entries = [each for each in entries if each[1] not in released]

    # SQLite's own mappings have no mmap object, and go when its connections are closed below.
    followed, unmappers = remap_all([each for each in entries if each[0] in (b"remap", b"unmap")])
    closed: dict[int, bytes] = {}
    for action, number, path in entries:
        if action in (b"remap", b"unmap"):
            continue
        fd = int(number)
        if action == b"close" or not reopen(fd, path, 0, os.SEEK_END):
            closed[fd] = path
    # An mmap object has a descriptor of its own, for size() and resize().
    for fd, path in closed.items():
        if path not in followed or not reopen(fd, path, 0, os.SEEK_SET):
            replace(fd, b"/", os.O_PATH)  # every read, write and lock fails on this

    for unmap in unmappers:  # after the descriptors, as this closes some of them
        unmap()
    # This comes last, or SQLite would delete the restored log or journal as its own.
    if closed:
        close_connections(set(closed.values()))
        close_files(set(closed))


def update_handles() -> None:
    with contextlib.suppress(OSError), open(LIST, "r+b") as file:
        try:
            update([entry.split(b" ", 2) for entry in file.read().split(b"\0")[:-1]])
        except databases.StaleLibraryError as error:
            os.write(control.SAVED_STDERR, os.fsencode(f"{error}\n"))
        except Exception as error:
            os.write(control.SAVED_STDERR, f"Cannot reopen a restored file: {error!r}\n".encode())
        file.truncate(0)
