"""Reports a cell's exception, with a hint where the mistake is a common one."""

from __future__ import annotations

import builtins
import keyword
import linecache
import os
import re
import traceback

from _sandpit import control, history

MAX_SUMMARY = 1000
SHELL_BUILTINS = {"cd", "export", "source", "alias", "unset", "sudo", "apt", "apt-get", "conda"}

# Matches a word that is not followed by a Python assignment, call or subscript.
COMMAND = re.compile(r"([\w./~+-]+)(?:$|\s+(?![-+*/|&]?=|[(\[]))")

last_traceback = ""  # for %tb


def hide_driver_frames(report: traceback.TracebackException) -> None:
    pending = [report]
    while pending:
        one = pending.pop()
        one.stack[:] = [
            each for each in one.stack if not each.filename.startswith(control.DIRECTORY)
        ]
        related = (one.__cause__, one.__context__, *(getattr(one, "exceptions", None) or ()))
        pending.extend(other for other in related if other is not None)


def is_command(line: str, namespace: dict[str, object]) -> bool:
    match = COMMAND.match(line)
    word = match[1] if match else ""
    if not word or keyword.iskeyword(word) or word in namespace or hasattr(builtins, word):
        return False
    on_path = any(os.path.isfile(f"{directory}/{word}") for directory in os.get_exec_path())
    return on_path or word in SHELL_BUILTINS or word.startswith(("./", "/"))


def looks_like_shell(error: BaseException, cell: str, namespace: dict[str, object]) -> bool:
    if isinstance(error, SyntaxError) and error.filename == cell:
        lines = [linecache.getline(cell, error.lineno or 0), linecache.getline(cell, 1)]
        return bool(re.match(r"#!.*sh\b", lines[1])) or any(
            is_command(line.strip(), namespace) for line in lines
        )
    frame, number = list(traceback.walk_tb(error.__traceback__))[-1]
    line = linecache.getline(cell, number).strip() if frame.f_code.co_filename == cell else ""
    return (
        isinstance(error, NameError)
        and len(line) > 1
        and is_command(line, namespace)
        and repr(re.split(r"\W", line)[0]) in str(error)
    )


def report(error: BaseException, cell: str, namespace: dict[str, object]) -> None:
    global last_traceback
    with control.LibraryImports():
        described = traceback.TracebackException.from_exception(error)
        hide_driver_frames(described)
        text = "".join(described.format())
    last_traceback = "" if history.shows_environment(text) else text
    control.send_text("name", type(error).__name__[:MAX_SUMMARY])
    control.send_text("message", str(described)[:MAX_SUMMARY])
    control.send_text("traceback", text)
    history.add(
        "error", {"ename": type(error).__name__, "evalue": str(described), "traceback": text}
    )

    if looks_like_shell(error, cell, namespace):
        control.note(
            'Hint: this looks like a shell command. Pass language: "bash", or start the line with !'
        )
    elif isinstance(error, ModuleNotFoundError) and error.name == "IPython":
        control.note("Hint: display() is built in here, and needs no import.")
    elif isinstance(error, NameError) and "'get_ipython'" in str(described):
        control.note("Hint: get_ipython() needs IPython. Run %pip install ipython.")
