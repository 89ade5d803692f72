"""Keeps native libraries from writing stale state to their files.

A library such as DuckDB, LMDB, HDF5 or RocksDB locks a file and then trusts what it has cached of
it. After a rollback or a restore that cache is stale, and an inert descriptor is no protection: the
library still writes through mappings, and opens and deletes its logs by path. So its connections
are closed without a write, as DuckDB's are here and SQLite's elsewhere, or the interpreter ends.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import stat
import sys
from collections.abc import Callable, Iterable
from typing import Any

from _sandpit import descriptors, imports

SQLITE_MAGIC, DUCKDB_MAGIC, DUCKDB_MAGIC_OFFSET = b"SQLite format 3\0", b"DUCK", 8
SCAN_BATCH = 10_000
POOL_PACKAGES = {
    "threading",
    "queue",
    "selectors",
    "concurrent",
    "multiprocessing",
    "joblib",
    "tqdm",
}


class StaleLibraryError(Exception):
    def __init__(self, paths: Iterable[str]) -> None:
        names = descriptors.name_files(paths)
        super().__init__(
            f"Python's variables were discarded: a native library had {names} open, "
            "and would have written outdated data there. Close such files after use."
        )


def header_of(fd: int) -> bytes:
    """Reopens only an inert descriptor. Closing a second descriptor would release the POSIX lock
    that a live one holds."""
    try:
        if not descriptors.is_inert(fd):
            return os.pread(fd, len(SQLITE_MAGIC), 0)
        with open(f"/proc/self/fd/{fd}", "rb", buffering=0) as file:
            return file.read(len(SQLITE_MAGIC)) or b""
    except OSError:
        return b""


def is_duckdb(fd: int) -> bool:
    return header_of(fd).startswith(DUCKDB_MAGIC, DUCKDB_MAGIC_OFFSET)


def are_duckdb(files: dict[int, str]) -> bool:
    """Whether all of the files are DuckDB's. Its logs have no header, so they match by name."""
    databases = {path for fd, path in files.items() if is_duckdb(fd)}
    return all(
        path in databases or path.rpartition(".wal")[0] in databases for path in files.values()
    )


def is_sqlite(fd: int, path: str) -> bool:
    """A new database has no header until its first commit."""
    return (
        path.endswith("-shm") or header_of(fd) == SQLITE_MAGIC or os.path.exists(f"{path}-journal")
    )


def native_locks(locked: list[tuple[int, int, int]], paths: dict[int, str]) -> dict[int, str]:
    """Takes the descriptor, flags and inode of each locked file. Returns the paths of those that a
    library may write to, by descriptor, leaving out SQLite's and those that Python code locked.
    `paths` overrides the kernel's, which are wrong for files that a restore has replaced."""
    by_python = {inode for fd, _, inode in locked if imports.python_locks.get(fd) == inode}
    found = {}
    for fd, flags, inode in locked:
        with contextlib.suppress(OSError):  # closed by now
            status, path = os.fstat(fd), paths.get(fd) or descriptors.path_of(fd)
            if stat.S_ISCHR(status.st_mode):
                continue
            has_data = stat.S_ISREG(status.st_mode) and status.st_size > 0
            only_reads = has_data and flags & os.O_ACCMODE == os.O_RDONLY and not is_duckdb(fd)
            if inode not in by_python and not only_reads and not is_sqlite(fd, path):
                found[fd] = path
    return found


def held_native_locks(paths: dict[int, str]) -> dict[int, str]:
    """For a running interpreter. gVisor lists no locks, so DuckDB's are inferred."""
    locked = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode) or descriptors.is_inert(fd):
                continue
            details = descriptors.read_proc(f"fdinfo/{fd}")
            if b"\nlock:" in details or (not details.startswith(b"pos:") and is_duckdb(fd)):
                locked.append((fd, fcntl.fcntl(fd, fcntl.F_GETFL), status.st_ino))
    return native_locks(locked, paths)


def has_working_threads() -> bool:
    """Whether any other Python thread is more than the idle part of a pool or a progress bar."""
    for innermost in sys._current_frames().values():
        if innermost.f_globals is globals():
            continue
        frame: Any = innermost
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in POOL_PACKAGES:
            frame = frame.f_back
        if frame or innermost.f_code.co_name == "run":  # that is, calling a C function
            return True
    return False


def forbids_copy(for_snapshot: bool) -> bool:
    """Whether native locks rule out a standby. A revived thread could write before its connection
    is closed, and a snapshot must not promise variables that its restore would discard."""
    if has_working_threads():
        return bool(held_native_locks({}))
    return for_snapshot and not are_duckdb(held_native_locks({}))


def duckdb_connections() -> list[Any]:
    """Finds every connection. The garbage collector tracks neither connections nor the tuples and
    dicts that hold only untracked objects, so those are searched too."""
    duckdb = sys.modules.get("duckdb")
    if not duckdb or not (kind := getattr(duckdb, "DuckDBPyConnection", None)):
        return []
    default = duckdb.default_connection  # a function since DuckDB 1.2
    pending, found = gc.get_objects(), {}
    pending.append([default() if callable(default) else default])
    while pending:
        referents = gc.get_referents(*pending[-SCAN_BATCH:])
        del pending[-SCAN_BATCH:]
        for each in referents:
            if type(each) is kind:
                found[id(each)] = each
            elif (type(each) is tuple or type(each) is dict) and not gc.is_tracked(each):
                pending.append(each)
    return list(found.values())


def interrupt_duckdb(error: BaseException | None) -> None:
    """DuckDB answers SIGINT with a RuntimeError, and leaves the query running in its threads."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, KeyboardInterrupt) or (
            type(error) is RuntimeError and error.args == ("Query interrupted",)
        ):
            for connection in duckdb_connections():
                with contextlib.suppress(Exception):  # closed
                    connection.interrupt()
            return
        error = error.__context__


def close_duckdb(files: dict[int, str], still_open: Callable[[], list[str]]) -> None:
    """Closes these database files, by descriptor, without a write. An in-memory database only
    detaches them, if it can. Whatever fails stays open, for the caller to find."""
    paths = set(files.values())
    users = []
    for connection in duckdb_connections():
        with contextlib.suppress(Exception):  # closed, or unusable since a fatal error
            cursor = connection.cursor()  # a cursor is outside the connection's transaction
            listing = "select database_name, path from duckdb_databases() where not internal"
            databases = cursor.execute(listing).fetchall()
            if stale := [name for name, at in databases if at and os.path.realpath(at) in paths]:
                # A checkpoint would write the cached state, and then delete the log by its path.
                cursor.execute("pragma disable_checkpoint_on_shutdown")
                users.append((connection, cursor, stale))
            else:
                cursor.close()

    for _, cursor, stale in users:
        for name in stale:
            with contextlib.suppress(Exception):  # the main database cannot be detached
                cursor.execute('detach database if exists "{}"'.format(name.replace('"', '""')))
    are_detached = not still_open()
    for connection, cursor, _ in users:
        with contextlib.suppress(Exception):  # a cursor is closed along with its connection
            if are_detached:
                cursor.execute("pragma enable_checkpoint_on_shutdown")
            cursor.close()
        if not are_detached:
            with contextlib.suppress(Exception):
                connection.close()


def release(files: dict[int, str]) -> None:
    """Makes the libraries close these files, or raises StaleLibraryError."""
    links = {fd: descriptors.path_of(fd) for fd in files}

    def still_open() -> list[str]:
        return [path for fd, path in files.items() if descriptors.path_of(fd) == links[fd]]

    if files and are_duckdb(files):
        close_duckdb(files, still_open)
    if remaining := still_open():
        raise StaleLibraryError(remaining)


def affected_by(replaced: dict[int, str]) -> dict[int, str]:
    """Returns the native locks that guard any of these files. A lock guards its own file and that
    file's log. A dedicated lock file guards its whole directory."""

    def guards(path: str, other: str) -> bool:
        directory, name = os.path.split(path)
        is_lock_file = "lock" in name.lower()
        return other.startswith(f"{directory}/" if is_lock_file else path)

    locks, paths = held_native_locks(replaced), replaced.values()
    return {fd: path for fd, path in locks.items() if any(guards(path, each) for each in paths)}
