"""Makes a standby of an interpreter that has threads, with the library in ../native, which
explains how. The structures here mirror those in its headers."""

from __future__ import annotations

import _thread
import ctypes
import errno
import os
import sys
import time
from typing import Any

from _sandpit import control, descriptors

LIBRARY = f"{control.FOLDER}/native/standby.so"
PARK_SIGNAL = 33
ATTEMPTS, RETRY_S = 5, 0.005
EXIT_WAIT_S = 0.004  # a thread is still listed for a moment after it was joined

OLDEST_GLIBC = (2, 25)  # older ones cache the pid
JOINS_ON_TID_BEFORE = (2, 43)
TID_OFFSETS = {"x86_64": 0x2D0, "aarch64": 0xD0}  # in a pthread_t, before glibc published it

# By enum descriptor_loss.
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
lasting_threads: set[str] = set()  # those that stop_pools did not end
has_timed_out = False


class UnsupportedError(Exception):
    """No copy of this process can be trusted, for as long as it has these threads."""


def integers(*names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in names]


class Plan(ctypes.Structure):
    _fields_ = (
        *integers("tid", "clears_tid", "rseq_offset", "rseq_size"),
        *integers("first_kept", "last_kept", "stdout", "stderr"),
        *integers("has_private_semaphores", "control", "adoption_s"),
        ("oom_score", ctypes.c_char_p),
        ("directory", ctypes.c_char_p),
        ("replaced", ctypes.POINTER(ctypes.c_char_p)),
    )


class Report(ctypes.Structure):
    _fields_ = integers("fd", "flags", "size", "inode", "is_file", "is_locked", "loss")


class Rebuilt(descriptors.Shed):
    """A descriptor that the library has dealt with already."""

    def __init__(self, report: Report) -> None:
        self.fd, self.flags, self.size = report.fd, report.flags, report.size
        self.is_file, self.was_locked = bool(report.is_file), bool(report.is_locked)
        self.inode = report.inode
        self.loss = LOSSES[report.loss]
        self.inheritable = self.is_file and os.get_inheritable(self.fd)

    def follow_path(self) -> None:
        pass

    def reopen(self) -> bool:
        return not self.loss


def thread_ids() -> set[str]:
    return set(os.listdir("/proc/self/task")) - {str(os.getpid())}


def stop_pools() -> bool:
    """True if that leaves no other thread. A plain fork then does, and the sandbox can doze."""
    global lasting_threads
    if _thread._count() or lasting_threads & thread_ids():  # one of those may be using a pool
        return False
    maps = descriptors.read_proc("maps").splitlines()
    for name, function, argument in POOL_STOPPERS:
        for path in {line.split(maxsplit=5)[5] for line in maps if name in line}:
            try:
                ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)[function](argument)
            except (OSError, AttributeError):  # its workers are parked like any others
                continue
    deadline = time.monotonic() + EXIT_WAIT_S
    while (lasting_threads := thread_ids()) and time.monotonic() < deadline:
        time.sleep(EXIT_WAIT_S / 20)
    return not lasting_threads


def open_library() -> ctypes.PyDLL:
    with open(LIBRARY, "rb") as file:
        try:
            return ctypes.PyDLL(LIBRARY)
        except OSError:  # its file system may be mounted noexec
            contents = file.read()
    with open(os.memfd_create("standby"), "wb", buffering=0) as copy:
        copy.write(contents)
        # The loader remembers names, so this one must differ from what a cell might load.
        return ctypes.PyDLL(f"/proc/self/./fd/{copy.fileno()}")


def load_library() -> ctypes.PyDLL:
    global library
    if not library:
        try:
            library = open_library()
        except (OSError, AttributeError) as error:
            raise UnsupportedError from error
        library.standby_fork.restype = ctypes.c_long
        library.standby_descriptor.argtypes = [ctypes.c_long]
        library.standby_descriptor.restype = ctypes.POINTER(Report)
    return library


def describe_libc() -> Plan:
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
    plan = Plan(tid=_thread.get_ident() + offset, clears_tid=version < JOINS_ON_TID_BEFORE)
    if hasattr(libc, "__rseq_size"):
        plan.rseq_offset = ctypes.c_ssize_t.in_dll(libc, "__rseq_offset").value
        plan.rseq_size = ctypes.c_uint.in_dll(libc, "__rseq_size").value
    return plan


def make_plan(restored_directory: str | None, oom_score: int, adoption_s: int) -> Plan:
    plan = describe_libc()
    plan.first_kept, plan.last_kept = control.OWN_DESCRIPTORS[0], control.OWN_DESCRIPTORS[-1]
    plan.stdout, plan.stderr = control.SAVED_STDOUT, control.SAVED_STDERR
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


def try_fork(plan: Plan) -> int:
    global has_timed_out
    # Every thread blocks the signal for a moment as it starts and ends, which is no reason to stop.
    if has_timed_out and any(map(blocks_park_signal, thread_ids())):
        raise UnsupportedError
    fork = load_library().standby_fork
    with control.sending:  # the library writes to the socket
        control.flush()
        result: int = fork(ctypes.byref(plan)) if prepare_event_loops() else -errno.EBUSY
    if result == -errno.ENOTSUP:
        raise UnsupportedError
    has_timed_out = result == -errno.ETIMEDOUT
    return result


def split(plan: Plan) -> bool | None:
    """Whether a standby was made; None in that standby, once it is woken and has its threads."""
    for _ in range(ATTEMPTS):
        result = try_fork(plan)
        if result >= 0:
            return bool(result) or None
        time.sleep(RETRY_S)
    return False


def rebuilt_descriptors() -> list[descriptors.Shed]:
    found: list[descriptors.Shed] = []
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
    """Threads that were waiting for a descriptor or a child have been held back until now."""
    load_library().standby_finish()
