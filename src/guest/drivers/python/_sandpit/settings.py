"""A cell's own directory and environment variables. docs/wire.md describes their file."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from _sandpit import control


def set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
    if name == "TZ":
        time.tzset()


def remove_from_path(directories: list[str]) -> None:
    for directory in directories:
        with contextlib.suppress(ValueError):
            sys.path.remove(directory)


def return_to(directory: str) -> None:
    try:
        os.chdir(directory)
    except OSError:  # the cell has removed it
        os.chdir("/")


@contextlib.contextmanager
def applied(path: str) -> Iterator[None]:
    with open(path, "rb") as file:
        entries = os.fsdecode(file.read()).split("\0")[:-1]
    with contextlib.ExitStack() as undo:
        for verb, _, argument in (entry.partition(" ") for entry in entries):
            if verb == "cd":
                with contextlib.suppress(OSError):
                    undo.callback(return_to, os.getcwd())
                os.chdir(argument)
                continue
            name, _, value = argument.partition("=")
            # Python itself reads this variable only when it starts.
            added = list(filter(None, value.split(":"))) if name == "PYTHONPATH" else []
            if verb == "set":
                undo.callback(set_variable, name, os.environ.get(name))
                undo.callback(remove_from_path, added)
            else:
                given = {os.fsencode(name): os.fsencode(value)}
                control.given_variables.update(control.fingerprint_variables(given))
            sys.path[1:1] = added
            set_variable(name, value)
        yield
