"""Saves the interpreter as a memory image, from which a later process continues, perhaps in another
sandbox. ../native/image.c does the work and explains it. The structures here mirror its own."""

from __future__ import annotations

import _signal  # type: ignore[import]
import _thread
import contextlib
import ctypes
import errno
import os
import sys

from _sandpit import (
    control,
    databases,
    descriptors,
    imports,
    relocation,
    settings,
    standby,
    threads,
)
from _sandpit.cells import Interpreter
from _sandpit.schedule import Schedule

# The replies to `image`.
FAILED, WRITTEN, UNCHANGED = range(3)

# Each reason completes "Python's variables were not saved, as".
UNSUPPORTED = "Python has a device or an io_uring open, or its libc is not glibc"
LOCKED = "a native library has a file locked"
REASONS = {
    errno.EBUSY: "one of Python's threads could not be stopped",
    errno.ETIMEDOUT: "one of Python's threads could not be stopped",
    errno.ETIME: "writing them took too long",
}

LOST_MAPPINGS = "memory maps of files that changed or are gone (using one crashes; map it again)"
TCACHE_SIZES, TCACHE_DEPTH = range(520, 1040, 16), 7  # Python itself allocates smaller blocks

# The path of the image that was last written, and its version_of.
latest: tuple[str, object] | None = None


class RefusedError(Exception):
    pass


class Plan(ctypes.Structure):
    _fields_ = (
        *threads.PROCESS_FIELDS,
        ("directory", ctypes.c_char_p),
        ("path", ctypes.c_char_p),
        *threads.integers("drivers", "max_bytes", "timeout_ms", "is_self_contained"),
        ("mallinfo", ctypes.c_void_p),
        ("environ", ctypes.c_void_p),
        ("blanked", ctypes.POINTER(ctypes.c_uint64)),
        ("blanked_count", ctypes.c_uint64),
        ("refusal", ctypes.c_char_p),
    )


class Request:
    def __init__(self, words: list[str]) -> None:
        purpose, drivers, max_bytes, timeout_ms, self.temporary, self.path = words
        self.is_for_start = purpose == "start"
        self.is_for_others = purpose != "stop"  # for other sandboxes
        self.drivers, self.max_bytes, self.timeout_ms = map(int, (drivers, max_bytes, timeout_ms))


def make_plan(request: Request, directory: str, blanked: list[int]) -> Plan:
    plan = Plan(
        directory=os.fsencode(directory),
        path=os.fsencode(request.temporary),
        drivers=request.drivers,
        max_bytes=request.max_bytes,
        timeout_ms=request.timeout_ms,
        is_self_contained=request.is_for_others,
        blanked=(ctypes.c_uint64 * len(blanked))(*blanked),
        blanked_count=len(blanked) // 2,
    )
    threads.describe_process(plan)
    plan.environ = ctypes.addressof(ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ"))
    mallinfo = getattr(ctypes.CDLL("libc.so.6"), "mallinfo2", None)
    plan.mallinfo = ctypes.cast(mallinfo, ctypes.c_void_p)  # type: ignore[arg-type]
    return plan


def can_change_between_cells(interpreter: Interpreter, maps: bytes) -> bool:
    handled = standby.ALL_SIGNALS - {_signal.SIGINT}
    return (
        bool(threads.thread_ids())
        or interpreter.idle is not control.is_readable_within
        or b" rw-s " in maps
        or any(callable(_signal.getsignal(number)) for number in handled)
    )


def describe_files(maps: bytes) -> object:
    """An image fits only the files that were mapped or open when it was written."""
    paths = {os.fsdecode(line[line.index(b"/") :]) for line in maps.split(b"\n") if b"/" in line}
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # the listing's own
            paths.add(os.readlink(f"/proc/self/fd/{fd}"))
    return {path: imports.version_of(path) for path in paths if path.startswith("/")}


def version_of(interpreter: Interpreter, path: str, files: object) -> object:
    return interpreter.last_done, imports.version_of(path), files


def reuse_latest(interpreter: Interpreter, request: Request, files: object) -> int:
    """Returns FAILED if the last image is outdated. A stop links to that of a snapshot."""
    if not latest or latest[1] != version_of(interpreter, latest[0], files):
        return FAILED
    if latest[0] == request.path:
        return UNCHANGED
    try:
        os.link(latest[0], request.temporary)
    except OSError:
        return FAILED
    return WRITTEN


def clear_cached_blocks() -> None:
    """glibc keeps a few freed blocks of each size in a cache, where they look as if in use."""
    libc = ctypes.PyDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    for size in TCACHE_SIZES:
        for block in [libc.malloc(size) for _ in range(TCACHE_DEPTH)]:
            if block:
                ctypes.memset(block, 0, size)
            libc.free(ctypes.c_void_p(block))


def prepare_start(saved: standby.Checkpoint) -> None:
    with control.LibraryImports():
        from _sandpit import entropy, rollback, start_image  # noqa: F401
    if refusal := start_image.find_refusal():
        raise RefusedError(refusal)
    start_image.prepare()
    saved.directory = "."  # the guest agent chooses it


def write(request: Request, saved: standby.Checkpoint, origin: relocation.Origin) -> bool:
    """Returns True in the original, and False in a restored process."""
    if databases.forbids_copy(for_snapshot=True):
        raise RefusedError(LOCKED)
    if request.is_for_start:
        prepare_start(saved)
    if request.is_for_others:  # done once here, rather than in every sandbox that is made from it
        with control.LibraryImports():
            from _sandpit import entropy, rollback  # noqa: F401
        if not _thread._count():
            saved.objects = rollback.find_repairable()
        clear_cached_blocks()
    # A revived thread could read os.environ before it has been filled in again.
    # A start image is used only with the same environment.
    keeps_variables = request.is_for_start or databases.has_working_threads()
    blanked = [] if keeps_variables else origin.find_given_bytes()
    blanked += settings.find_exported_bytes()
    plan = None
    try:
        plan = make_plan(request, saved.directory, blanked)
        result = threads.call_parked("image_save", plan)
    except threads.UnsupportedError as error:
        raise RefusedError(
            plan.refusal.decode() if plan and plan.refusal else UNSUPPORTED
        ) from error
    if result == -errno.EFBIG:
        room = request.max_bytes >> 20
        raise RefusedError(f"they need more than the {room} MB that the disk limit left for them")
    if result < 0:
        raise RefusedError(REASONS.get(-result) or f"writing them failed: {os.strerror(-result)}")
    return bool(result)


def close_lost_mappings() -> list[str]:
    listing = ctypes.c_char_p.in_dll(threads.load_library(), "image_lost_mappings").value
    if not listing:
        return []
    with control.LibraryImports():
        from _sandpit import restored
    return [f"{LOST_MAPPINGS}: {descriptors.name_files(restored.close_lost_mappings(listing))}"]


def adopt_process(
    interpreter: Interpreter, saved: standby.Checkpoint, origin: relocation.Origin, is_new: bool
) -> list[str]:
    """Fits a restored interpreter to its process and sandbox. Returns what did not come back."""
    with control.LibraryImports():
        from _sandpit import entropy, rollback
    interpreter.pid = os.getpid()
    repeating = entropy.refresh() if is_new else []
    standby.note_new_process()
    if threading := sys.modules.get("threading"):
        threading.main_thread()._native_id = os.getpid()

    unmapped = close_lost_mappings()
    saved.detached = threads.rebuilt_descriptors()
    saved.objects = rollback.all_objects() if saved.objects is None else saved.objects
    origin.trust_proxy(rollback.instances(saved.objects, "_ssl", "_SSLContext"))
    return unmapped + rollback.repair(saved) + origin.find_losses() + repeating


def resume(interpreter: Interpreter, saved: standby.Checkpoint, origin: relocation.Origin) -> None:
    settings.exported.clear()
    origin.adopt_environment()
    started, done_count, is_new = control.await_resume()
    losses = adopt_process(interpreter, saved, origin, is_new)
    # Cells keep their numbers, by which tracebacks find their lines.
    interpreter.cell_count = max(started, interpreter.cell_count)
    interpreter.done_count = done_count
    control.send_text("rollback", "; ".join(losses))
    control.send(f"resumed {interpreter.cell_count}")


def save(interpreter: Interpreter, schedule: Schedule, words: list[str]) -> None:
    """Answers the line `image`. A restored process continues from here too."""
    global latest
    request = Request(words)
    threads.stop_pools()
    try:
        maps = descriptors.read_proc("maps")
        files = None if can_change_between_cells(interpreter, maps) else describe_files(maps)
    except OSError:  # no descriptor to spare
        files = None
    if files and (reply := reuse_latest(interpreter, request, files)):
        control.send(f"imaged {reply}")
        return
    latest = None
    with contextlib.suppress(OSError):  # its room is needed
        os.unlink(request.path)

    with standby.Undisturbed():
        try:
            saved, origin = standby.Checkpoint(for_snapshot=True), relocation.Origin()
            saved.has_threads = saved.is_image = True
            is_original = write(request, saved, origin)
        except (RefusedError, OSError, ImportError, MemoryError) as error:
            is_expected = isinstance(error, RefusedError)
            control.queue_text("refused", str(error) if is_expected else f"of {error!r}")
            control.send(f"imaged {FAILED}")
            return
        if is_original:
            if files:  # writing has loaded more libraries
                files = describe_files(descriptors.read_proc("maps"))
                latest = request.path, version_of(interpreter, request.temporary, files)
            control.send(f"imaged {WRITTEN}")
        elif request.is_for_start:  # the guest agent takes it for a new interpreter
            if origin.changed or origin.removed:  # by a preloaded module
                origin.adopt_environment()
            adopt_process(interpreter, saved, origin, is_new=True)
            sys.modules["_sandpit.start_image"].reseed()
        else:
            resume(interpreter, saved, origin)
            schedule.note_rollback(-1, has_threads=False)
