"""Displays images, tables and HTML pages. The supported libraries are never imported here, since a
value can have one of their types only if the user has imported them."""

from __future__ import annotations

import binascii
import functools
import io
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from _sandpit import cells, control

OUTPUTS = "/tmp/outputs"
MAX_SIDE_PX = 2000
TABLE_COLUMNS = 20  # as in a notebook
TABLE_WIDTH = 240
PANDAS_DEFAULT_WIDTH = 80
IMAGE_METHODS = {"_repr_png_": "png", "_repr_jpeg_": "jpg"}
IMAGE_TYPES = {"image/png": "png", "image/jpeg": "jpg"}

# What this cell has shown: each object's id, and a hash of its rendering.
shown: set[tuple[int, int]] = set()
stem = ""


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def save(data: bytes, suffix: str) -> str:
    global stem
    stem = stem or os.urandom(3).hex()
    os.makedirs(OUTPUTS, exist_ok=True)
    path = f"{OUTPUTS}/{stem}-{len(shown)}.{suffix}"
    with open(path, "wb") as file:
        file.write(data)
    return path


def is_new(value: object, rendering: object) -> bool:
    key = (id(value), hash(rendering))
    new = key not in shown
    shown.add(key)
    return new


def show_image(value: object, data: bytes, suffix: str) -> None:
    if is_new(value, data):
        control.send_text("picture", save(data, suffix) + "\n")


def show_page(value: object, text: str, suffix: str, what: str) -> None:
    if is_new(value, text):
        path = save(text.encode(), suffix)
        control.note(f"{what} is saved as {path}. To see it, pass that to browser_test as url.")


def show_figure(figure: Any) -> None:
    if len(figure.get_children()) == 1:  # only the background, so the figure is empty
        return
    encoded = io.BytesIO()
    dpi = min(figure.dpi, MAX_SIDE_PX / max(figure.get_size_inches()))
    figure.savefig(encoded, format="png", dpi=dpi, bbox_inches="tight")
    show_image(figure, encoded.getvalue(), "png")


def show_open_figures(draw: bool = True) -> None:
    """Shows and closes pyplot's figures, which would otherwise reappear after every cell."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    registry = sys.modules.get("matplotlib._pylab_helpers")
    if not pyplot or not registry or not registry.Gcf.figs:
        return
    try:
        for _, manager in sorted(registry.Gcf.figs.items()) if draw else ():
            try:
                show_figure(manager.canvas.figure)
            except Exception as error:
                control.note(f"Figure {manager.num} could not be drawn: {error!r:.300}")
    finally:
        pyplot.close("all")


def show_pillow_image(image: Any) -> None:
    encoded = io.BytesIO()
    storable = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I", "I;16")
    effort = 1 if max(image.size) > MAX_SIDE_PX else 6  # it will be scaled down anyway
    (image if storable else image.convert("RGB")).save(encoded, "png", compress_level=effort)
    show_image(image, encoded.getvalue(), "png")


def show_plotly_figure(figure: Any) -> None:
    page = sys.modules["plotly.io"].to_html(figure)
    if is_new(figure, sys.modules["plotly.io"].to_json(figure)):  # each page has a random id
        show_page(figure, page, "html", "A Plotly figure")


def representation(value: object, method: str) -> Any:
    """Calls a _repr_*_ method. It is looked up on the type, because some objects claim to have
    every attribute."""
    if not callable(getattr(type(value), method, None)):
        return None
    options = {"include": None, "exclude": None} if method == "_repr_mimebundle_" else {}
    data = getattr(value, method)(**options)
    return data[0] if isinstance(data, tuple) else data  # the second is metadata


def show_repr_image(value: object) -> bool:
    for method, suffix in IMAGE_METHODS.items():
        if data := representation(value, method):
            show_image(value, as_bytes(data), suffix)
            return True
    bundle = representation(value, "_repr_mimebundle_") or {}
    for kind, suffix in IMAGE_TYPES.items():
        if kind in bundle:
            show_image(value, as_bytes(bundle[kind]), suffix)
            return True
    if drawing := bundle.get("image/svg+xml") or representation(value, "_repr_svg_"):
        show_page(value, drawing, "svg", "An SVG drawing")
    return bool(drawing)


def as_bytes(data: bytes | str) -> bytes:
    return binascii.a2b_base64(data) if isinstance(data, str) else bytes(data)


def show_richly(value: object) -> bool:
    if is_a(value, "matplotlib.figure", "Figure"):
        show_figure(value)
    elif is_a(value, "PIL.Image", "Image"):
        show_pillow_image(value)
    elif is_a(value, "plotly.basedatatypes", "BaseFigure"):
        show_plotly_figure(value)
    else:
        try:
            return show_repr_image(value)
        except Exception as error:
            control.note(f"This {type(value).__name__} could not be drawn: {error!r:.200}")
            return False
    return True


def table(frame: object) -> str:
    pandas = sys.modules["pandas"]
    width = pandas.get_option("display.width")
    width = TABLE_WIDTH if width == PANDAS_DEFAULT_WIDTH else width
    with pandas.option_context("display.show_dimensions", True, "display.width", width):
        return repr(frame)


def present(value: Any, is_result: bool) -> str | None:
    """Shows the value's image or page, if it has one, and returns the text to go with it."""
    if show_richly(value):
        if is_a(value, "plotly.basedatatypes", "BaseFigure"):
            return "<Plotly figure>" if is_result else None  # its repr has all of its data
        return repr(value) if is_result else None
    if is_a(value, "pandas.io.formats.style", "Styler"):
        return table(value.data)
    if is_a(value, "pandas", "DataFrame"):
        return table(value)
    if is_a(value, "IPython.core.display", "TextDisplayObject"):
        return str(value.data)
    return repr(value)


def finish_cell(interrupted: bool) -> None:
    global stem
    try:
        show_open_figures(draw=not interrupted)
    finally:
        shown.clear()
        stem = ""


def replace(owner: object, name: str, action: Callable[..., None]) -> None:
    setattr(owner, name, functools.wraps(getattr(owner, name))(action))


def adapt_pyplot(pyplot: ModuleType) -> None:
    """Patches show() rather than adding a backend, so it still works after
    matplotlib.use("Agg")."""
    replace(pyplot, "show", lambda *_, **__: show_open_figures())
    replace(pyplot.Figure, "show", lambda figure, *_, **__: show_figure(figure))


def adapt_pillow(module: ModuleType) -> None:
    replace(module.Image, "show", lambda image, *_, **__: show_pillow_image(image))


def adapt_plotly(renderers: ModuleType) -> None:
    replace(renderers, "show", lambda figure, *_, **__: show_plotly_figure(figure))


def adapt_ipython(module: ModuleType) -> None:
    replace(module, "display", lambda *values, **_: cells.display(*values))


def adapt_pandas(pandas: ModuleType) -> None:
    """By default, pandas drops columns to fit an 80-column terminal."""
    pandas.set_option("display.max_columns", TABLE_COLUMNS)
