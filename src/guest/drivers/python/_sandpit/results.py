"""Sends values whole, for a program that asks for them in place of what a model is shown.

Each is a line of JSON in the cell's result, with the members of a result in E2B's interpreter.
"""

from __future__ import annotations

import contextlib
import json
from typing import Any

from _sandpit import bundles, control
from _sandpit.bundles import Bundle

MAX_LINE = 48 << 20
NAMES = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}


def as_json(value: object, convert: Any = None) -> object:
    """JSON has no NaN, so that becomes null."""
    return json.loads(json.dumps(value, default=convert), parse_constant=lambda _: None)


def columns_of(frame: Any) -> object:
    def convert(cell: Any) -> object:
        if str(cell) in ("NaT", "<NA>"):
            return None
        return cell.isoformat() if hasattr(cell, "isoformat") else str(cell)

    return as_json({str(name): column.tolist() for name, column in frame.items()}, convert)


def send(value: object, bundle: Bundle, is_result: bool) -> None:
    result: dict[str, Any] = {"type": "result", "is_main_result": is_result}
    for kind, data in bundles.for_jupyter(bundle).items():
        (result if kind in NAMES else result.setdefault("extra", {}))[NAMES.get(kind, kind)] = data
    if isinstance(value, str):
        result["text"] = str(value)
    elif bundles.is_a(value, "pandas", "DataFrame"):
        result["data"] = columns_of(value)
    elif isinstance(value, (dict, list)) and is_result:
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            result["json"] = as_json(value)
    line = json.dumps(result)
    if len(line) > MAX_LINE:
        raise OverflowError("A result has at most 48 MiB. Write it to a file, and download that.")
    control.send_text("result", line + "\n")
