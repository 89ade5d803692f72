"""Prepares an interpreter that has run no cell to be many sandboxes' first. The guest agent's
exec/start_image.h explains start images, and image.py writes them."""

from __future__ import annotations

import gc
import os
import site
import sys

from _sandpit import control, descriptors, imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PATHS = "python-1.paths"
SETTINGS = ("/etc/ld.so.preload", "/etc/localtime")  # libc reads these, if they exist

# Generators that libraries made without a seed. entropy.py has the modules' own.
random_generators: list[Any] = []
numpy_generators: list[Any] = []


def list_scratch_files() -> set[str]:
    return {*os.listdir("/tmp"), *os.listdir(control.WORKSPACE)}


files_before = list_scratch_files()  # the driver imports this before it preloads anything


class WatchingSeeds:
    """Finds those of the random module, whose state does not show how they were seeded."""

    def __enter__(self) -> None:
        self.kind = __import__("random").Random
        self.seed = self.kind.seed

        def seed(generator: Any, a: object = None, version: int = 2) -> None:
            self.seed(generator, a, version)
            random_generators[:] = [each for each in random_generators if each is not generator]
            if a is None and self.kind.seed is seed:
                random_generators.append(generator)

        self.kind.seed = seed

    def __exit__(self, *_: object) -> None:
        self.kind.seed = self.seed


def find_numpy_generators() -> list[Any]:
    """NumPy draws 128 bits for a generator that is given no seed."""
    kind = getattr(sys.modules.get("numpy.random"), "BitGenerator", ())
    seeds = {
        each: getattr(each._seed_seq, "entropy", None)
        for each in gc.get_objects()
        if issubclass(type(each), kind)
    }
    return [each for each, seed in seeds.items() if isinstance(seed, int) and seed >> 96]


def reseed() -> None:
    """This runs once, in the restored process. After that, a cell may choose the seeds."""
    for generator in random_generators:
        generator.seed()
    for generator in numpy_generators:
        generator.__init__()
    if processes := sys.modules.get("multiprocessing.process"):
        own = processes.current_process()
        own.authkey = os.urandom(len(own.authkey))


def find_refusal() -> str | None:
    """Files that a module made as it was imported would be missing in other sandboxes."""
    if list_scratch_files() != files_before:
        return "a preloaded module has made files"
    if descriptors.read_proc(f"task/{os.getpid()}/children"):
        return "a preloaded module has started a process"
    return None


def loaded_files() -> set[str]:
    modules = [each for each in sys.modules.values() if isinstance(each, type(sys))]
    paths = {vars(each).get("__file__") for each in modules}
    for line in descriptors.read_proc("maps").splitlines():
        paths.add(os.fsdecode(line[line.find(b"/") :]))
    for directory in site.getsitepackages():
        paths |= {f"{directory}/{name}" for name in imports.list_path_files(directory)}
    return {each for each in paths if isinstance(each, str) and each.startswith("/")}


def searched_paths() -> set[str]:
    """A new package changes the time of its directory. A module in the workspace would have been
    imported in place of one with the same name."""
    prefix = os.path.dirname(os.path.dirname(sys.executable))
    paths = {*SETTINGS, *sys.path, *site.getsitepackages(), sys.executable}
    paths |= {f"{prefix}/pyvenv.cfg", f"{prefix}/bin/pyvenv.cfg"}
    for name in {name.partition(".")[0] for name in sys.modules} - set(sys.builtin_module_names):
        paths |= {f"{control.WORKSPACE}/{name}", f"{control.WORKSPACE}/{name}.py"}
    return paths - {""}


def prepare(directory: str) -> None:
    """Lists the files that the image depends on, in that directory."""
    numpy_generators.extend(find_numpy_generators())
    own = os.path.dirname(control.DIRECTORY)
    paths = sorted(each for each in loaded_files() | searched_paths() if not each.startswith(own))
    with open(os.path.join(directory, PATHS), "wb") as file:
        file.write(b"".join(os.fsencode(each) + b"\0" for each in paths))
