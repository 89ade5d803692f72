"""The event loop for cells that await. It also runs between cells, so their tasks continue."""

from __future__ import annotations

import asyncio
from types import CodeType
from typing import Any

from _sandpit import control
from _sandpit.cells import CO_COROUTINE

CANCEL_WAIT_S = 0.3

loop: asyncio.AbstractEventLoop | None = None


async def outcome_of(code: CodeType, namespace: dict[str, Any]) -> tuple[Any, BaseException | None]:
    """Catching here keeps asyncio's frames out of the traceback."""
    try:
        value = eval(code, namespace)
        return (await value if code.co_flags & CO_COROUTINE else value), None
    except BaseException as error:
        return None, error


def run(code: CodeType, namespace: dict[str, Any]) -> object:
    global loop
    if not loop or loop.is_closed():
        loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(outcome_of(code, namespace))
    try:
        value, error = loop.run_until_complete(task)
    except (KeyboardInterrupt, SystemExit) as interruption:
        task.cancel()
        loop.run_until_complete(asyncio.wait([task], timeout=CANCEL_WAIT_S))
        cancellation = task.result()[1] if task.done() and not task.cancelled() else None
        error = interruption.with_traceback(cancellation.__traceback__ if cancellation else None)
    if error is None:
        return value
    raise error


def idle(seconds: float | None) -> bool:
    """Like control.is_readable_within, but runs the event loop while it waits."""
    if loop and not loop.is_closed():
        loop.add_reader(control.SOCKET, loop.stop)
        timer = None if seconds is None else loop.call_later(seconds, loop.stop)
        try:
            loop.run_forever()
        except (KeyboardInterrupt, SystemExit) as ending:
            raise RuntimeError(f"a task raised {ending!r}") from None
        finally:
            loop.remove_reader(control.SOCKET)
            if timer:
                timer.cancel()
        seconds = 0
    return control.is_readable_within(seconds)
