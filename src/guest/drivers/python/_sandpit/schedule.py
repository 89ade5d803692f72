"""Decides when to make a standby. A fork costs as much as dozens of quick cells, so forking before
every cell is affordable only in short bursts. Otherwise standbys are made while the interpreter is
idle."""

from __future__ import annotations

import time

MIN_WAIT_S = 0.05
# These two are multiples of the time that the last fork took.
IDLE_COSTS = 5  # fork after being idle for this long
WORK_COSTS = 20  # fork at once after this much unsaved work
BURST = 16
MAX_RETRY_S = 2.0
MAX_KNOWN_CELLS = 256


def shape_of(source: bytes) -> int:
    return hash(source.translate(None, b"0123456789"))


class Schedule:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.cost_s = 0.0
        self.unsaved = False
        self.unsaved_work_s = 0.0
        self.retry_s = 0.0  # nonzero after a failed attempt
        self.allowance = float(BURST)
        self.allowance_time = time.monotonic()
        self.survived: set[int] = set()
        self.cells_at_rollback = -1
        self.waits_for_cell = False

    def worth(self, costs: int) -> float:
        return max(MIN_WAIT_S, costs * self.cost_s)

    def idle_time(self) -> float | None:
        if not self.unsaved or self.waits_for_cell:
            return None
        return max(self.worth(IDLE_COSTS), self.retry_s)

    def is_urgent(self) -> bool:
        if self.retry_s or self.waits_for_cell:
            return False
        return self.unsaved_work_s > self.worth(WORK_COSTS)

    def should_fork_before(self, source: bytes) -> bool:
        """Whether to fork before this cell. Code that differs only in its numbers from a cell that
        finished, as in a client's loop, is unlikely to crash."""
        if not self.unsaved or shape_of(source) in self.survived:
            return False
        now = time.monotonic()
        earned = (now - self.allowance_time) / self.worth(WORK_COSTS)
        self.allowance, self.allowance_time = min(self.allowance + earned, BURST), now
        if self.allowance < 1:
            return False
        self.allowance -= 1
        return True

    def note_cell(self, source: bytes, seconds: float) -> None:
        if not self.enabled:
            return
        if len(self.survived) == MAX_KNOWN_CELLS:
            self.survived.clear()
        self.survived.add(shape_of(source))
        self.unsaved = True
        self.waits_for_cell = False
        self.unsaved_work_s += seconds
        self.retry_s = 0

    def note_saved(self, cost_s: float) -> None:
        self.cost_s = cost_s
        self.unsaved = False
        self.unsaved_work_s = self.retry_s = 0

    def note_failure(self) -> None:
        self.retry_s = min(2 * self.retry_s or MIN_WAIT_S, MAX_RETRY_S)

    def note_loss(self) -> None:
        self.unsaved = self.enabled

    def note_rollback(self, cell_count: int, has_threads: bool) -> None:
        """After two deaths with no cell between them, a revived thread is the likely cause. It
        would kill every later standby too, so none is made, and a third death is final."""
        self.waits_for_cell = has_threads and cell_count == self.cells_at_rollback
        self.cells_at_rollback = cell_count
        self.survived.clear()
        self.allowance, self.allowance_time = BURST, time.monotonic()
        self.unsaved = True
        self.unsaved_work_s = float("inf")
        self.retry_s = 0
