"""Compiles and runs one cell."""

from __future__ import annotations

import _ast
import _signal as signal  # type: ignore[import]
import builtins
import gc
import io
import linecache
import os
import sys
from types import CodeType, ModuleType

from _sandpit import control, history, imports, streams

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CO_COROUTINE = 0x80
CO_FUTURE_ANNOTATIONS = 0x1000000
MAX_TITLE = 60
LONG_CELL = 16 << 10
NOTHING = compile("", "", "exec", dont_inherit=True)

# Maps a class's id to the name of the cell that defined it.
class_origins: dict[int, str] = {}
running: Interpreter


def ignore_signal(*_: object) -> None:
    """Unlike SIG_IGN, this is not inherited by programs that a thread starts meanwhile."""


def thread_count() -> int:
    return int(sys.modules["threading"].active_count()) if "threading" in sys.modules else 1


def exit_code_of(request: SystemExit) -> int:
    if request.code is None or isinstance(request.code, int):
        return (request.code or 0) & 0xFF
    streams.warn(str(request.code))
    return 1


class DisplayHandle:
    """What has been shown cannot be replaced, so an update is shown below it."""

    def __init__(self, display_id: object) -> None:
        self.display_id = os.urandom(16).hex() if display_id is True else display_id

    def display(self, value: object, raw: bool = False, **_: object) -> None:
        display(value, raw=raw)

    update = display


def display(
    *values: object, raw: bool = False, display_id: object = None, **_: object
) -> DisplayHandle | None:
    """Shows each value: figures and images as images, and anything else as text."""
    with control.LibraryImports():
        from _sandpit import display
    display.show_values(values, raw)
    return DisplayHandle(display_id) if display_id else None


def describe(value: object) -> str | None:
    if type(value).__module__ == "builtins" and not control.sends_bundles:
        text = repr(value)
        history.add("result", {"text/plain": text})
        return text
    with control.LibraryImports():
        from _sandpit import display
    return display.present(value)


def ends_with_semicolon(lines: list[str], last: Any) -> bool:
    rest: bytes = lines[last.end_lineno - 1].encode()[last.end_col_offset :]
    return rest.lstrip().startswith(b";")


def shows_every_value() -> bool:
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "ast_node_interactivity", "") == "all"


def was_interrupted(error: BaseException) -> bool:
    """IPython's %%script turns an interrupt into another exception."""
    return isinstance(error, KeyboardInterrupt) or isinstance(error.__context__, KeyboardInterrupt)


def needs_event_loop(code: CodeType) -> bool:
    """Only code that awaits or starts tasks runs in our loop, so that other code can start its
    own."""
    names = set(code.co_names)
    starts_task = bool(names & {"create_task", "ensure_future"}) and "asyncio" in names
    return bool(code.co_flags & CO_COROUTINE) or (starts_task and "run_until_complete" not in names)


def title_of(source: bytes) -> str:
    """Shortens the first line. The cut falls between words or before the first string, because the
    server could not mask part of a secret."""
    line = source[:1000].strip().partition(b"\n")[0].decode(errors="replace")
    if len(line) <= MAX_TITLE:
        return line
    if words := line[:MAX_TITLE].rpartition(" ")[0]:
        return f"{words}…"
    code = line[:MAX_TITLE].partition('"')[0].partition("'")[0].partition("#")[0]
    return code[: max(map(code.rfind, "=;,([{")) + 1] + "…"


class Interpreter:
    def __init__(self, validates: bool) -> None:
        global running
        running = self
        self.validates = validates
        self.driver = sys.modules["__main__"]  # kept alive once it is replaced
        self.main = sys.modules["__main__"] = ModuleType("__main__")
        self.pid = os.getpid()
        self.flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.cell_count = 0  # includes cells that were rolled back
        self.done_count = 0
        self.last_done = 0  # the number of the last cell that finished
        self.title = ""  # the start of the latest cell
        self.definitions: list[str] = []  # the names of its functions and classes
        self.on_interrupt: Any = None  # the SIGINT handler that the latest cell left
        self.last_value_id = id(None)
        self.idle: Callable[[float | None], bool] = control.is_readable_within
        signal.signal(signal.SIGINT, ignore_signal)
        builtins.display = display  # type: ignore[attr-defined]

    def parse(self, source: bytes, name: str) -> tuple[Any, list[str]]:
        text = source.decode(errors="replace")
        lines = io.StringIO(text.rstrip("\n") + "\n", newline=None).readlines()
        linecache.cache[name] = (len(text), None, lines, name)
        flags = self.flags | _ast.PyCF_ONLY_AST
        try:
            # Honor a coding declaration only if the source is not UTF-8.
            readable: str | bytes = text if text.encode() == source else source
            return compile(readable, name, "exec", flags, dont_inherit=True), lines
        except SyntaxError:
            with control.LibraryImports():
                from _sandpit import magic_syntax
            translated = magic_syntax.translate(lines)
            if translated == lines:
                raise
        return compile("".join(translated), name, "exec", flags, dont_inherit=True), translated

    def compile_cell(self, source: bytes, name: str) -> tuple[CodeType, CodeType | None]:
        """Returns the statements, and the last expression if the cell ends with one."""
        tree, lines = self.parse(source, name)
        if self.validates and source.translate(None, b"(!%") != source:  # or it calls nothing
            from _sandpit import validate

            if not validate.may_run(tree, vars(self.main)):
                raise SystemExit
        if shows_every_value():
            with control.LibraryImports():
                from _sandpit import magic_syntax
            for each in tree.body[:-1]:
                if isinstance(each, _ast.Expr) and not ends_with_semicolon(lines, each):
                    magic_syntax.show_value(each)
        last = tree.body[-1] if tree.body else None
        shown = isinstance(last, _ast.Expr) and not ends_with_semicolon(lines, last)
        shown &= not streams.ON_TERMINAL  # a debugger needs the cell as one code object
        expression: Any = _ast.Expression(tree.body.pop().value) if shown else None

        body = compile(tree, name, "exec", self.flags, dont_inherit=True) if tree.body else NOTHING
        self.flags |= body.co_flags & CO_FUTURE_ANNOTATIONS
        value = compile(expression, name, "eval", self.flags, dont_inherit=True) if shown else None
        constants = body.co_consts + (value.co_consts if value else ())
        self.definitions = [each.co_name for each in constants if isinstance(each, CodeType)]
        return body, value

    def execute(self, code: CodeType) -> object:
        if not needs_event_loop(code):
            return eval(code, vars(self.main))
        with control.LibraryImports():
            from _sandpit import event_loop
        self.idle = event_loop.idle
        return event_loop.run(code, vars(self.main))

    def evaluate(self, source: bytes, name: str) -> str | None:
        # Garbage collections would make a long cell's time grow faster than its size.
        pauses_collector = len(source) > LONG_CELL and gc.isenabled()
        try:
            if pauses_collector:
                gc.disable()
            body, last = self.compile_cell(source, name)
        finally:
            if pauses_collector:
                gc.enable()
        self.execute(body)
        value = self.execute(last) if last else None
        if value is None:
            return None
        # Otherwise code has set _, as gettext does.
        if id(vars(builtins).get("_")) == self.last_value_id:
            vars(builtins)["_"] = value
            self.last_value_id = id(value)
        text = describe(value)
        history.keep_result(value, text or "")
        return text

    def evaluate_inner(self, source: str) -> object:
        """Runs code for a magic such as %%capture, and returns its value."""
        definitions = self.definitions
        body, last = self.compile_cell(source.encode(), f"<cell {self.cell_count}, inner>")
        self.definitions += definitions
        self.execute(body)
        return self.execute(last) if last else None

    def evaluate_interruptibly(self, source: bytes, name: str) -> str | None:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            control.send("started")
            imports.before_cell(source)
            try:
                return self.evaluate(source, name)
            finally:
                self.finish_parts(interrupted=sys.exc_info()[0] is KeyboardInterrupt)
        finally:
            self.on_interrupt = signal.signal(signal.SIGINT, ignore_signal)
            streams.flush_outputs()
            streams.ensure_spare_descriptors()

    def finish_parts(self, interrupted: bool) -> None:
        for name in ("_sandpit.magics", "_sandpit.ipython", "_sandpit.display"):
            if name in sys.modules and os.getpid() == self.pid:
                sys.modules[name].finish_cell(interrupted)

    def keep_source(self, name: str) -> None:
        if not self.definitions:  # no later traceback can show these lines
            linecache.cache.pop(name, None)
        for defined in map(vars(self.main).get, self.definitions):
            if isinstance(defined, type):
                class_origins[id(defined)] = name

    def run(self, source: bytes) -> int:
        self.cell_count += 1
        self.title = title_of(source)
        self.definitions = []
        name = f"<cell {self.cell_count}>"
        history.begin(source.decode(errors="replace"))

        code, result, error, threads = 0, None, None, thread_count()
        tags: list[str] = []  # those of the cell in an exported notebook
        try:
            result = self.evaluate_interruptibly(source, name)
        except SystemExit as request:
            code, tags = exit_code_of(request), ["skip-execution"]
        except BaseException as raised:
            signal.signal(signal.SIGINT, ignore_signal)  # an interrupt may have cut `finally` short
            code, error = 1, raised
            tags = ["skip-execution" if was_interrupted(error) else "raises-exception"]

        if os.getpid() != self.pid:  # the cell forked, and its child has reached the end
            if error is not None:
                sys.excepthook(type(error), error, error.__traceback__)
            os._exit(code)
        if isinstance(error, KeyboardInterrupt) and thread_count() > threads:
            streams.warn("Threads that this cell started keep running; reset stops them.")
        if error is not None and "duckdb" in sys.modules:
            with control.LibraryImports():
                from _sandpit import databases
            databases.interrupt_duckdb(error)
        if error is not None:
            with control.LibraryImports():
                from _sandpit import errors
            errors.report(error, name, vars(self.main))
            error = None  # its frames may hold a lot of memory
        elif result is not None:
            control.queue_text("result", result)
        self.keep_source(name)
        if source.strip():
            history.end(tags)
        self.done_count, self.last_done = self.done_count + 1, self.cell_count
        return code
