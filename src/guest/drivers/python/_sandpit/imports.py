"""Keeps imports in step with what is installed and edited between cells, and adapts some libraries
once the user has imported them."""

from __future__ import annotations

import fcntl
import os
import site
import sys
from _frozen_importlib_external import (  # type: ignore[import]
    PathFinder,
    SourceFileLoader,
    cache_from_source,
)

from _sandpit import control

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

ENVIRONMENT = f"{control.WORKSPACE}/.venv"
SETTINGS = f"{ENVIRONMENT}/pyvenv.cfg"
MAX_LISTED = 5
LOCK_COMMANDS = (fcntl.F_SETLK, fcntl.F_SETLKW, 37, 38)  # the last two are F_OFD_SETLK(W)

# Maps a library's module to the module and function of ours that adapt it.
ADAPTERS = {
    "IPython.core.display_functions": ("display", "adapt_ipython"),
    "PIL.Image": ("display", "adapt_pillow"),
    "altair": ("display", "adapt_altair"),
    "inspect": ("sources", "adapt_inspect"),
    "joblib.externals.loky.backend.resource_tracker": ("sources", "silence_tracker"),
    "matplotlib.pyplot": ("display", "adapt_pyplot"),
    "multiprocessing.context": ("sources", "prefer_fork"),
    "multiprocessing.spawn": ("sources", "adapt_spawn"),
    "numpy.random": ("entropy", "watch_numpy"),
    "pandas": ("display", "adapt_pandas"),
    "plotly.io._renderers": ("display", "adapt_plotly"),
    "polars.functions.random": ("entropy", "watch_polars"),
    "random": ("entropy", "watch_random"),
    "torch.random": ("entropy", "watch_torch"),
}

path_files: dict[str, set[str]] = {}  # the .pth files already read, by directory
loaded_files: dict[str, tuple[int, int] | None] = {}  # versions of workspace modules when loaded
environment_seen: tuple[int, int] | None = None
environment_adopted = False
python_locks: dict[int, int] = {}  # by descriptor, the inode that Python code locked through it
pending_notes: list[str] = []  # notes for the next result


def adapt(module: ModuleType) -> None:
    part, function = ADAPTERS[module.__name__]
    with control.LibraryImports():
        adapter = getattr(__import__(f"_sandpit.{part}", fromlist=[function]), function)
    adapter(module)


class AdaptingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path, target) if name in ADAPTERS else None
        if not spec or type(spec.loader) is not SourceFileLoader or is_user_module(spec.origin):
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            adapt(module)

        spec.loader.exec_module = execute_and_adapt
        return spec  # type: ignore[no-any-return]


def is_user_module(path: str) -> bool:
    return path.startswith(f"{control.WORKSPACE}/") and "/lib/python3" not in path


def version_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def watch_loading() -> None:
    """Records module versions. Import and reload both call path_stats just before reading a
    file."""
    path_stats = SourceFileLoader.path_stats

    def remembering(loader: object, path: str) -> object:
        if is_user_module(os.path.abspath(path)):
            loaded_files[os.path.abspath(path)] = version_of(path)
        return path_stats(loader, path)

    SourceFileLoader.path_stats = remembering


class RecordingLocks:
    """Wraps a function of fcntl, so that databases.py can tell Python's file locks from those of
    native libraries. Like a built-in function, it does not become a method in a class."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function
        self.__name__, self.__doc__ = function.__name__, function.__doc__

    def __call__(self, file: Any, command: int, /, *arguments: Any) -> Any:
        result = self.__wrapped__(file, command, *arguments)
        if self.__name__ != "fcntl" or command in LOCK_COMMANDS:
            fd = file if isinstance(file, int) else file.fileno()
            python_locks[fd] = os.fstat(fd).st_ino
        return result

    def __reduce__(self) -> str:
        return str(self.__name__)


def watch_locking() -> None:
    for name in ("fcntl", "flock", "lockf"):
        wrapper = RecordingLocks(getattr(fcntl, name))
        wrapper.__module__ = "fcntl"
        setattr(fcntl, name, wrapper)


def warn_of_changed_modules(will_reload: bool) -> None:
    changed = {path for path, version in loaded_files.items() if version_of(path) != version}
    for path in changed:  # otherwise a reload would miss an edit within the same second
        if os.path.exists(compiled := cache_from_source(path)) and os.access(compiled, os.W_OK):
            os.remove(compiled)
    if not changed or will_reload:
        return
    loaded_files.update((path, version_of(path)) for path in changed)
    names = [
        name
        for name, module in list(sys.modules.items())
        if type(module) is type(sys) and vars(module).get("__file__") in changed
    ]
    if names:
        control.note(
            f"Warning: changed on disk since it was imported, so the old code still runs: "
            f"{', '.join(names[:MAX_LISTED])}. Use importlib.reload({names[0]}), or reset: true."
        )


def list_path_files(directory: str) -> set[str]:
    names = os.listdir(directory) if os.access(directory, os.R_OK) else ()
    return {name for name in names if name.endswith(".pth")}


def notice_new_packages() -> None:
    # Like importlib.invalidate_caches, which in some versions slowly imports importlib.metadata.
    for directory, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[directory]
        elif hasattr(finder, "_path_mtime"):
            finder.invalidate_caches()

    # Editable installs are .pth files, which site reads only at start-up.
    for directory, seen in path_files.items():
        for name in list_path_files(directory) - seen:
            seen.add(name)
            site.addpackage(directory, name, None)


def add_packages(directory: str, unread: bool) -> None:
    if directory not in sys.path:
        ahead_of = (i for i, entry in enumerate(sys.path) if entry.endswith("-packages"))
        sys.path.insert(next(ahead_of, len(sys.path)), directory)
    path_files[directory] = set() if unread else list_path_files(directory)


def announce_environment(python: str, packages: str) -> None:
    """Reports the workspace's .venv. A new one is adopted in place, since a restart would lose the
    variables."""
    global environment_adopted
    version = sys.version.split()[0]
    if not os.access(python, os.X_OK):
        control.note(f"{python} cannot run, so Python is {sys.executable}. Recreate .venv.")
    elif os.path.dirname(sys.executable) == os.path.dirname(python) and os.path.isdir(packages):
        add_packages(packages, unread=packages not in sys.path)
        control.note(f"Python {version} is {python}.")
    elif os.path.isdir(packages):
        add_packages(packages, unread=True)
        sys.executable, sys.prefix, sys.exec_prefix = python, ENVIRONMENT, ENVIRONMENT
        environment_adopted = True
        control.note(
            f"Python {version} is now {python}, with its variables kept. Packages from before "
            "stay importable until a reset."
        )
    else:
        control.note(f"This is still Python {version}. To use {python}, pass reset: true.")


def notice_environment() -> None:
    global environment_seen
    found = version_of(SETTINGS) if os.access(SETTINGS, os.F_OK) else None  # an exception is slow
    if found and found != environment_seen:
        major, minor = sys.version_info[:2]
        announce_environment(
            f"{ENVIRONMENT}/bin/python", f"{ENVIRONMENT}/lib/python{major}.{minor}/site-packages"
        )
    elif environment_seen and not found and sys.prefix == ENVIRONMENT:
        control.note(f"{ENVIRONMENT} is gone. To go back to the usual Python, pass reset: true.")
    environment_seen = found
    if environment_adopted:
        control.send_text("interpreter", sys.executable)


def before_cell(source: bytes) -> None:
    while pending_notes:
        control.note(pending_notes.pop(0))
    notice_environment()
    notice_new_packages()
    if b"get_ipython" in source:
        with control.LibraryImports():
            from _sandpit import magics
        magics.find_ipython()
    ipython = sys.modules.get("_sandpit.ipython")
    warn_of_changed_modules(b"reload(" in source or bool(ipython and ipython.reloads_modules()))
    if ipython:
        ipython.before_cell(source.decode(errors="replace"))


def collect_ended_children() -> None:
    """Polls the children that a timeout killed, so that no zombie is left."""
    if "subprocess" in sys.modules:
        import gc

        popen = sys.modules["subprocess"].Popen
        for candidate in gc.get_objects():
            if type(candidate) is popen and getattr(candidate, "_child_created", False):
                candidate.poll()
    if "multiprocessing.process" in sys.modules:
        sys.modules["multiprocessing.process"].active_children()


def set_up() -> None:
    sys.path = ["", *(directory for directory in sys.path if directory != control.DIRECTORY)]
    sys.meta_path.insert(0, AdaptingFinder())
    watch_loading()
    watch_locking()
    for name in ADAPTERS.keys() & sys.modules.keys():
        adapt(sys.modules[name])

    # site omits this directory unless it exists, and pip creates it only at the first install.
    if site.ENABLE_USER_SITE:
        add_packages(site.getusersitepackages(), unread=False)
