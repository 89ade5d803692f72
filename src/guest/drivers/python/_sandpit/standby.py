"""A sleeping forked copy of the interpreter, which takes over if the original dies.

A plain fork leaves every other thread behind, so it is used only if there is none; see threads.py.
"""

from __future__ import annotations

import _signal  # type: ignore[import]
import _thread
import gc
import os
import sys
import time

from _sandpit import control, descriptors
from _sandpit.cells import Interpreter
from _sandpit.schedule import Schedule

WAKE, ADOPTED = _signal.SIGUSR1, _signal.SIGUSR2
ADOPTION_S = 20
ALL_SIGNALS = _signal.valid_signals()

# If the kernel must free memory, the original goes before a standby of the same size.
ORIGINAL_OOM_BIAS = 50

USUAL_OOM_SCORE = int(descriptors.read_proc("oom_score_adj") or 0)


def bias_oom_score(bias: int) -> None:
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"%d" % min(USUAL_OOM_SCORE + bias, 1000))
    except OSError:  # a cell has made it undumpable
        pass


class Checkpoint:
    """What a fork changes, as it was before."""

    def __init__(self, for_snapshot: bool) -> None:
        self.for_snapshot = for_snapshot
        self.folder = os.readlink("/proc/self/cwd")
        generator = getattr(sys.modules.get("random"), "_inst", None)
        self.random = generator and (generator, generator.getstate())
        self.has_threads = False
        self.pid = os.getpid()
        self.shed: list[descriptors.Shed] = []
        self.is_shed = False


def become_standby(saved: Checkpoint, ready: int, adopted: int) -> None:
    """Returns when it is to take over."""
    try:
        # A second fork makes it the agent's child, which a cell's os.wait() does not wait for.
        if os.fork():
            os._exit(0)
        os.setsid()
        bias_oom_score(0)
        if not saved.is_shed:
            saved.shed, saved.is_shed = descriptors.shed_all(saved.pid, {ready, adopted}), True
        os.write(ready, b"%d" % os.getpid())
        if not os.read(adopted, 1):  # the original has died, and cannot tell the agent of us
            os._exit(0)
        os.close(ready)
        os.close(adopted)
        # The original may still be ended before the agent has heard. A pause can outlast the wait.
        if not any(_signal.sigtimedwait({ADOPTED}, seconds) for seconds in (ADOPTION_S, 0)):
            os._exit(0)
        while _signal.sigwaitinfo({WAKE}).si_pid != os.getppid():
            pass
        while _signal.sigtimedwait(ALL_SIGNALS, 0):  # those were meant for the original
            pass
    except BaseException:
        os._exit(1)


def reap_unnoticed(child: int) -> None:
    """A cell's handler for SIGCHLD is to hear only of the cell's own children."""
    try:
        os.waitpid(child, 0)
        _signal.sigtimedwait({_signal.SIGCHLD}, 0)
        if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            _signal.raise_signal(_signal.SIGCHLD)
    except ChildProcessError:  # there are no others, or SIGCHLD is ignored
        pass


def introduce(word: str, child: int, ready: int, adopted: int) -> bool:
    pid = os.read(ready, 16)
    reap_unnoticed(child)
    if pid:
        os.write(adopted, b"!")  # first, as the agent may freeze this process once it has heard
        control.send(f"{word} {pid.decode()}")
    return bool(pid)


def split(saved: Checkpoint) -> bool | None:
    """Whether a standby was made; None in that standby, once it is woken."""
    ends: list[int] = []
    try:
        ends += os.pipe()
        ends += os.pipe()
        ready_read, ready_write, adopted_read, adopted_write = ends
        child = os.fork()
        if not child:
            ends.clear()
            os.close(ready_read)
            os.close(adopted_write)
            become_standby(saved, ready_write, adopted_read)
            return None
        os.close(ends.pop(1))
        return introduce(
            "kept" if saved.for_snapshot else "standby", child, ready_read, adopted_write
        )
    finally:
        for end in ends:
            os.close(end)


def split_for_good(saved: Checkpoint) -> bool | None:
    """A snapshot's copy leaves another behind when it is woken, for the next restore."""
    made = split(saved)
    try:
        while made is None and saved.for_snapshot and split(saved) is None:
            pass
    except OSError:  # this restore works, and the next will say that it has no variables
        pass
    return made


def discard_standby(saved: Checkpoint) -> bool:
    """No newer standby is to be expected, and the last one would only fall further behind."""
    if not saved.for_snapshot:
        control.send("standby 0")
    return False


def make_copy(saved: Checkpoint) -> bool | None:
    """As split."""
    if saved.for_snapshot or _thread._count():
        with control.LibraryImports():
            from _sandpit import databases
        if databases.forbids_copy(saved.for_snapshot):
            return discard_standby(saved)
    if len(os.listdir("/proc/self/task")) == 1:
        return split_for_good(saved)
    try:
        with control.LibraryImports():
            from _sandpit import threads
    except ImportError:  # this Python has no ctypes
        return discard_standby(saved)
    if threads.stop_pools():
        return split_for_good(saved)

    saved.has_threads = True
    directory = saved.folder if saved.for_snapshot else None
    try:
        made = threads.split(threads.make_plan(directory, USUAL_OOM_SCORE, ADOPTION_S))
    except threads.UnsupportedError:
        return discard_standby(saved)
    if made is None:
        saved.shed = threads.rebuilt_descriptors()
    return made


def checkpoint(interpreter: Interpreter, schedule: Schedule, for_snapshot: bool) -> bool:
    """True in the standby, once it has taken over."""
    # No handler, and no finalizer, may run in the copy.
    mask, collecting = _signal.pthread_sigmask(_signal.SIG_BLOCK, ALL_SIGNALS), gc.isenabled()
    gc.disable()
    try:
        began = time.monotonic()
        bias_oom_score(ORIGINAL_OOM_BIAS)
        made = make_copy(saved := Checkpoint(for_snapshot))
    except (OSError, RuntimeError, ImportError):  # out of resources, or our files were deleted
        made = False

    if made is None:
        with control.LibraryImports():
            from _sandpit import takeover
        takeover.take_over(interpreter, saved)
        schedule.note_takeover(interpreter.cell_count, saved.has_threads)
    elif for_snapshot:
        if not made:
            control.send("kept 0")
    elif made:
        schedule.note_saved(time.monotonic() - began)
    else:
        schedule.note_failure()
    if collecting:
        gc.enable()
    _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
    return made is None
