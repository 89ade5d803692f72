"""Gives each sandbox that is made from an image its own random numbers. A module-level generator
that the code has seeded keeps its sequence."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_REMEMBERED = 8
SEED_BYTES = 48


class Generator:
    """Watches a module's functions to know whether the code has chosen its generator's state."""

    def __init__(self, module: Any, get_state: str, *set_state: str) -> None:
        self.reseed = module.seed
        self.is_seeded = False
        # Libraries save the state, seed for a moment, and put the state back.
        self.unseeded_states: list[object] = []
        watch(module, "seed", self.note_seed)
        watch(module, get_state, self.note_read)
        for name in set_state:
            if hasattr(module, name):
                watch(module, name, self.note_write)

    def note_seed(self, seed: object, _: object) -> None:
        self.is_seeded = seed is not None

    def note_read(self, _: object, state: object) -> None:
        if not self.is_seeded:
            self.unseeded_states = [state, *self.unseeded_states][:MAX_REMEMBERED]

    def note_write(self, state: object, _: object) -> None:
        self.is_seeded = not any(state is each for each in self.unseeded_states)


generators: list[Generator] = []


def watch(module: Any, name: str, note: Callable[[object, object], None]) -> None:
    """Passes each call's first argument and result to `note`."""
    function = getattr(module, name)

    def watched(*arguments: object, **named: object) -> object:
        result = function(*arguments, **named)
        note((*arguments, *named.values(), None)[0], result)
        return result

    watched.__name__ = watched.__qualname__ = name
    watched.__module__, watched.__doc__ = module.__name__, function.__doc__
    vars(watched).update(__wrapped__=function, __self__=getattr(function, "__self__", None))
    setattr(module, name, watched)


def watch_random(module: Any) -> None:
    generators.append(Generator(module, "getstate", "setstate"))


def watch_numpy(module: Any) -> None:
    generators.append(Generator(module, "get_state", "set_state", "set_bit_generator"))


def refresh() -> None:
    """secrets, uuid4 and arc4random ask the kernel, or keep their state in memory that an image
    leaves out. Copies of OpenSSL in other libraries reseed when they see the new pid."""
    for generator in generators:
        if not generator.is_seeded:
            generator.reseed()
    if ssl := sys.modules.get("_ssl"):
        ssl.RAND_add(os.urandom(SEED_BYTES), SEED_BYTES)
    if names := getattr(sys.modules.get("tempfile"), "_name_sequence", None):
        names._rng_pid = None
