"""Turns a woken standby into the interpreter. standby.py describes how it was made.

Memory is as it was at the fork, but the outside has moved on: files have changed, children belong
to the guest agent, and locks and connections are gone. Each affected object is either repaired or
made to raise, so that nothing hangs or fails silently. Every loss is reported to the user.

The order in `repair` matters:

1. Database connections are closed while their descriptors are still inert, so that closing them
   cannot write stale data. If a native library cannot be made to let go, the process exits.
2. Pools are ended before other children are disowned, so that workers are not reported twice.
3. Files are reopened.
4. Revived threads that were waiting for a descriptor or a child are released.
"""

from __future__ import annotations

import _signal as signal  # type: ignore[import]
import gc
import io
import os
import stat
import sys
import time
from collections.abc import Callable
from typing import Any

from _sandpit import control, databases, descriptors, streams
from _sandpit.cells import Interpreter
from _sandpit.descriptors import Detached
from _sandpit.standby import Checkpoint

UNKNOWN_EXIT_CODE = 255
ABANDONED = "This did not survive when the interpreter was rolled back or copied. Start it again."
CHILDREN = "child processes (they keep running; exit codes will read 255)"
FORMER_CHILDREN = "child processes (exit codes will read 255)"
UNCOMMITTED = "SQLite connections to files, and their uncommitted changes (connect again and redo)"
UNNAMED_FILES = "temporary or deleted files that were open"
LOKY_PACKAGES = ("joblib.externals.loky", "loky")
LOKY_WORKERS = "joblib's worker processes (it starts new ones)"
HELD_LOCKS = "multiprocessing locks that the dead cell or a worker took (still held; make new ones)"
WRITERS = ("TextIOWrapper", "BufferedWriter", "BufferedRandom")
SEARCHED_BYTES = 1 << 20

dead_loops: list[object] = []  # kept alive, because collecting their tasks would print warnings
knows_pids = True  # False after an image, whose pids may belong to other processes by now


def instances(objects: list[Any], module: str, name: str) -> list[Any]:
    kind = getattr(sys.modules.get(module), name, None)
    return [each for each in objects if issubclass(type(each), kind)] if kind else []


def all_objects() -> list[Any]:
    objects = gc.get_objects()
    if sys.version_info < (3, 10) and "_sqlite3" in sys.modules:  # connections are not tracked
        near = gc.get_referents(*objects)
        near += gc.get_referents(*(each for each in near if not gc.is_tracked(each)))
        objects += {id(each): each for each in instances(near, "_sqlite3", "Connection")}.values()
    return objects


def is_in_memory(connection: Any) -> bool:
    """Calls SQLite directly, because Python allows only the connection's own thread to use it.
    Returns False if unknown."""
    try:
        ctypes = sys.modules["ctypes"]
        filename = ctypes.PyDLL(vars(sys.modules["_sqlite3"]).get("__file__")).sqlite3_db_filename
    except (KeyError, AttributeError, OSError):
        return False
    filename.restype = ctypes.c_char_p
    handle = ctypes.c_void_p.from_address(id(connection) + object.__basicsize__)  # its first member
    return bool(handle) and not filename(handle, b"main")


def close_if_on_disk(connection: Any) -> bool:
    """Closes a connection to a file. Left open, it would assume locks that it no longer holds, and
    lose commits."""
    sqlite = sys.modules["_sqlite3"]
    try:
        connection.total_changes  # noqa: B018 (it raises if the connection is closed)
    except sqlite.Error:
        return False
    try:
        cursor = sqlite.Cursor(connection)
        on_disk = any(path for _, _, path in cursor.execute("PRAGMA database_list"))
    except sqlite.ProgrammingError:  # it belongs to another thread
        on_disk = not is_in_memory(connection)
        if on_disk:
            sqlite.Connection.__init__(connection, ":memory:", check_same_thread=False)
    except sqlite.Error:
        on_disk = True
    if on_disk:
        connection.close()
    return on_disk


def close_if_uncommitted(connection: Any) -> bool:
    try:
        return bool(connection.in_transaction) and close_if_on_disk(connection)
    except sys.modules["_sqlite3"].ProgrammingError:  # closed
        return False


def is_running(pid: int) -> bool:
    return knows_pids and os.path.exists(f"/proc/{pid}")


def disown(process: Any) -> bool:
    """Patches a Popen whose process is now the guest agent's child. Unpatched, it would report exit
    code 0 at once."""
    if process.returncode is not None or not process._child_created:
        return False

    def poll(**_: object) -> Any:
        if process.returncode is None and not is_running(process.pid):
            process.returncode = UNKNOWN_EXIT_CODE
        return process.returncode

    def try_wait(flags: int) -> tuple[int, int]:
        while is_running(process.pid):
            if flags & os.WNOHANG:
                return 0, 0
            time.sleep(0.01)
        return process.pid, UNKNOWN_EXIT_CODE << 8

    def handle_exit_status(*_: object, **__: object) -> None:
        """Serves a thread that was already in wait()."""
        try_wait(0)
        process.returncode = UNKNOWN_EXIT_CODE

    process._internal_poll, process._try_wait = poll, try_wait
    process._handle_exitstatus = handle_exit_status
    return poll() is None or not knows_pids


def disown_forked(process: Any) -> bool:
    """Like disown, for a multiprocessing.Process."""
    handle = process._popen
    if not handle or handle.returncode is not None:
        return False

    def poll(flags: int = os.WNOHANG) -> Any:
        while not flags & os.WNOHANG and is_running(handle.pid):
            time.sleep(0.01)
        handle.returncode = None if is_running(handle.pid) else UNKNOWN_EXIT_CODE
        return handle.returncode

    process._parent_pid, handle.poll = os.getpid(), poll
    return poll() is None or not knows_pids


def stop_thread(thread: Any) -> None:
    if threads := sys.modules.get("_sandpit.threads"):  # else there are none
        threads.stop_thread(thread)


def close_queue(queue: Any) -> bool:
    was_open, queue._closed = not queue._closed, True
    if queue._thread:
        queue._finalize_close(queue._buffer, queue._notempty)  # makes the feeder thread exit
    return was_open


def end_workers(workers: Any) -> None:
    for worker in workers:
        if worker._popen.returncode is None and is_running(worker.pid):
            os.kill(worker.pid, signal.SIGKILL)
        worker._popen.returncode = -signal.SIGKILL


def repair_thread_pool(pool: Any) -> None:
    """Replaces the pool's notification pipe, which is lost if a forked child inherited it."""
    ends = (pool._change_notifier._reader, pool._change_notifier._writer)
    if not stat.S_ISFIFO(os.fstat(ends[0].fileno()).st_mode):
        for end, fd in zip(ends, os.pipe()):
            os.dup2(fd, end.fileno(), inheritable=False)
            os.close(fd)


def end_pool(pool: Any) -> bool:
    if issubclass(type(pool), sys.modules["multiprocessing.pool"].ThreadPool):
        repair_thread_pool(pool)
        return False
    running = pool._state == "RUN"
    pool._state = "TERMINATE"
    pool._terminate.cancel()
    for thread in (pool._worker_handler, pool._task_handler, pool._result_handler):
        stop_thread(thread)
    pool._taskqueue.put(None)
    end_workers(pool._pool)
    pool._cache.notifier = pool._taskqueue  # in place of a pipe, which would raise
    for result in list(pool._cache.values()):
        if hasattr(result, "_event"):
            result._success, result._value = False, RuntimeError(ABANDONED)
            result._event.set()
        else:  # an iterator, which ends with this error
            result._length = result._index + 1
            result._set(result._index, (False, RuntimeError(ABANDONED)))
    pool._cache.clear()
    return bool(running)


def end_process_executor(executor: Any) -> bool:
    if getattr(executor, "_broken", None) == ABANDONED:
        return False
    workers = executor._processes or {}
    executor._broken = ABANDONED
    stop_thread(executor._executor_manager_thread)
    executor._executor_manager_thread = executor._executor_manager_thread_wakeup = None
    end_workers(workers.values())
    for item in list(executor._pending_work_items.values()):
        if not item.future.done():
            item.future.set_exception(RuntimeError(ABANDONED))
    return bool(workers)


def end_loky_executor(executor: Any) -> bool:
    """joblib replaces an executor that is marked as broken."""
    if executor._flags.broken:
        return False
    executor._flags.flag_as_broken(RuntimeError(ABANDONED))
    return end_process_executor(executor)


# Each row has a module, a class, the repair for each instance, and the loss to report if the repair
# returns True. Pools come first, so that their workers are not reported as running children.
REPAIRS: list[tuple[str, str, Callable[[Any], bool], str]] = [
    ("multiprocessing.pool", "Pool", end_pool, "worker pools"),
    ("concurrent.futures.process", "ProcessPoolExecutor", end_process_executor, "process pools"),
    *(
        (f"{package}.process_executor", "ProcessPoolExecutor", end_loky_executor, LOKY_WORKERS)
        for package in LOKY_PACKAGES
    ),
    ("_sqlite3", "Connection", close_if_uncommitted, UNCOMMITTED),
    ("_sqlite3", "Connection", close_if_on_disk, "SQLite connections to files (connect again)"),
    ("subprocess", "Popen", disown, CHILDREN),
    ("multiprocessing.process", "BaseProcess", disown_forked, CHILDREN),
    ("multiprocessing.queues", "Queue", close_queue, "multiprocessing queues"),
]


# The other classes whose instances a rollback looks for.
EXAMINED = [
    ("multiprocessing.queues", "SimpleQueue"),
    ("multiprocessing.synchronize", "SemLock"),
    *(("_io", name) for name in WRITERS),
    ("_ssl", "_SSLContext"),
]


def find_repairable() -> list[Any]:
    """Listing all objects writes to their reference counts. In a process that shares an image's
    pages, that would copy most of them."""
    named = [*EXAMINED, *((module, name) for module, name, _, _ in REPAIRS)]
    kinds: Any = tuple(
        filter(None, (getattr(sys.modules.get(at), name, None) for at, name in named))
    )
    return [each for each in all_objects() if issubclass(type(each), kinds)]


def apply_repairs(objects: list[Any]) -> list[str]:
    losses = []
    for module, name, fix, loss in REPAIRS:
        lost = False
        for instance in instances(objects, module, name):
            try:
                lost |= fix(instance)
            except Exception:  # half constructed, or from a version with other attributes
                lost = True
        losses += [loss or f"{name} objects"] if lost else []
    return list(dict.fromkeys(losses))


def release_native_locks(all_detached: list[Detached]) -> list[str]:
    """Closes DuckDB's files. Exits if another library holds a lock, and the guest agent then
    reports the variables as lost."""
    locked = [(each.fd, each.flags, each.inode) for each in all_detached if each.was_locked]
    files = databases.native_locks(locked, {})
    try:
        databases.release(files)
    except databases.StaleLibraryError as error:
        os.write(control.SAVED_STDERR, os.fsencode(f"{error}\n"))
        os._exit(1)
    names = descriptors.name_files(files.values())
    return [f"DuckDB connections to {names} (connect or attach again)"] if files else []


def find_held_locks(objects: list[Any]) -> list[str]:
    """Reports multiprocessing locks that are still held, since shared memory is not rolled back.
    Locks inside queues are reported with the queues."""
    queues = [
        each
        for name in ("Queue", "SimpleQueue")
        for each in instances(objects, "multiprocessing.queues", name)
    ]
    inner = {id(member) for each in queues for member in vars(each).values()}
    for name in ("Lock", "RLock"):
        for lock in instances(objects, "multiprocessing.synchronize", name):
            state = getattr(lock, "_semlock", None)
            if state and id(lock) not in inner and state._is_zero() and state._count() <= 0:
                return [HELD_LOCKS]
    return []


def forget_children() -> None:
    for package in ("multiprocessing", *(f"{each}.backend" for each in LOKY_PACKAGES)):
        module = sys.modules.get(f"{package}.resource_tracker")
        if tracker := getattr(module, "_resource_tracker", None):
            tracker._fd = tracker._pid = None
    if processes := sys.modules.get("multiprocessing.process"):
        processes._children.clear()


def forget_event_loop() -> list[str]:
    """Abandons the event loop, whose descriptors are rebuilt only in an interpreter with
    threads."""
    signal.set_wakeup_fd(-1)
    losses = []
    event_loop: Any = sys.modules.get("_sandpit.event_loop")
    if event_loop and event_loop.loop:
        tasks = sys.modules["asyncio"].all_tasks(event_loop.loop)
        losses += ["asyncio tasks"] if tasks else []
        dead_loops.append((event_loop.loop, tasks))
        event_loop.loop = None
    if "asyncio" in sys.modules:
        policy = getattr(sys.modules["asyncio"].events, "_event_loop_policy", None)
        if getattr(policy, "_watcher", None):
            policy._watcher = None  # type: ignore[union-attr]
    return losses


def flush_appends(writer: io.BufferedIOBase, detached: Detached) -> None:
    """Empties the writer's buffer, and appends its data unless the original has already done so."""
    path = f"/proc/self/fd/{detached.fd}"
    with control.LibraryImports():  # only now, to keep it out of start images
        import tempfile
    with tempfile.TemporaryFile(dir=control.DIRECTORY) as unwritten, open(path, "a+b") as file:
        handle = os.dup(detached.fd)
        detached.become(os.dup(unwritten.fileno()))
        try:
            writer.flush()
        finally:
            detached.become(handle)
        unwritten.seek(0)
        file.seek(detached.size)
        if (data := unwritten.read()) not in file.read(len(data) + SEARCHED_BYTES):
            file.write(data)


def reopen_files(objects: list[Any], all_detached: list[Detached]) -> list[str]:
    appended = {each.fd: each for each in all_detached if each.is_file and each.flags & os.O_APPEND}
    for name in WRITERS if appended else ():
        for writer in instances(objects, "_io", name):
            try:
                flush_appends(writer, appended[writer.fileno()])
            except (KeyError, OSError, ValueError):  # another kind of file, or a closed one
                continue

    return name_losses([each for each in all_detached if not each.reopen()])


def name_losses(lost: list[Detached]) -> list[str]:
    losses = {each.loss for each in lost if not each.is_file}
    paths = [each.path for each in lost if each.is_file]
    # An mmap object has a descriptor of its own, without which it still works.
    for line in descriptors.read_proc("maps").split(b"\n") if paths else ():
        path = os.fsdecode(line.partition(b"/")[2]).removesuffix(" (deleted)")
        own = [each for each in paths if each.removesuffix(" (deleted)") == f"/{path}"]
        if own and "mmap" in sys.modules and not path.endswith("-shm"):
            paths.remove(own[0])
    paths = [each.removesuffix(" (deleted)") for each in paths]
    named = [each for each in paths if os.path.exists(each)]
    if named:
        losses.add(f"{descriptors.LOST_FILES}: {descriptors.name_files(named)}")
    if gone := set(paths) - set(named):
        # The kernel calls a file that never had a name "#" and its inode.
        names = descriptors.name_files(each for each in gone if "/#" not in each)
        losses.add(f"{UNNAMED_FILES}: {names}" if names else UNNAMED_FILES)
    return sorted(losses)


def describe(
    interpreter: Interpreter, done_count: int, losses: list[str], has_threads: bool
) -> str:
    text = f"to the end of cell {interpreter.last_done} (`{interpreter.title}`)"
    if later := done_count - interpreter.done_count:
        calls = "the call" if later == 1 else f"the {later} calls"
        text += f", so what {calls} that finished after it did to them is undone too"
    text += ". Files stay."
    if has_threads:
        text += " Threads go on from that point."
    if not losses:
        return f"{text} It had no child processes or connections to lose."
    return f"{text} These did not come back: {'; '.join(losses)}."


def find_restored_files(saved: Checkpoint) -> list[str]:
    for each in saved.detached:
        each.follow_path()
    if os.access(saved.directory, os.X_OK):
        os.chdir(saved.directory)
    elif saved.is_image:
        return [f"the working directory {saved.directory} (it is now {os.getcwd()})"]
    return []


def repair(saved: Checkpoint) -> list[str]:
    """Returns what did not come back."""
    global knows_pids
    knows_pids = not saved.is_image
    streams.restore_outputs()
    if saved.random and not saved.has_threads:  # only os.fork reseeds the generator
        saved.random[0].setstate(saved.random[1])
    losses = find_restored_files(saved) if saved.for_snapshot else []
    losses += release_native_locks(saved.detached)
    objects = all_objects() if saved.objects is None else saved.objects
    losses += apply_repairs(objects) + find_held_locks(objects)
    forget_children()
    if not saved.has_threads:
        losses += forget_event_loop()
    still_open = [each for each in saved.detached if each.fd > 2 and descriptors.path_of(each.fd)]
    losses += reopen_files(objects, still_open)
    if saved.has_threads:
        sys.modules["_sandpit.threads"].release_held()
    return [FORMER_CHILDREN if saved.is_image and each == CHILDREN else each for each in losses]


def roll_back(interpreter: Interpreter, saved: Checkpoint) -> None:
    started, done_count, _ = control.await_resume()
    losses = repair(saved)
    if saved.for_snapshot:
        summary = "; ".join(losses)
    else:
        summary = describe(interpreter, done_count, losses, saved.has_threads)
    control.send_text("rollback", summary)
    control.send(f"resumed {interpreter.last_done}")
    interpreter.pid = os.getpid()
    interpreter.cell_count, interpreter.done_count = started, done_count
