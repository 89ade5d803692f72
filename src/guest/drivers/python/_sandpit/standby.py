"""Makes a standby: a sleeping fork of the interpreter, which takes over if the original dies.

The same mechanism keeps a snapshot's variables. A standby goes through these steps:

1. The original blocks all signals, disables the garbage collector, and forks twice, so that the
   copy becomes the guest agent's child.
2. The copy detaches its descriptors (descriptors.py), and sends its pid over the `ready` pipe.
3. The original acknowledges on the `adopted` pipe, and then reports the pid to the guest agent.
4. The guest agent sends ADOPTED. A copy that misses either acknowledgment exits, so none leaks.
5. The copy sleeps until the guest agent sends WAKE, and then runs rollback.py.

Until step 5 the copy must run no user code (no signal handler or finalizer), and must hold none of
the user's descriptors open. It shares the original's control socket and output pipes, but does not
use them.

A plain fork drops every other thread, so an interpreter with threads uses threads.py instead.
schedule.py decides when to fork.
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

# Makes the OOM killer choose the original before a standby of the same size.
ORIGINAL_OOM_BIAS = 50

base_oom_score = 0


def note_new_process() -> None:
    global base_oom_score
    base_oom_score = int(descriptors.read_proc("oom_score_adj") or 0)


note_new_process()


def bias_oom_score(bias: int) -> None:
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"%d" % min(base_oom_score + bias, 1000))
    except OSError:  # a cell has made the process undumpable
        pass


class Checkpoint:
    """The state that a fork loses or changes, recorded so that a rollback can restore it."""

    def __init__(self, for_snapshot: bool) -> None:
        self.for_snapshot = for_snapshot
        self.directory = os.readlink("/proc/self/cwd")
        generator = getattr(sys.modules.get("random"), "_inst", None)
        self.random = generator and (generator, generator.getstate())
        self.has_threads = False
        self.pid = os.getpid()
        self.detached: list[descriptors.Detached] = []
        self.is_detached = False
        self.is_image = False
        self.objects: list[object] | None = None  # all that a rollback may repair, if known


class Undisturbed:
    """Holds back signal handlers and finalizers, which must not run in a copy."""

    def __enter__(self) -> None:
        self.mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ALL_SIGNALS)
        self.was_collecting = gc.isenabled()
        gc.disable()

    def __exit__(self, *_: object) -> None:
        if self.was_collecting:
            gc.enable()
        _signal.pthread_sigmask(_signal.SIG_SETMASK, self.mask)


def become_standby(saved: Checkpoint, ready: int, adopted: int) -> None:
    """Runs in the first child. Returns in the standby when it is woken."""
    try:
        # Fork again to be reparented to the guest agent, so that a cell's os.wait() ignores us.
        if os.fork():
            os._exit(0)
        os.setsid()
        bias_oom_score(0)
        if not saved.is_detached:
            saved.detached, saved.is_detached = (
                descriptors.detach_all(saved.pid, {ready, adopted}),
                True,
            )
        os.write(ready, b"%d" % os.getpid())
        if not os.read(adopted, 1):  # the original died before it could report us
            os._exit(0)
        os.close(ready)
        os.close(adopted)
        # The original may still die before reporting us. The second wait is for a pause of the
        # sandbox that outlasts the first.
        if not any(_signal.sigtimedwait({ADOPTED}, seconds) for seconds in (ADOPTION_S, 0)):
            os._exit(0)
        while _signal.sigwaitinfo({WAKE}).si_pid != os.getppid():
            pass
        while _signal.sigtimedwait(ALL_SIGNALS, 0):  # discard signals meant for the original
            pass
    except BaseException:
        os._exit(1)


def reap_silently(child: int) -> None:
    """Reaps our child without triggering a cell's SIGCHLD handler, unless the cell's own child has
    exited too."""
    try:
        os.waitpid(child, 0)
        _signal.sigtimedwait({_signal.SIGCHLD}, 0)
        if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            _signal.raise_signal(_signal.SIGCHLD)
    except ChildProcessError:  # there are no others, or SIGCHLD is ignored
        pass


def announce(word: str, child: int, ready: int, adopted: int) -> bool:
    pid = os.read(ready, 16)
    reap_silently(child)
    if pid:
        os.write(adopted, b"!")  # first: the guest agent may freeze us once it has the pid
        control.send(f"{word} {pid.decode()}")
    return bool(pid)


def fork_standby(saved: Checkpoint) -> bool | None:
    """Returns whether a standby was made. In the standby, returns None once it is woken."""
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
        return announce(
            "kept" if saved.for_snapshot else "standby", child, ready_read, adopted_write
        )
    finally:
        for end in ends:
            os.close(end)


def fork_reusable_standby(saved: Checkpoint) -> bool | None:
    """Like fork_standby, but a snapshot's copy forks again when it is woken, for the next
    restore."""
    made = fork_standby(saved)
    try:
        while made is None and saved.for_snapshot and fork_standby(saved) is None:
            pass
    except OSError:  # this restore still works, but the next will have no variables
        pass
    return made


def discard_standby(saved: Checkpoint) -> bool:
    """Drops the previous standby, which would only grow more outdated, when no new one can be
    made."""
    if not saved.for_snapshot:
        control.send("standby 0")
    return False


def make_copy(saved: Checkpoint) -> bool | None:
    """Picks the way to fork. Returns as fork_standby does."""
    if saved.for_snapshot or _thread._count():
        with control.LibraryImports():
            from _sandpit import databases
        if databases.forbids_copy(saved.for_snapshot):
            return discard_standby(saved)
    if len(os.listdir("/proc/self/task")) == 1:
        return fork_reusable_standby(saved)
    try:
        with control.LibraryImports():
            from _sandpit import threads
    except ImportError:  # this Python has no ctypes
        return discard_standby(saved)
    if threads.stop_pools():
        return fork_reusable_standby(saved)

    saved.has_threads = True
    directory = saved.directory if saved.for_snapshot else None
    try:
        made = threads.fork_standby(threads.make_plan(directory, base_oom_score, ADOPTION_S))
    except threads.UnsupportedError:
        return discard_standby(saved)
    if made is None:
        saved.detached = threads.rebuilt_descriptors()
    return made


def checkpoint(interpreter: Interpreter, schedule: Schedule, for_snapshot: bool) -> bool:
    """Makes a standby. Returns False in the original, and True in the standby after a rollback."""
    with Undisturbed():
        try:
            began = time.monotonic()
            bias_oom_score(ORIGINAL_OOM_BIAS)
            made = make_copy(saved := Checkpoint(for_snapshot))
        except (OSError, RuntimeError, ImportError):  # out of resources, or our files were deleted
            made = False

        if made is None:
            with control.LibraryImports():
                from _sandpit import rollback
            rollback.roll_back(interpreter, saved)
            schedule.note_rollback(interpreter.cell_count, saved.has_threads)
        elif for_snapshot:
            if not made:
                control.send("kept 0")
        elif made:
            schedule.note_saved(time.monotonic() - began)
        else:
            schedule.note_failure()
    return made is None
