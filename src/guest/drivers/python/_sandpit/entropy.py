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

    def refresh(self) -> None:
        if not self.is_seeded:
            self.reseed()


reseeders: list[Callable[[], None]] = []  # one for each library that is being watched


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
    reseeders.append(Generator(module, "getstate", "setstate").refresh)


def watch_numpy(module: Any) -> None:
    reseeders.append(Generator(module, "get_state", "set_state", "set_bit_generator").refresh)


def watch_polars(module: Any) -> None:
    if not hasattr(module, "set_random_seed"):
        return
    set_seed = module.set_random_seed
    is_seeded = False

    def note_seed(*_: object) -> None:
        nonlocal is_seeded
        is_seeded = True

    def reseed() -> None:
        if not is_seeded:
            set_seed(int.from_bytes(os.urandom(8), "little"))

    watch(module, "set_random_seed", note_seed)
    reseeders.append(reseed)


def watch_torch(module: Any) -> None:
    """The generator remembers its seed, also across get_state and set_state."""
    if not hasattr(module, "default_generator"):
        return
    generator = module.default_generator
    random_seeds: list[object] = [generator.initial_seed()]

    def reseed() -> None:
        if generator.initial_seed() in random_seeds:
            random_seeds.append(generator.seed())

    watch(module, "seed", lambda _, seed: random_seeds.append(seed))
    reseeders.append(reseed)


def reseed_openssl(module: Any) -> bool:
    module.RAND_add(os.urandom(SEED_BYTES), SEED_BYTES)
    return True


def reseed_tempfile(module: Any) -> bool:
    if names := module._name_sequence:
        names._rng_pid = None
    return True


def reseed_sqlite(module: Any) -> bool:
    """A request for no bytes makes SQLite ask the kernel for a new seed."""
    try:
        sys.modules["ctypes"].CDLL(vars(module).get("__file__")).sqlite3_randomness(0, None)
    except (AttributeError, OSError):  # it is linked statically
        return False
    return True


# Each row has a module, what reseeds it and returns whether it could, and what repeats otherwise.
# Nothing shows whether the code has seeded a DuckDB connection, so those are left alone.
LIBRARIES: tuple[tuple[str, Callable[[Any], bool], str], ...] = (
    ("_ssl", reseed_openssl, ""),
    ("tempfile", reseed_tempfile, ""),
    ("_sqlite3", reseed_sqlite, "SQLite's random() and randomblob()"),
    ("duckdb", lambda _: False, "DuckDB's random() and uuid(), until you use a new cursor()"),
)


def refresh() -> list[str]:
    """Returns what stays the same in every sandbox. secrets, uuid4 and arc4random ask the kernel,
    or keep their state in memory that an image leaves out. Copies of OpenSSL in other libraries
    reseed when they see the new pid."""
    for reseeder in reseeders:
        reseeder()
    return [
        f"fresh randomness for {repeating} (every copy draws the same values)"
        for name, reseed, repeating in LIBRARIES
        if name in sys.modules and not reseed(sys.modules[name])
    ]
