"""Runs in a worker that multiprocessing has spawned from a cell; see _sandpit/sources.py."""

import contextlib
import sys

for recipe in globals()["recipes"]:
    with contextlib.suppress(Exception):  # a worker that needs this name will raise NameError
        exec(recipe, vars(sys.modules["__main__"]))
