"""Runs Python cells for the agent; docs/wire.md gives the exchange on descriptor 3.

    driver.py serve|once

It needs Python 3.9 and the standard library. Every import here delays a sandbox's first result,
so what only a failure needs is imported then.
"""

from __future__ import annotations

import _ast
import io
import linecache
import os
import signal
import sys
import time
from types import CodeType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from traceback import TracebackException
    from typing import Any

DRIVER = __file__
CELLS = os.path.join(os.path.dirname(DRIVER), "cell-")

# Far above what a cell opens, so that closing or replacing low descriptors does no harm.
CONTROL, SAVED_STDOUT, SAVED_STDERR, SAVED_NULL = range(900, 904)

MAX_SUMMARY = 1000
MAX_ORDERED_SWITCHES = 2000


def send(line: str, payload: bytes = b"") -> None:
    data = memoryview(line.encode() + b"\n" + payload)
    while data:
        try:
            data = data[os.write(CONTROL, data) :]
        except OSError:  # the cell has closed it
            os._exit(1)


def send_text(word: str, text: str) -> None:
    payload = text.encode(errors="backslashreplace")
    send(f"{word} {len(payload)}", payload)


class LibraryImports:
    """Keeps the workspace's files from standing in for the standard library's."""

    def __enter__(self) -> None:
        self.path = sys.path
        sys.path = [folder for folder in self.path if folder not in ("", ".")]

    def __exit__(self, *_: object) -> None:
        sys.path = self.path


class OrderedFile(io.FileIO):
    """Lets the agent read one pipe before the other is written, so that they stay in order."""

    last_fd = 1
    switches_left = 0

    def write(self, data: Any) -> int:
        if OrderedFile.last_fd != self.name:
            self.await_reader(OrderedFile.last_fd)
            OrderedFile.last_fd = self.fileno()
        view = memoryview(data).cast("B")
        done = 0
        while done < len(view):
            count = super().write(view[done:])
            if count is None:  # a child process has made the pipe non-blocking
                os.set_blocking(self.fileno(), True)
            else:
                done += count
        return done

    @staticmethod
    def await_reader(fd: int) -> None:
        if OrderedFile.switches_left <= 0:
            return
        OrderedFile.switches_left -= 1
        import fcntl
        import termios

        pipe = SAVED_STDOUT if fd == 1 else SAVED_STDERR
        give_up = time.monotonic() + 0.05
        try:
            while any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))) and time.monotonic() < give_up:
                time.sleep(0.00002)
        except OSError:  # a forked child has closed its descriptors
            OrderedFile.switches_left = 0


def open_output(name: str, fd: int) -> None:
    stream = io.TextIOWrapper(
        OrderedFile(fd, "w", closefd=False),
        encoding="utf-8",
        errors="backslashreplace",
        write_through=True,
    )
    stream.mode = "w"  # type: ignore[misc]
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)


def restore_outputs() -> None:
    OrderedFile.switches_left = MAX_ORDERED_SWITCHES
    for name, fd, saved in (("stdout", 1, SAVED_STDOUT), ("stderr", 2, SAVED_STDERR)):
        os.dup2(saved, fd)
        try:
            getattr(sys, name).flush()
        except Exception:  # closed, detached, or replaced by something broken
            open_output(name, fd)


def flush_outputs() -> None:
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 (contextlib is slow to import)
            stream.flush()
        except Exception:  # restore_outputs mends it before the next cell
            pass


def open_input(path: str | None) -> None:
    fd = os.open(path, os.O_RDONLY) if path else os.dup(SAVED_NULL)
    if fd == 0:
        os.set_inheritable(0, True)
    else:
        os.dup2(fd, 0)
        os.close(fd)
    sys.stdin = open(0, encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115


class AfterImport:
    """Adjusts a module once the user has imported it."""

    def __init__(self, name: str, adjust: Callable[[ModuleType], None]) -> None:
        self.name = name
        self.adjust = adjust

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                self.adjust(module)

            spec.loader.exec_module = execute_and_adjust  # type: ignore[assignment]
        return spec


def prefer_fork(context: ModuleType) -> None:
    """From 3.14 workers import __main__ by default, where a cell's functions cannot be found."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def notice_new_modules() -> None:
    """As importlib.invalidate_caches, which in some versions imports importlib.metadata."""
    for folder, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[folder]
        elif hasattr(finder, "_path_mtime"):
            finder.invalidate_caches()


def user_packages() -> set[str]:
    folder = sys.modules["site"].getusersitepackages()
    return set(os.listdir(folder)) if os.access(folder, os.R_OK) else set()


def notice_new_path_files(seen: set[str]) -> None:
    """Editable installs are .pth files, which site reads only at start-up."""
    site = sys.modules["site"]
    for name in user_packages() - seen:
        seen.add(name)
        if name.endswith(".pth"):
            site.addpackage(site.getusersitepackages(), name, None)


def thread_count() -> int:
    return int(sys.modules["threading"].active_count()) if "threading" in sys.modules else 1


def hide_driver_frames(report: TracebackException) -> None:
    pending = [report]
    while pending:
        one = pending.pop()
        one.stack[:] = [frame for frame in one.stack if frame.filename != DRIVER]
        related = (one.__cause__, one.__context__, *(getattr(one, "exceptions", None) or ()))
        pending.extend(other for other in related if other is not None)


def report_exception(error: BaseException) -> None:
    with LibraryImports():
        import traceback

        report = traceback.TracebackException.from_exception(error)
        hide_driver_frames(report)
        text = "".join(report.format())
    send_text("name", type(error).__name__[:MAX_SUMMARY])
    send_text("message", str(report)[:MAX_SUMMARY])
    send_text("traceback", text)


def exit_code_of(request: SystemExit) -> int:
    if request.code is None or isinstance(request.code, int):
        return (request.code or 0) & 0xFF
    os.write(SAVED_STDERR, f"{request.code}\n".encode(errors="backslashreplace"))
    return 1


def collect_ended_children() -> None:
    """Has their owners reap the processes that a time-out killed, so that no zombie is left."""
    if "subprocess" in sys.modules:
        import gc

        popen = sys.modules["subprocess"].Popen
        for candidate in gc.get_objects():
            if type(candidate) is popen and getattr(candidate, "_child_created", False):
                candidate.poll()
    if "multiprocessing.process" in sys.modules:
        sys.modules["multiprocessing.process"].active_children()


def ignore_signal(*_: object) -> None:
    """Unlike SIG_IGN, this is not inherited by programs that a thread starts meanwhile."""


class Interpreter:
    def __init__(self) -> None:
        self.driver = sys.modules["__main__"]  # kept alive once it is replaced
        self.main = sys.modules["__main__"] = ModuleType("__main__")
        self.pid = os.getpid()
        self.cell_count = 0
        self.defines_code = False
        self.on_interrupt: Any = None  # as the latest cell left it
        signal.signal(signal.SIGINT, ignore_signal)

    def compile_cell(self, source: bytes, name: str) -> tuple[CodeType, CodeType | None]:
        """Returns the statements, and the last expression if the cell ends with one."""
        text = source.decode(errors="replace")
        lines = io.StringIO(text.rstrip("\n") + "\n", newline=None).readlines()
        linecache.cache[name] = (len(text), None, lines, name)

        # Only a file that is not UTF-8 is left to its coding line.
        readable: str | bytes = text if text.encode() == source else source
        tree: Any = compile(readable, name, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
        last = None
        if tree.body and isinstance(tree.body[-1], _ast.Expr):
            last = compile(_ast.Expression(tree.body.pop().value), name, "eval", dont_inherit=True)
        body = compile(tree, name, "exec", dont_inherit=True)
        constants = body.co_consts + (last.co_consts if last else ())
        self.defines_code = any(isinstance(constant, CodeType) for constant in constants)
        return body, last

    def evaluate(self, source: bytes, name: str) -> str | None:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            send("started")
            body, last = self.compile_cell(source, name)
            exec(body, vars(self.main))
            value = eval(last, vars(self.main)) if last else None
            return None if value is None else repr(value)
        finally:
            self.on_interrupt = signal.signal(signal.SIGINT, ignore_signal)
            flush_outputs()

    def run(self, path: str) -> int:
        self.cell_count += 1
        self.defines_code = False
        name = f"<cell {self.cell_count}>"
        with open(path, "rb") as file:
            source = file.read()

        code, result, error, threads = 0, None, None, thread_count()
        try:
            result = self.evaluate(source, name)
        except SystemExit as request:
            code = exit_code_of(request)
        except BaseException as raised:
            signal.signal(signal.SIGINT, ignore_signal)  # an interrupt may have cut `finally` short
            code, error = 1, raised

        if os.getpid() != self.pid:  # the cell forked, and its child has reached the end
            if error is not None:
                sys.excepthook(type(error), error, error.__traceback__)
            os._exit(code)
        if isinstance(error, KeyboardInterrupt) and thread_count() > threads:
            os.write(SAVED_STDERR, b"Threads that this cell started run on; reset ends them.\n")
        if error is not None:
            report_exception(error)
        elif result is not None:
            send_text("result", result)
        if not self.defines_code:  # no later traceback can show these lines
            linecache.cache.pop(name, None)
        return code


def set_up() -> None:
    for fd, saved in ((3, CONTROL), (1, SAVED_STDOUT), (2, SAVED_STDERR), (0, SAVED_NULL)):
        os.dup2(fd, saved, inheritable=False)
    os.close(3)
    open_output("stdout", 1)
    open_output("stderr", 2)
    sys.argv = [""]
    sys.path = ["", *(folder for folder in sys.path if folder != os.path.dirname(DRIVER))]
    sys.meta_path.insert(0, AfterImport("multiprocessing.context", prefer_fork))

    # site leaves this folder out until it exists, which is only after pip's first install.
    site = sys.modules["site"]
    if site.ENABLE_USER_SITE and site.getusersitepackages() not in sys.path:
        ahead_of = (i for i, folder in enumerate(sys.path) if folder.endswith("-packages"))
        sys.path.insert(next(ahead_of, len(sys.path)), site.getusersitepackages())


def commands() -> Iterator[str]:
    control = open(CONTROL, encoding="ascii", closefd=False)  # noqa: SIM115
    while True:
        try:
            line = control.readline()
        except Exception as error:  # from a signal handler that an earlier cell left
            os.fstat(CONTROL)  # unless it is this that is broken
            os.write(SAVED_STDERR, f"Ignored between calls: {error!r}\n".encode(errors="replace"))
            continue
        if not line:
            return
        yield line.strip()


def main() -> None:
    once = sys.argv[1] == "once"
    set_up()
    interpreter = Interpreter()
    installed = user_packages()

    for line in commands():
        cell, _, stdin = line.partition(" ")
        if cell == "tidy":
            collect_ended_children()
            continue
        restore_outputs()
        path = f"{CELLS}{cell}.py"
        if once:
            interpreter.main.__file__ = sys.argv[0] = path
            code = interpreter.run(path)
            signal.signal(signal.SIGINT, interpreter.on_interrupt or signal.SIG_DFL)
            sys.exit(code)
        open_input(f"{CELLS}{cell}.in" if stdin == "file" else None)
        notice_new_modules()
        notice_new_path_files(installed)
        send(f"done {interpreter.run(path)}")


if __name__ == "__main__":
    main()
