"""Makes a standby of an interpreter that has threads. ../native/standby.c does the work and
explains it. The structures here mirror those of that library."""

from __future__ import annotations

import _thread
import ctypes
import errno
import os
import sys
import time
from typing import Any

from _sandpit import control, descriptors

LIBRARY = f"{control.DIRECTORY}/native/standby.so"
PARK_SIGNAL = 33
ATTEMPTS, RETRY_S = 5, 0.005
TRANSIENT_ERRORS = (errno.EBUSY, errno.ETIMEDOUT, errno.EAGAIN, errno.ECHILD, errno.EIO)
EXIT_WAIT_S = 0.004  # a thread is still listed for a moment after it was joined

OLDEST_GLIBC = (2, 25)  # older ones cache the pid
JOINS_ON_TID_BEFORE = (2, 43)
TID_OFFSETS = {"x86_64": 0x2D0, "aarch64": 0xD0}  # in a pthread_t, before glibc published it

# Indexed by enum descriptor_loss.
LOSSES = (
    "",
    descriptors.LOST_FILES,
    "connections and pipes",
    "listening sockets",
    "file watches and other kernel handles",
)

# Part of a library's file name, and a call that ends its workers until they are next needed.
# LLVM's OpenMP is left out: only its hard pause ends them, and `omp critical` crashes after that.
POOL_STOPPERS = (
    (b"/libgomp", "omp_pause_resource_all", 1),  # omp_pause_soft
    (b"openblas", "blas_thread_shutdown_", 0),  # which a plain fork calls too
)

library: ctypes.PyDLL | None = None
remaining_threads: set[str] = set()  # those that stop_pools did not end
has_timed_out = False


class UnsupportedError(Exception):
    """No fork of this process can be trusted while it has these threads."""


def integers(*names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names]


PROCESS_FIELDS = (
    *integers("tid", "clears_tid", "rseq_offset", "rseq_size"),
    *integers("first_kept", "last_kept", "stdout", "stderr"),
)


class Plan(ctypes.Structure):
    _fields_ = (
        *PROCESS_FIELDS,
        *integers("has_private_semaphores", "control", "adoption_s"),
        ("oom_score", ctypes.c_char_p),
        ("directory", ctypes.c_char_p),
        ("replaced", ctypes.POINTER(ctypes.c_char_p)),
    )


class Report(ctypes.Structure):
    _fields_ = (
        *integers("fd", "flags", "size", "inode", "is_file", "is_locked", "loss"),
        ("path", ctypes.c_char_p),
    )


class Rebuilt(descriptors.Detached):
    """A descriptor that the native library has already rebuilt."""

    def __init__(self, report: Report) -> None:
        self.fd, self.flags, self.size = report.fd, report.flags, report.size
        self.is_file, self.was_locked = bool(report.is_file), bool(report.is_locked)
        self.inode, self.path = report.inode, os.fsdecode(report.path or b"")
        self.loss = LOSSES[report.loss]
        self.inheritable = self.is_file and os.get_inheritable(self.fd)

    def follow_path(self) -> None:
        pass

    def reopen(self) -> bool:
        return not self.loss


def thread_ids() -> set[str]:
    return set(os.listdir("/proc/self/task")) - {str(os.getpid())}


def stop_pools() -> bool:
    """Stops native thread pools. Returns True if no other thread remains, in which case a plain
    fork is enough and the idle interpreter can be stopped."""
    global remaining_threads
    if _thread._count() or remaining_threads & thread_ids():  # such a thread may be using a pool
        return False
    maps = descriptors.read_proc("maps").splitlines()
    for name, function, argument in POOL_STOPPERS:
        for path in {line.split(maxsplit=5)[5] for line in maps if name in line}:
            try:
                ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)[function](argument)
            except (OSError, AttributeError):  # its workers are parked like any others
                continue
    deadline = time.monotonic() + EXIT_WAIT_S
    while (remaining_threads := thread_ids()) and time.monotonic() < deadline:
        time.sleep(EXIT_WAIT_S / 20)
    return not remaining_threads


def open_library() -> ctypes.PyDLL:
    with open(LIBRARY, "rb") as file:
        try:
            return ctypes.PyDLL(LIBRARY)
        except OSError:  # its file system may be mounted noexec
            contents = file.read()
    with open(os.memfd_create("standby"), "wb", buffering=0) as copy:
        copy.write(contents)
        # The loader caches by path, so use one that a cell is unlikely to load.
        return ctypes.PyDLL(f"/proc/self/./fd/{copy.fileno()}")


def load_library() -> ctypes.PyDLL:
    global library
    if not library:
        try:
            library = open_library()
        except (OSError, AttributeError) as error:
            raise UnsupportedError from error
        library.standby_fork.restype = library.image_save.restype = ctypes.c_long
        library.standby_descriptor.argtypes = [ctypes.c_long]
        library.standby_descriptor.restype = ctypes.POINTER(Report)
    return library


def describe_process(plan: ctypes.Structure) -> None:
    """Fills in PROCESS_FIELDS."""
    try:
        release = os.confstr("CS_GNU_LIBC_VERSION") or ""
        version = tuple(map(int, release.removeprefix("glibc ").split(".")[:2]))
    except (OSError, ValueError) as error:
        raise UnsupportedError from error
    if version < OLDEST_GLIBC:
        raise UnsupportedError

    libc = ctypes.CDLL(None)
    if hasattr(libc, "_thread_db_pthread_tid"):
        _, _, offset = (ctypes.c_uint32 * 3).in_dll(libc, "_thread_db_pthread_tid")
    else:
        offset = TID_OFFSETS[os.uname().machine]
    plan.tid, plan.clears_tid = _thread.get_ident() + offset, version < JOINS_ON_TID_BEFORE
    if hasattr(libc, "__rseq_size"):
        plan.rseq_offset = ctypes.c_ssize_t.in_dll(libc, "__rseq_offset").value
        plan.rseq_size = ctypes.c_uint.in_dll(libc, "__rseq_size").value
    plan.first_kept, plan.last_kept = control.OWN_DESCRIPTORS[0], control.OWN_DESCRIPTORS[-1]
    plan.stdout, plan.stderr = control.SAVED_STDOUT, control.SAVED_STDERR


def make_plan(restored_directory: str | None, oom_score: int, adoption_s: int) -> Plan:
    plan = Plan()
    describe_process(plan)
    plan.control, plan.adoption_s, plan.oom_score = control.SOCKET, adoption_s, b"%d" % oom_score
    if "multiprocessing.synchronize" in sys.modules:
        plan.has_private_semaphores = not sys.modules["multiprocessing.process"]._children
    replaced = descriptors.RESTORED if restored_directory else ()
    plan.replaced = (ctypes.c_char_p * (len(replaced) + 1))(*map(os.fsencode, replaced))
    plan.directory = os.fsencode(restored_directory) if restored_directory else None
    return plan


def blocks_park_signal(tid: str) -> bool:
    mask = descriptors.read_proc(f"task/{tid}/status").partition(b"SigBlk:")[2].split()[:1]
    return bool(mask and int(mask[0], 16) >> (PARK_SIGNAL - 1) & 1)


def prepare_event_loops() -> bool:
    """Before Python 3.12, asyncio forgets a thread's running loop when the pid changes. So each
    loop's next callback sets it again. False if a loop is in the middle of another callback."""
    asyncio = sys.modules.get("asyncio")
    if sys.version_info >= (3, 12) or not hasattr(asyncio, "BaseEventLoop"):
        return True
    assert asyncio
    for innermost in sys._current_frames().values():
        callee, frame = innermost, innermost.f_back
        while frame and frame.f_code is not asyncio.BaseEventLoop._run_once.__code__:
            callee, frame = frame, frame.f_back
        if not frame:
            continue
        if callee.f_code.co_name != "select":
            return False
        loop = frame.f_locals["self"]
        if not any(each._callback is asyncio._set_running_loop for each in list(loop._ready)):
            loop._ready.appendleft(asyncio.Handle(asyncio._set_running_loop, [loop], loop))
    return True


def try_call(name: str, plan: ctypes.Structure) -> int:
    global has_timed_out
    # Every thread blocks the signal briefly as it starts and ends, so give up only after a timeout.
    if has_timed_out and any(map(blocks_park_signal, thread_ids())):
        raise UnsupportedError
    function = getattr(load_library(), name)
    with control.sending:  # the library writes to the socket
        control.flush()
        result: int = function(ctypes.byref(plan)) if prepare_event_loops() else -errno.EBUSY
    if result == -errno.ENOTSUP:
        raise UnsupportedError
    has_timed_out = result == -errno.ETIMEDOUT
    return result


def call_parked(name: str, plan: ctypes.Structure) -> int:
    """Calls a function of the library that parks the threads, and retries if that fails."""
    for _ in range(ATTEMPTS):
        result = try_call(name, plan)
        if -result not in TRANSIENT_ERRORS:
            break
        time.sleep(RETRY_S)
    return result


def fork_standby(plan: Plan) -> bool | None:
    """Returns whether a standby was made. In the standby, returns None once its threads are
    revived."""
    result = call_parked("standby_fork", plan)
    return result > 0 if result else None


def rebuilt_descriptors() -> list[descriptors.Detached]:
    found: list[descriptors.Detached] = []
    index = 0
    while report := load_library().standby_descriptor(index):
        index += 1
        try:
            found.append(Rebuilt(report.contents))
        except OSError:  # a thread has closed it by now
            continue
    return found


def stop_thread(thread: Any) -> None:
    """Makes a Python thread exit quietly when it next runs."""
    if thread and thread.is_alive():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit)
        )


def release_held() -> None:
    """Releases the revived threads that were waiting for a descriptor or a child."""
    load_library().standby_finish()
