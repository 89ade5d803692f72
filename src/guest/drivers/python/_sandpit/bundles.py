"""Describes a value as Jupyter would: in a bundle, which maps MIME types to representations.

The supported libraries are never imported here, since a value can have one of their types only if
the user has imported them.
"""

from __future__ import annotations

import binascii
import io
import json
import sys
from typing import Any

from _sandpit import control

Bundle = dict[str, Any]  # images are bytes, and everything else is text

MAX_SIDE_PX = 2000
TABLE_WIDTH = 240
PANDAS_DEFAULT_WIDTH = 80
PLOTLY = "application/vnd.plotly.v1+json"
VEGA_LITE = "application/vnd.vegalite.v5+json"
BINARY = {"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"}
METHODS = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/svg+xml": "_repr_svg_",
    "text/markdown": "_repr_markdown_",
    "text/html": "_repr_html_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "application/javascript": "_repr_javascript_",
    "application/pdf": "_repr_pdf_",
}
# The repr of their values says all that their HTML or LaTeX does.
WITH_FULL_REPR = {"pandas", "polars", "sklearn", "sympy", "xarray"}


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_json(kind: str) -> bool:
    return kind.endswith(("/json", "+json"))


def normalize(bundle: Bundle) -> Bundle:
    def convert(kind: str, data: Any) -> bytes | str:
        if kind in BINARY:
            return binascii.a2b_base64(data) if isinstance(data, str) else bytes(data)
        if is_json(kind):
            return json.dumps(data, ensure_ascii=False, default=str)
        return data.decode(errors="replace") if isinstance(data, bytes) else "".join(data)

    return {str(kind): convert(kind, data) for kind, data in bundle.items() if data is not None}


def for_jupyter(bundle: Bundle) -> Bundle:
    """The reverse of normalize. JSON has no NaN, so that becomes null."""

    def convert(kind: str, data: Any) -> object:
        if isinstance(data, bytes):
            return binascii.b2a_base64(data, newline=False).decode()
        return json.loads(data, parse_constant=lambda _: None) if is_json(kind) else data

    return {kind: convert(kind, data) for kind, data in bundle.items()}


def draw_figure(figure: Any) -> Bundle:
    if len(figure.get_children()) == 1:  # only the background, so the figure is empty
        return {}
    encoded = io.BytesIO()
    dpi = min(figure.dpi, MAX_SIDE_PX / max(figure.get_size_inches()))
    figure.savefig(encoded, format="png", dpi=dpi, bbox_inches="tight")
    return {"image/png": encoded.getvalue()}


def draw_pillow_image(image: Any) -> Bundle:
    encoded = io.BytesIO()
    storable = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I", "I;16")
    effort = 1 if max(image.size) > MAX_SIDE_PX else 6  # it will be scaled down anyway
    (image if storable else image.convert("RGB")).save(encoded, "png", compress_level=effort)
    return {"image/png": encoded.getvalue()}


def draw_plotly_figure(figure: Any) -> Bundle:
    plotly = sys.modules["plotly.io"]
    return {
        PLOTLY: plotly.to_json(figure),
        "text/html": plotly.to_html(figure, include_plotlyjs="cdn", full_html=False),
        "text/plain": "<Plotly figure>",  # its repr has all of its data
    }


def draw_altair_chart(chart: Any) -> Bundle:
    """Altair's own page needs the internet, so an image is made if vl-convert is there."""
    bundle = {VEGA_LITE: chart.to_json(indent=None), "text/html": chart.to_html()}
    try:
        import vl_convert  # type: ignore[import]
    except ImportError:
        return bundle
    return {**bundle, "image/png": vl_convert.vegalite_to_png(bundle[VEGA_LITE])}


def representation(value: object, method: str) -> Any:
    """Calls a _repr_*_ method. It is looked up on the type, because some objects claim to have
    every attribute."""
    if not callable(getattr(type(value), method, None)):
        return None
    options = {"include": None, "exclude": None} if method == "_repr_mimebundle_" else {}
    try:
        data = getattr(value, method)(**options)
    except NotImplementedError:
        return None
    return data[0] if isinstance(data, tuple) else data  # the second is metadata


def ask_for_bundle(value: object) -> Bundle:
    libraries = {str(each.__module__).partition(".")[0] for each in type(value).__mro__}
    is_styler = is_a(value, "pandas.io.formats.style", "Styler")
    if libraries & WITH_FULL_REPR and not is_styler and not control.sends_bundles:
        return {}
    if is_a(value, "altair", "TopLevelMixin"):
        return draw_altair_chart(value)
    bundle = dict(representation(value, "_repr_mimebundle_") or {})
    for kind, method in METHODS.items():
        if kind not in bundle:
            bundle[kind] = representation(value, method) or None
    return normalize(bundle)


def plain_text(value: Any) -> str:
    if is_a(value, "IPython.core.display", "Pretty"):
        return str(value.data)
    if not is_a(value, "pandas", "DataFrame"):
        return repr(value)
    pandas = sys.modules["pandas"]
    width = pandas.get_option("display.width")
    width = TABLE_WIDTH if width == PANDAS_DEFAULT_WIDTH else width
    with pandas.option_context("display.show_dimensions", True, "display.width", width):
        return repr(value)


def bundle_of(value: object) -> Bundle:
    if is_a(value, "matplotlib.figure", "Figure"):
        bundle = draw_figure(value)
    elif is_a(value, "PIL.Image", "Image"):
        bundle = draw_pillow_image(value)
    elif is_a(value, "plotly.basedatatypes", "BaseFigure"):
        bundle = draw_plotly_figure(value)
    else:
        try:
            bundle = ask_for_bundle(value)
        except Exception as error:
            control.note(f"This {type(value).__name__} could not be drawn: {error!r:.300}")
            bundle = {}
    return bundle if "text/plain" in bundle else {**bundle, "text/plain": plain_text(value)}
