"""Runs Python cells for the guest agent. docs/wire.md describes the protocol on descriptor 3.

    driver.py once|serve [standby] [inspect] [preload=MODULE,...]

The driver needs Python 3.9 and the standard library. Every import delays a sandbox's first result,
so modules that only some cells need are imported on demand.
"""

from __future__ import annotations

import _ast
import _signal as signal  # type: ignore[import]
import os
import sys
import time

from _sandpit import control, history, imports, streams
from _sandpit.cells import Interpreter
from _sandpit.schedule import Schedule

CELLS = os.path.join(os.path.dirname(control.DIRECTORY), "cell-")
REST_AFTER_S = 0.5
READ_SIZE = 1 << 14


def read_cell(number: str) -> bytes:
    """Uses fewer system calls than a file object. Only the end of the file gives a short read."""
    fd = os.open(f"{CELLS}{number}.py", os.O_RDONLY)
    try:
        parts = [os.read(fd, READ_SIZE)]
        while len(parts[-1]) == READ_SIZE:
            parts.append(os.read(fd, READ_SIZE))
    finally:
        os.close(fd)
    return b"".join(parts)


def run_once(interpreter: Interpreter) -> None:
    number = (control.next_line() or "").partition(" ")[0]
    interpreter.main.__file__ = sys.argv[0] = f"{CELLS}{number}.py"
    streams.restore_outputs()
    code = interpreter.run(read_cell(number))
    control.flush()
    signal.signal(signal.SIGINT, interpreter.on_interrupt or signal.SIG_DFL)
    sys.exit(code)


def can_be_stopped(interpreter: Interpreter) -> bool:
    """Whether SIGSTOP would go unnoticed. The guest agent checks for threads itself."""
    return (
        interpreter.idle is control.is_readable_within
        and not any(signal.getitimer(signal.ITIMER_REAL))
        and not callable(signal.getsignal(signal.SIGCONT))
    )


def await_line(interpreter: Interpreter, seconds: float | None) -> str | None:
    try:
        line = control.next_line(REST_AFTER_S if seconds is None else seconds, interpreter.idle)
        if line is not None or seconds is not None:
            return line
        if can_be_stopped(interpreter):
            control.send("resting")
        return control.next_line(None, interpreter.idle)
    except Exception as error:  # from a signal handler that an earlier cell left
        os.fstat(control.SOCKET)  # raises if the control socket itself is broken
        streams.warn(f"Ignored between calls: {error!r}")
        return None


def checkpoint(interpreter: Interpreter, schedule: Schedule, for_snapshot: bool = False) -> bool:
    """Returns True in a standby that has taken over, which must drop the original's next step."""
    history.flush()
    try:
        with control.LibraryImports():
            from _sandpit import standby
    except ImportError:  # code has deleted the driver's files, which the next cell puts back
        if for_snapshot:
            control.send("kept 0")
        schedule.note_failure()
        return False
    return standby.checkpoint(interpreter, schedule, for_snapshot)


def save_image(interpreter: Interpreter, schedule: Schedule, words: list[str]) -> None:
    history.flush()
    try:
        with control.LibraryImports():
            from _sandpit import image
    except (ImportError, OSError) as error:  # no ctypes, or no descriptor to spare
        control.queue_text("refused", f"of {error!r}")
        control.send("imaged 0")
    else:
        image.save(interpreter, schedule, words)


def run_cell(interpreter: Interpreter, schedule: Schedule, number: str, flags: list[str]) -> None:
    source = read_cell(number)
    if schedule.should_fork_before(source) and checkpoint(interpreter, schedule):
        return
    streams.restore_outputs()
    streams.open_input(f"{CELLS}{number}.in" if "file" in flags else None)
    control.sends_bundles = "bundles" in flags
    began = time.monotonic()
    if "env" in flags:
        with control.LibraryImports():
            from _sandpit import settings
        with settings.applied(f"{CELLS}{number}.env"):
            code = interpreter.run(source)
    else:
        code = interpreter.run(source)
    control.send(f"done {code}")
    schedule.note_cell(source, time.monotonic() - began)
    history.store()


def unshare_hot_pages() -> None:
    """After a fork, the first write to each page copies it. This pays for the compiler's pages
    while no cell is waiting."""
    tree = compile("x = f(1) + y.z", "", "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    compile(tree, "", "exec", dont_inherit=True)


def serve(interpreter: Interpreter, schedule: Schedule) -> None:
    while True:
        line = None if schedule.is_urgent() else await_line(interpreter, schedule.idle_time())
        if line is None:
            if schedule.idle_time() is not None:
                checkpoint(interpreter, schedule)
                unshare_hot_pages()
            continue
        word, *flags = line.split(" ")
        if word.isdigit():
            run_cell(interpreter, schedule, word, flags)
        elif word == "reap":
            imports.collect_ended_children()
        elif word == "unsaved":
            schedule.note_loss()
        elif word == "restored":
            with control.LibraryImports():
                from _sandpit import restored
            restored.update_handles()
            if image := sys.modules.get("_sandpit.image"):
                vars(image)["latest"] = None
            schedule.note_loss()  # any standby still has the stale handles
        elif word == "image":
            save_image(interpreter, schedule, flags)
        elif word == "keep":
            checkpoint(interpreter, schedule, for_snapshot=True)


def preload(interpreter: Interpreter, names: list[str]) -> None:
    if interpreter.validates:
        __import__("_sandpit.validate")
    if not any(names):
        return
    from _sandpit import start_image

    with start_image.WatchingSeeds():
        for name in filter(None, names):
            try:
                __import__(name)
            except BaseException as error:
                imports.pending_notes.append(
                    f"The server's --preload could not import {name}: {error!r}"
                )


def main() -> None:
    _, mode, *options = sys.argv
    sys.argv = [""]
    streams.set_up()
    imports.set_up()
    interpreter = Interpreter(validates="inspect" in options)
    if mode == "once":
        run_once(interpreter)
    for option in options:
        if option.startswith("preload="):
            preload(interpreter, option.removeprefix("preload=").split(","))
    serve(interpreter, Schedule(enabled="standby" in options))


if __name__ == "__main__":
    main()
