"""Hands IPython the magics that magics.py lacks. Its shell shares the cells' variables and history,
but cells are still run, and their values shown, by our own code."""

from __future__ import annotations

import builtins
import fnmatch
import os
import sys
from functools import partial
from types import SimpleNamespace
from typing import Any

from IPython.core.builtin_trap import BuiltinTrap  # type: ignore[import]
from IPython.core.displaypub import DisplayPublisher  # type: ignore[import]
from IPython.core.history import HistoryManager  # type: ignore[import]
from IPython.core.interactiveshell import InteractiveShell  # type: ignore[import]

from _sandpit import bundles, cells, control, display, history, magics

OUR_MAGICS = ("matplotlib", "notebook", "pip", "tb", "debug", *magics.WITHOUT_EFFECT)


class Publisher(DisplayPublisher):  # type: ignore[misc]
    def publish(self, data: bundles.Bundle, *_: object, **__: object) -> None:
        display.show_bundle(data, bundles.normalize(data))

    def clear_output(self, wait: bool = False) -> None:
        """What has been printed cannot be taken back."""


class History(HistoryManager):  # type: ignore[misc]
    """IPython would look for these in its database, which has none of our cells."""

    def get_tail(self, n: int = 10, *_: object, **options: Any) -> Any:
        last = len(history.inputs) - 1
        return self.get_range(0, max(1, last - n), last, output=options.get("output", False))

    def search(self, pattern: str = "*", *_: object, **options: Any) -> Any:
        entries = self.get_range(0, output=options.get("output", False))
        found = [each for each in entries if fnmatch.fnmatchcase(history.inputs[each[1]], pattern)]
        return found[-(options.get("n") or 0) :]


class Shell(InteractiveShell):  # type: ignore[misc]
    def leave_alone(self, *_: object, **__: object) -> None:
        """For the steps that would take over the interpreter, or clear it at exit."""

    init_sys_modules = init_virtualenv = init_prompts = init_io = leave_alone
    enable_gui = atexit_operations = leave_alone

    def init_builtins(self) -> None:
        self.builtin_trap = BuiltinTrap(shell=self)

    def init_user_ns(self) -> None:
        for name, value in ("get_ipython", self.get_ipython), ("_dh", [os.getcwd()]):
            self.user_ns[name] = self.user_ns_hidden[name] = value

    def init_history(self) -> None:
        manager = History(shell=self, parent=self, enabled=False, hist_file=":memory:")
        manager.input_hist_raw = manager.input_hist_parsed = history.inputs
        manager.output_hist, manager.output_hist_reprs = history.results, ResultTexts()
        self.history_manager = manager

    def run_cell(self, raw_cell: str, *_: object, **__: object) -> object:
        """An exception ends the outer cell, so that %%capture cannot hide it."""
        outer_watch, magics.cell_watch = magics.cell_watch, None
        try:
            value = cells.running.evaluate_inner(raw_cell)
            if value is not None:
                cells.display(value)
        finally:
            display.show_open_figures()
            magics.finish_cell(interrupted=False)
            magics.cell_watch = outer_watch
        return SimpleNamespace(
            result=value, success=True, error_in_exec=None, raise_error=lambda: None
        )

    def set_next_input(self, text: str, replace: bool = False) -> None:
        print(text)
        control.note("Jupyter would put this code in a cell. It has not been run.")

    def system(self, command: str) -> None:
        magics.system(command, sys._getframe(1))


class ResultTexts(dict):  # type: ignore[type-arg]
    """For %history -o."""

    def get(self, number: int, default: object = None) -> object:
        results = (
            content for kind, content in history.outputs_of(number) or () if kind == "result"
        )
        return next((each["text/plain"] for each in results), default)


def print_page(_: object, data: Any, *__: object, **___: object) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)


def capture(bundle: bundles.Bundle) -> bool:
    """Returns True if %%capture has taken the output."""
    is_capturing = not isinstance(shell.display_pub, Publisher)
    if is_capturing:
        shell.display_pub.publish(bundles.for_jupyter(bundle), metadata={})
    return is_capturing


def find_reloader() -> Any:
    return getattr(shell.magics_manager.registry.get("AutoreloadMagics"), "_reloader", None)


def reloads_modules() -> bool:
    reloader = find_reloader()
    return bool(reloader and reloader.enabled and reloader.check_all)


def before_cell(source: str) -> None:
    """Extensions such as autoreload work through these events."""
    if reloader := find_reloader():  # our own files are written anew at each start
        for name in [each for each in sys.modules if each.startswith("_sandpit")]:
            reloader.mark_module_skipped(name)
    shell.execution_count = len(history.inputs) - 1
    shell.events.trigger("pre_execute")
    shell.events.trigger("pre_run_cell", SimpleNamespace(raw_cell=source, transformed_cell=source))


def finish_cell(interrupted: bool) -> None:
    if not interrupted:
        shell.events.trigger("post_execute")
        shell.events.trigger("post_run_cell", SimpleNamespace(success=True))


def start() -> Any:
    started = Shell.instance(user_module=sys.modules["__main__"], display_pub_class=Publisher)
    started.run_line_magic("colors", "nocolor")
    started.set_hook("show_in_pager", print_page, 99)
    for name in OUR_MAGICS:
        started.magics_manager.magics["line"][name] = partial(magics.line, name)
    vars(builtins).pop("__IPYTHON__", None)
    return started


shell = start()
