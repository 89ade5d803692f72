"""Prepares an interpreter that has run no cell to be many sandboxes' first. The guest agent's
exec/start_image.h explains start images, and image.py writes them."""

from __future__ import annotations

import gc
import os
import sys

from _sandpit import control, descriptors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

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


def prepare() -> None:
    """The guest agent records each path that is looked at. A module in the working directory would
    have been imported in place of one with the same name."""
    numpy_generators.extend(find_numpy_generators())
    for name in {name.partition(".")[0] for name in sys.modules} - set(sys.builtin_module_names):
        os.access(name, os.F_OK)
        os.access(f"{name}.py", os.F_OK)
