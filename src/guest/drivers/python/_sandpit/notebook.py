"""%notebook: writes the cells that have run so far as a Jupyter notebook."""

from __future__ import annotations

import itertools
import json
import os
import platform
from typing import Any

from _sandpit import bundles, history


def lines_of(text: str) -> list[str]:
    return text.splitlines(keepends=True)


def convert(number: int, outputs: list[tuple[str, Any]]) -> list[dict[str, Any]]:
    converted: list[dict[str, Any]] = []
    for kind, group in itertools.groupby(outputs, key=lambda output: output[0]):
        contents = [content for _, content in group]
        if kind in ("stdout", "stderr"):
            text = b"".join(contents).decode(errors="replace")
            converted.append({"output_type": "stream", "name": kind, "text": lines_of(text)})
        elif kind == "error":
            converted += [
                {"output_type": kind, **each, "traceback": each["traceback"].splitlines()}
                for each in contents
            ]
        else:
            shape: dict[str, Any] = {"output_type": "display_data", "metadata": {}}
            if kind == "result":
                shape.update(output_type="execute_result", execution_count=number)
            converted += [{**shape, "data": bundles.for_jupyter(each)} for each in contents]
    return converted


def cell_of(number: int, source: str, outputs: list[tuple[str, Any]]) -> dict[str, Any]:
    """With its tags, a run of the whole notebook goes on past a cell that failed."""
    tags = history.records.get(number, ([], None))[0]
    return {
        "cell_type": "code",
        "execution_count": number,
        "id": f"cell-{number}",
        "metadata": {"tags": tags} if tags else {},
        "outputs": convert(number, outputs),
        "source": lines_of(source),
    }


def without_exports(source: str) -> str:
    """Run again in Jupyter, such a line would overwrite the notebook."""
    return "".join(line for line in lines_of(source) if not line.startswith("%notebook"))


def export(path: str) -> None:
    cells, lost = [], 0
    for number, source in enumerate(map(without_exports, history.inputs)):
        is_running = number == len(history.inputs) - 1
        outputs = history.outputs if is_running else history.outputs_of(number)
        if source.strip():
            lost += outputs is None
            cells.append(cell_of(number, source, outputs or []))
    metadata = {
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python", "version": platform.python_version()},
    }
    notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
    text = json.dumps(notebook, ensure_ascii=False, indent=1, sort_keys=True) + "\n"

    target = os.path.realpath(path)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with open(f"{target}.part", "w", encoding="utf-8", errors="replace") as file:
        file.write(text)
    os.replace(f"{target}.part", target)
    print(f"Wrote {len(cells)} {'cell' if len(cells) == 1 else 'cells'} to {target}.")
    if lost:
        print(f"The outputs of {lost} of them are no longer kept. Run the notebook to get them.")
    odd = [
        str(index)
        for index, cell in enumerate(cells, 1)
        if history.NOT_REPEATABLE in cell["metadata"].get("tags", ())
    ]
    if odd:
        print(
            "These cells used stdin, cwd, env or a background command, so Jupyter will not run "
            f"them the same way: {', '.join(odd)}."
        )
