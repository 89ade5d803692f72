"""Shows a value's bundle to a model: as text, as an image, or as a file that a note names."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
from collections.abc import Callable
from types import ModuleType

from _sandpit import bundles, cells, control, history
from _sandpit.bundles import Bundle

OUTPUTS = "/tmp/outputs"
TABLE_COLUMNS = 20  # as in a notebook
MAX_NOTE = 1500
IMAGES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif", "image/webp": "webp"}
TEXTS = ("text/markdown", "text/html", "text/latex", "application/json")
OPEN_IT = "To see it, pass that to browser_test as url."
# A repr that names only the type, as object's own does.
BARE_REPR = re.compile(r"<.*>|[\w.]+\(\.\.\.\)|")

# What this cell has shown: each object's id, and a hash of its rendering.
shown: set[tuple[int, int]] = set()
stem = ""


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


def show_image(value: object, data: bytes, kind: str) -> None:
    if is_new(value, data):
        control.send_text("picture", save(data, IMAGES[kind]) + "\n")


def show_file(value: object, data: str | bytes, suffix: str, what: str, how: str = OPEN_IT) -> None:
    if is_new(value, data):
        path = save(data.encode(errors="replace") if isinstance(data, str) else data, suffix)
        control.note(f"{what} is saved as {path}. {how}".rstrip())


def show_plotly_page(figure: object, specification: str) -> None:
    if is_new(figure, specification):  # each page has a random id
        plotly = sys.modules["plotly.io"]
        show_file(
            figure,
            plotly.to_html(json.loads(specification), validate=False),
            "html",
            "A Plotly figure",
        )


def describe_chart(value: object, bundle: Bundle, kind: str) -> str:
    how = "It needs the internet. For an image, run %pip install vl-convert-python."
    page = bundle.get("text/html")
    show_file(value, page or bundle[kind], "html" if page else "json", "A Vega chart", how)
    left_out = ("$schema", "config", "data", "datasets")
    specification = {
        key: each for key, each in json.loads(bundle[kind]).items() if key not in left_out
    }
    return f"<Vega chart, without its data: {json.dumps(specification, ensure_ascii=False)}>"


def convert_html(value: object, html: str) -> str:
    with control.LibraryImports():
        from _sandpit.html_text import HtmlText
    page = HtmlText(html)
    for kind, data in page.images:
        show_image(value, data, kind)
    if page.has_more or not page.text():
        what = f"This {type(value).__name__} has more than text, and"
        show_file(value, f"<!doctype html><meta charset=utf-8>\n{html}", "html", what)
    return page.text()


def choose_text(value: object, bundle: Bundle, is_result: bool) -> str:
    """A repr that says something stays. The richer text is added if it says more."""
    plain: str = bundle.get("text/plain", "")
    kind = next((each for each in TEXTS if each in bundle), "")
    rich: str = convert_html(value, bundle[kind]) if kind == "text/html" else bundle.get(kind, "")
    if BARE_REPR.fullmatch(plain):
        return rich or plain
    if set(re.findall(r"\w+", rich)) <= set(re.findall(r"\w+", plain)):
        return plain
    if not is_result:
        return f"{plain}\n{rich}"
    if len(rich) <= MAX_NOTE:
        control.note(f"A notebook would show:\n{rich}")
    else:
        show_file(value, rich, "txt", "What a notebook would show", "")
    return plain


def render(value: object, bundle: Bundle, is_result: bool) -> str | None:
    """Shows the bundle's image or file, if it has one, and returns the text to go with it."""
    if kind := next((each for each in IMAGES if each in bundle), ""):
        show_image(value, bundle[kind], kind)
    elif "image/svg+xml" in bundle:
        show_file(value, bundle["image/svg+xml"], "svg", "An SVG drawing")
    elif bundles.PLOTLY in bundle and "plotly.io" in sys.modules:
        show_plotly_page(value, bundle[bundles.PLOTLY])
    elif kind := next((each for each in bundle if each.startswith("application/vnd.vega")), ""):
        return describe_chart(value, bundle, kind)
    else:
        for kind in () if bundle.keys() & TEXTS else bundle.keys() - {"text/plain"}:
            if "jupyter.widget" not in kind:  # it only refers to a live object
                suffix = re.split(r"\W", kind)[-1]
                show_file(value, bundle[kind], suffix, f"Output of the type {kind}", "")
        return choose_text(value, bundle, is_result)
    return bundle.get("text/plain") if is_result else None


def publish(value: object, bundle: Bundle, is_result: bool) -> str | None:
    if "_sandpit.ipython" in sys.modules and sys.modules["_sandpit.ipython"].capture(bundle):
        return None
    if control.sends_bundles:
        with control.LibraryImports():
            from _sandpit import results
        if "image/png" not in bundle or is_new(value, bundle["image/png"]):
            results.send(value, bundle, is_result)
        return None
    count = len(shown)
    text = render(value, bundle, is_result)
    if len(shown) > count or (text and not bundle.keys() & IMAGES):  # or else it was shown before
        history.add("result" if is_result else "display", bundle)
    return text


def show_bundle(value: object, bundle: Bundle) -> None:
    text = publish(value, bundle, is_result=False)
    if text is not None:
        room, history.stream_room = history.stream_room, 0  # the history has the bundle instead
        try:
            print(text)
        finally:
            history.stream_room = room


def show_values(values: tuple[object, ...], is_raw: bool) -> None:
    for value in values:
        if is_raw and isinstance(value, dict):
            show_bundle(value, bundles.normalize(value))
        elif not shows_itself(value):
            show_bundle(value, bundles.bundle_of(value))


def shows_itself(value: object) -> bool:
    method = getattr(type(value), "_ipython_display_", None)
    if not callable(method) or hasattr(type(value), "_repr_mimebundle_"):
        return False
    method(value)
    return True


def present(value: object) -> str | None:
    """Shows a cell's value, and returns the text of its result."""
    if not bundles.is_a(value, "plotly.basedatatypes", "BaseFigure") and shows_itself(value):
        return None
    return publish(value, bundles.bundle_of(value), is_result=True)


def show_figure(figure: object) -> None:
    if drawing := bundles.draw_figure(figure):
        publish(figure, {**drawing, "text/plain": repr(figure)}, is_result=False)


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


def finish_cell(interrupted: bool) -> None:
    global stem
    try:
        show_open_figures(draw=not interrupted)
    finally:
        shown.clear()
        stem = ""


def replace(owner: object, name: str, action: Callable[..., object]) -> None:
    setattr(owner, name, functools.wraps(getattr(owner, name))(action))


def adapt_pyplot(pyplot: ModuleType) -> None:
    """Patches show() rather than adding a backend, so it still works after
    matplotlib.use("Agg")."""
    replace(pyplot, "show", lambda *_, **__: show_open_figures())
    replace(pyplot.Figure, "show", lambda figure, *_, **__: show_figure(figure))


def adapt_pillow(module: ModuleType) -> None:
    replace(module.Image, "show", lambda image, *_, **__: cells.display(image))


def adapt_plotly(renderers: ModuleType) -> None:
    replace(
        renderers,
        "show",
        lambda figure, *_, **__: show_bundle(figure, bundles.draw_plotly_figure(figure)),
    )


def adapt_ipython(module: ModuleType) -> None:
    replace(module, "display", lambda *values, **options: cells.display(*values, **options))


def adapt_altair(module: ModuleType) -> None:
    module.TopLevelMixin.show = lambda chart, *_, **__: cells.display(chart)


def adapt_pandas(pandas: ModuleType) -> None:
    """By default, pandas drops columns to fit an 80-column terminal."""
    pandas.set_option("display.max_columns", TABLE_COLUMNS)
