"""Decides at collection which tests belong to a run, and as which user their servers run.

A test that belongs to another run is deselected, so a skip always means that this machine lacks
something. pyproject.toml describes the markers.
"""

import os
from dataclasses import dataclass

import pytest
from backends import TRAITS, Backend

ROOT, USER, BOTH = {"root"}, {"user"}, {"root", "user"}

# For tests of conda's interpreters. An image has its own, and another user may be unable to read
# the checkout, where they are installed.
CONDA = [pytest.mark.slow, pytest.mark.needs("host"), pytest.mark.users("own")]


def variants(name, marker):
    """Adds a boolean parameter: true in the runs that `marker` selects, and false in the others.

    Use it where only some runs can make one of a test's checks. The test's id then shows whether
    the check was made.
    """
    opposite = marker(invert=not marker.kwargs.get("invert", False))
    cases = [
        pytest.param(True, id=name, marks=marker),
        pytest.param(False, id=f"not_{name}", marks=opposite),
    ]
    return pytest.mark.parametrize(name, cases)


@dataclass(frozen=True)
class Run:
    backend: Backend
    is_sanitized: bool
    is_slow: bool
    is_endurance: bool

    def includes(self, item):
        if "tools" in item.fixturenames and not self.is_slow:
            return False
        if any(self.excludes(mark) for mark in item.iter_markers()):
            return False
        if "host" not in item.fixturenames:
            return True
        mark = item.get_closest_marker("users")
        return item.callspec.params["host"] in self.users(mark.args[0] if mark else "default")

    def excludes(self, mark):
        if mark.name == "needs":
            assert set(mark.args) <= TRAITS.keys(), f"unknown trait in {mark.args}"
            holds = set(mark.args) <= self.backend.traits
        elif mark.name == "on":
            holds = self.backend.name in mark.args
        elif mark.name == "mocked":
            holds = self.backend.is_mock
        elif mark.name == "slow":
            holds = self.is_slow
        elif mark.name == "unsanitized":
            holds = not self.is_sanitized
        else:
            return False
        return holds == mark.kwargs.get("invert", False)

    def users(self, choice):
        """The users that a test marked `users(choice)` gets in this run.

        CI makes the sanitized run and the slow run. Between them, each test meets both users.
        """
        is_root = os.getuid() == 0
        fixed = {"root": ROOT, "ordinary": USER, "own": ROOT if is_root else USER}
        if choice in fixed:
            return fixed[choice]
        assert choice in ("default", "either", "both"), f"unknown marker users({choice!r})"

        if not is_root:
            return USER
        if self.backend.name == "firecracker":
            return ROOT  # the fake needs root for its mounts, and the real one for its jailer
        if "host" not in self.backend.traits:
            return BOTH if choice == "both" else USER
        if choice == "either":
            return ROOT if self.is_slow or self.is_endurance else USER
        if self.is_sanitized:
            return ROOT
        return USER if choice == "default" and not self.is_endurance else BOTH
