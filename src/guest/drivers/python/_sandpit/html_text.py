"""Turns the HTML that an object shows in a notebook into plain text."""

from __future__ import annotations

import binascii
import re
from html.parser import HTMLParser

HEADINGS = {f"h{level}" for level in range(1, 7)}
BLOCKS = HEADINGS | {"p", "div", "section", "blockquote", "summary", "pre", "br", "hr"}
BLOCKS |= {"ul", "ol", "li", "dl", "dt", "dd", "table", "caption", "tr"}
WITHOUT_TEXT = {
    "style",
    "script",
    "head",
    "template",
    "noscript",
    "svg",
    "audio",
    "video",
    "iframe",
}
WITHOUT_END = {"br", "hr", "img", "input", "meta", "link", "col", "source", "embed", "wbr"}
DRAWN = {"script", "svg", "canvas", "iframe", "audio", "video", "object", "embed", "progress"}
MARKS = {"sup": "^", "sub": "_", "li": "- "}
HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.I)
COLOURING = re.compile(r"(?:background[\w-]*|(?<![\w-])color)\s*:|display\s*:\s*none", re.I)
IMAGE_URL = re.compile(r"data:(image/(?:png|jpeg|gif));base64,(.*)", re.S)
MAX_SPAN = 1000


class HtmlText(HTMLParser):
    """`has_more` says that the page shows something that the text does not."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.has_more = False
        self.images: list[tuple[str, bytes]] = []
        self.parts: list[str] = []
        self.open: list[tuple[str, str]] = []  # each element's tag, and the text to end it with
        self.hidden_from = self.pre_depth = self.cell_depth = self.column = 0
        self.rows_spanned: dict[int, int] = {}  # by column, the rows that a cell above still takes
        self.feed(html)
        self.close()

    def text(self) -> str:
        lines = (line.rstrip() for line in "".join(self.parts).split("\n"))
        return "\n".join(lines).strip("\n").replace("\xa0", " ")

    def end_line(self) -> None:
        if self.cell_depth:
            self.handle_data(" ")
        elif self.parts and not self.parts[-1].endswith("\n"):
            self.parts.append("\n")

    def next_column(self) -> None:
        self.parts.append(" | " if self.column else "| ")
        self.column += 1

    def start_cell(self, attributes: dict[str, str]) -> str:
        """Keeps the columns in line, with empty cells where a cell spans several."""
        while self.rows_spanned.get(self.column):
            self.rows_spanned[self.column] -= 1
            self.next_column()
        columns, rows = (
            min(int(text), MAX_SPAN) if text.isdecimal() else 1
            for text in (attributes.get("colspan", ""), attributes.get("rowspan", ""))
        )
        self.rows_spanned.update((self.column + i, max(rows - 1, 0)) for i in range(columns))
        self.next_column()
        self.column += columns - 1
        self.cell_depth += 1
        return " | " * (columns - 1)

    def add_image(self, attributes: dict[str, str]) -> None:
        if match := IMAGE_URL.match(attributes.get("src", "")):
            self.images.append((match[1], binascii.a2b_base64(match[2])))
        else:
            self.has_more = True
        self.parts.append(
            f"[image{': ' if attributes.get('alt') else ''}{attributes.get('alt', '')}]"
        )

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag in ("td", "th", "tr") and self.open and self.open[-1][0] in ("td", "th"):
            self.handle_endtag(self.open[-1][0])  # its end tag is optional
        style, ending = attributes.get("style", ""), ""
        self.has_more |= tag in DRAWN or bool(COLOURING.search(style))
        if not self.hidden_from and (
            tag in WITHOUT_TEXT or "hidden" in attributes or HIDING.search(style)
        ):
            self.hidden_from = 0 if tag in WITHOUT_END else len(self.open) + 1
        elif not self.hidden_from:
            ending = self.start_visible(tag, attributes)
        if tag not in WITHOUT_END:
            self.open.append((tag, ending))

    def start_visible(self, tag: str, attributes: dict[str, str]) -> str:
        if tag in BLOCKS:
            self.end_line()
        self.parts += [MARKS[tag]] if tag in MARKS else []
        self.pre_depth += tag == "pre"
        if tag == "table":
            self.rows_spanned = {}
        elif tag == "tr":
            self.column = 0
        elif tag in ("td", "th"):
            return self.start_cell(attributes)
        elif tag == "img":
            self.add_image(attributes)
        elif tag in ("s", "del"):
            self.parts.append("~~")
            return "~~"
        elif tag == "a" and not attributes.get("href", "#").startswith(("#", "data:")):
            return f" ({attributes['href']})"
        return ""

    def handle_endtag(self, tag: str) -> None:
        if all(tag != each for each, _ in self.open):
            return
        closed = ""
        while closed != tag:
            closed, ending = self.open.pop()
            if self.hidden_from:
                self.hidden_from = self.hidden_from if len(self.open) >= self.hidden_from else 0
                continue
            if closed in ("td", "th"):
                self.cell_depth -= 1
                self.parts[-1] = (
                    self.parts[-1] if self.parts[-1].endswith("| ") else self.parts[-1].rstrip()
                )
            self.parts += [ending] if ending else []
            self.pre_depth -= closed == "pre"
            if closed in BLOCKS:
                self.end_line()

    def handle_data(self, data: str) -> None:
        if self.hidden_from:
            self.has_more |= self.open[-1][0] == "style" and bool(COLOURING.search(data))
            return
        if not self.pre_depth:
            data = re.sub(r"[ \t\r\n\f]+", " ", data)
            is_between_cells = bool(self.open) and self.open[-1][0] == "tr"
            if is_between_cells or not self.parts or self.parts[-1].endswith((" ", "\n")):
                data = data.lstrip(" ")
        self.parts += [data] if data else []
