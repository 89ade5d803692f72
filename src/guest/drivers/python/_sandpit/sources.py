"""Lets code that wants a definition's source find it in the cells."""

from __future__ import annotations

import linecache
import sys
from types import FunctionType, ModuleType

from _sandpit import cells, control

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ast
    from collections.abc import Iterator
    from typing import Any

MAX_PLAIN_ITEMS = 100_000


def classes_in(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, int]]:
    """Each one's qualified name and first line."""
    import ast

    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield prefix + child.name, min(each.lineno for each in (child, *child.decorator_list))
            yield from classes_in(child, f"{prefix}{child.name}.")
        elif isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef)):
            yield from classes_in(child, f"{prefix}{child.name}.<locals>.")
        else:
            yield from classes_in(child, prefix)


def locate_class(thing: object) -> tuple[str, int] | None:
    """The cell and the line. A class, unlike a function, does not remember them."""
    if not isinstance(thing, type) or thing.__module__ != "__main__":
        return None
    with control.LibraryImports():
        import ast

        from _sandpit import notation

    newest_first = [name for name in reversed(list(linecache.cache)) if name.startswith("<cell ")]
    for name in sorted(newest_first, key=lambda name: name != cells.class_origins.get(id(thing))):
        lines = linecache.getlines(name)
        if any(thing.__name__ in line for line in lines):
            found = dict(classes_in(ast.parse("".join(notation.translate(lines)))))
            if thing.__qualname__ in found:
                return name, found[thing.__qualname__]
    return None


def adapt_inspect(inspect: Any) -> None:
    getfile, findsource = inspect.getfile, inspect.findsource

    def get_file_or_cell(object: object) -> Any:
        place = locate_class(object)
        return place[0] if place else getfile(object)

    def find_source_or_cell(object: object) -> Any:
        place = locate_class(object)
        return (linecache.getlines(place[0]), place[1] - 1) if place else findsource(object)

    inspect.getfile, inspect.findsource = get_file_or_cell, find_source_or_cell


def prefer_fork(context: ModuleType) -> None:
    """From 3.14 the default is forkserver, whose workers have none of the cells' data."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def silence_tracker(tracker: Any) -> None:
    """joblib's resource tracker cleans up after a dead interpreter, and would call that a leak."""
    if spawn := getattr(tracker, "spawnv_passfds", None):
        tracker.spawnv_passfds = lambda path, arguments, fds: spawn(
            path, [arguments[0], "-Wignore:resource_tracker", *arguments[1:]], fds
        )


def is_plain(value: object) -> bool:
    """Whether it is small, and its repr makes it again."""
    pending: list[Any] = [value]
    room = MAX_PLAIN_ITEMS
    while pending and room > 0:
        item = pending.pop()
        room -= 1 + (len(item) if type(item) in (str, bytes, list, tuple, set, dict) else 0)
        if type(item) in (list, tuple, set, dict) and room > 0:
            pending.extend(item.items() if type(item) is dict else item)
        elif type(item) not in (type(None), bool, int, float, str, bytes):
            return False
    return room > 0


def recipe_for(name: str, value: Any) -> str:
    """Code that defines the name in a new interpreter, or none."""
    import inspect
    import textwrap

    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}"
    if is_plain(value):
        return f"{name} = {value!r}"
    if not isinstance(value, (type, FunctionType)) and not hasattr(value, "__wrapped__"):
        return ""
    if value.__module__ != "__main__":
        return f"from {value.__module__} import {value.__name__} as {name}"
    return textwrap.dedent(inspect.getsource(value)) if value.__name__ == name else ""


def recipes() -> Iterator[str]:
    for name, value in list(vars(sys.modules["__main__"]).items()):
        try:
            if not name.startswith("__") and (recipe := recipe_for(name, value)):
                yield recipe
        except Exception:  # it has no source; a worker that needs it says so
            continue


class MainModule:
    """Unpickling this, in a spawned worker, defines there what the cells have defined."""

    def __reduce__(self) -> tuple[Any, ...]:
        with control.LibraryImports():
            program = linecache.getlines(f"{control.FOLDER}/spawned.py")
            return exec, ("".join(program), {"recipes": list(recipes())})


def adapt_spawn(spawn: Any) -> None:
    """A spawned worker imports __main__ from its file, and cells have none."""
    get_preparation_data = spawn.get_preparation_data

    def with_definitions(name: str) -> dict[str, Any]:
        data: dict[str, Any] = get_preparation_data(name)
        return data if "init_main_from_path" in data else {**data, "definitions": MainModule()}

    spawn.get_preparation_data = with_definitions
