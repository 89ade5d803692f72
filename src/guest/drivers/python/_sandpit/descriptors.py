"""Detaches a standby's descriptors, and reopens them after a rollback.

A standby must hold nothing open: a pipe's reader would never see EOF, a port or a lock would stay
taken, and a file's offset would be shared. So each descriptor is replaced with an inert O_PATH
handle of the same number, on which every read and write fails.

For an interpreter with threads, ../native/descriptors.h does this, with the same rules for files.
"""

from __future__ import annotations

import fcntl
import os
import stat
import sys
from collections.abc import Iterable

from _sandpit import control

RESTORED = (f"{control.WORKSPACE}/", "/home/")
MEMORY_DEVICES = 1  # the major number of /dev/null and /dev/urandom
LOST_FILES = "open files that were locked, or changed since (open them again)"
LOST_OTHERS = "connections, listening sockets and pipes"
MAX_LISTED = 5


def read_proc(path: str) -> bytes:
    try:
        with open(f"/proc/self/{path}", "rb") as file:
            return file.read()
    except OSError:  # a thread that has just ended
        return b""


def path_of(fd: int) -> str:
    """Returns the descriptor's path, or "" if it is closed."""
    try:
        return os.readlink(f"/proc/self/fd/{fd}").removesuffix(" (deleted)")
    except OSError:
        return ""


def is_inert(fd: int) -> bool:
    return bool(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_PATH)


def name_files(paths: Iterable[str]) -> str:
    names = sorted(set(paths))
    return ", ".join(names[:MAX_LISTED]) + (" and others" if len(names) > MAX_LISTED else "")


class Detached:
    """Records a descriptor's state, and makes the descriptor inert."""

    def __init__(self, fd: int, status: os.stat_result, owner: int) -> None:
        self.fd = fd
        self.inode = status.st_ino
        self.size, self.modified = status.st_size, status.st_mtime_ns
        self.flags = fcntl.fcntl(fd, fcntl.F_GETFL)
        self.inheritable = os.get_inheritable(fd)
        self.is_file = (
            stat.S_ISREG(status.st_mode)
            or stat.S_ISDIR(status.st_mode)
            or (stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) == MEMORY_DEVICES)
        )
        self.loss = LOST_FILES if self.is_file else LOST_OTHERS  # if it cannot be reopened
        self.offset = offset_of(fd) if self.is_file else 0
        is_device = stat.S_ISCHR(status.st_mode)  # under gVisor, /dev/null would seem locked
        self.was_locked = self.is_file and not is_device and is_locked(owner, fd)
        self.path = os.readlink(f"/proc/self/fd/{fd}")
        self.become(os.open(f"/proc/self/fd/{fd}" if self.is_file else "/", os.O_PATH))

    def become(self, other: int) -> None:
        os.dup2(other, self.fd, self.inheritable)
        os.close(other)

    def follow_path(self) -> None:
        """Points the handle at the file that a snapshot's restore has put at its path."""
        if self.is_file and self.path.startswith(RESTORED):
            try:
                self.become(os.open(self.path, os.O_PATH))
            except OSError:  # the file was deleted, so keep the old handle
                return

    def would_overwrite(self) -> bool:
        """Whether the descriptor writes at an offset in a file that has changed since the fork."""
        now = os.fstat(self.fd)
        writes = self.flags & (os.O_WRONLY | os.O_RDWR) and not self.flags & os.O_APPEND
        changed = (now.st_size, now.st_mtime_ns) != (self.size, self.modified)
        return bool(writes) and changed and stat.S_ISREG(now.st_mode)

    def reopen(self) -> bool:
        """Returns True on success. A locked file stays inert, because its user would assume that it
        still holds the lock."""
        if not self.is_file or self.was_locked:
            return False
        flags = self.flags & ~(os.O_NOFOLLOW | os.O_TMPFILE)
        try:
            if self.would_overwrite():
                return False
            self.become(os.open(f"/proc/self/fd/{self.fd}", flags))
            if self.offset:
                os.lseek(self.fd, self.offset, os.SEEK_SET)
        except OSError:
            return False
        return True


def offset_of(fd: int) -> int:
    try:
        return os.lseek(fd, 0, os.SEEK_CUR)
    except OSError:  # an O_PATH handle, or a file in /proc
        return 0


def is_locked(owner: int, fd: int) -> bool:
    """Checks the original process, because a fork does not inherit POSIX locks."""
    with open(f"/proc/{owner}/fdinfo/{fd}", "rb", buffering=0) as file:
        details = file.read(4096) or b""
    return b"\nlock:" in details if details.startswith(b"pos:") else probe_for_lock(fd)


def probe_for_lock(fd: int) -> bool:
    """Probes for a lock, for gVisor, whose fdinfo lists none."""
    try:
        other = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
    except OSError:
        return False
    try:
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        whole_file = fcntl.F_WRLCK.to_bytes(2, sys.byteorder) + bytes(30)  # a struct flock
        holder = fcntl.fcntl(other, fcntl.F_GETLK, whole_file)
        return int.from_bytes(holder[:2], sys.byteorder) != fcntl.F_UNLCK
    except OSError:
        return True
    finally:
        os.close(other)


def detach_all(owner: int, spared: set[int]) -> list[Detached]:
    outputs = [os.fstat(fd) for fd in (control.SAVED_STDOUT, control.SAVED_STDERR)]
    detached = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        try:
            status = os.fstat(fd)
        except OSError:  # the listing's own
            continue
        is_output = any(os.path.samestat(status, output) for output in outputs)
        if fd not in spared and fd not in control.OWN_DESCRIPTORS and not is_output:
            detached.append(Detached(fd, status, owner))
    return detached
