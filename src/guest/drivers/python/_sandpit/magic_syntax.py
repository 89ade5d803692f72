"""Translates !command, %magic and %%magic into Python, keeping the line numbers."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterator

MAGICS = '__import__("_sandpit.magics").magics'

CELL_MAGIC = re.compile(r"%%(\w+)[ \t]*(.*)")
TARGET = r"\w[\w.]*(?:\[[^]]*\][\w.]*)*"
ESCAPED = re.compile(rf"(\s*)(?:({TARGET}(?:\s*,\s*{TARGET})*)\s*=\s*)?(!!?|%[a-z]\w*)(.*)", re.S)
QUESTION = re.compile(r"(\s*)(?:\?\??([\w.*]+)|([\w.*]+)\?\??)\s*$")
TOKEN = re.compile(r"""\\.|#|'''|\"\"\"|['"()\[\]{}]""", re.S)


class Nesting:
    """Tracks brackets and strings, inside which a leading % or ! is ordinary Python."""

    def __init__(self) -> None:
        self.depth = 0
        self.quote = ""
        self.continued = False

    def is_outside(self) -> bool:
        return not (self.depth > 0 or self.quote or self.continued)

    def follow(self, line: str) -> None:
        token, position = "", 0
        while match := TOKEN.search(line, position):
            token, position = match[0], match.end()
            if self.quote and token.startswith(self.quote):
                position, self.quote = match.start() + len(self.quote), ""
            elif self.quote or token[0] == "\\":
                continue
            elif token == "#":
                break
            elif token[0] in "'\"":
                self.quote = token
            else:
                self.depth += 1 if token in "([{" else -1
        self.continued = token == "\\\n"
        if len(self.quote) == 1 and not self.continued:
            self.quote = ""


def translate_escape(match: re.Match[str], following: Iterator[str]) -> list[str]:
    indent, target, name, rest = match.groups()
    blanks = []
    while rest.endswith("\\\n"):
        rest = rest[:-2] + next(following, "")
        blanks.append("\n")
    name = name[1:] if name[0] == "%" else "sx" if target or name == "!!" else "system"
    assignment = f"{target} = " if target else ""
    return [f"{indent}{assignment}{MAGICS}.line({name!r}, {rest.strip()!r})\n", *blanks]


def translate_question(match: re.Match[str]) -> str:
    subject = match[2] or match[3]
    if "*" in subject or "??" in match[0]:
        magic = "psearch" if "*" in subject else "pinfo2"
        return f"{match[1]}{MAGICS}.line({magic!r}, {subject!r})\n"
    return f"{match[1]}help({subject})\n"


def translate_lines(lines: list[str]) -> list[str]:
    translated, nesting, following = [], Nesting(), iter(lines)
    for line in following:
        if nesting.is_outside() and (match := ESCAPED.match(line)):
            translated += translate_escape(match, following)
        elif nesting.is_outside() and (match := QUESTION.match(line)):
            translated.append(translate_question(match))
        else:
            nesting.follow(line)
            translated.append(line)
    return translated


def translate(lines: list[str]) -> list[str]:
    first = next((i for i, line in enumerate(lines) if line.strip()), 0)
    if lines[first][0] in " \t" and lines[first].strip():
        lines = [line + "\n" for line in textwrap.dedent("".join(lines)).split("\n")[:-1]]
    match = CELL_MAGIC.match(lines[first])
    if not match:
        return translate_lines(lines)
    name, arguments, body = match[1], match[2].strip(), lines[first + 1 :]
    if name == "time":  # its body stays a cell, with a value and line numbers
        return [*lines[:first], f"{MAGICS}.time_cell()\n", *(translate(body) if body else ())]
    return [*lines[:first], f"{MAGICS}.cell({name!r}, {arguments!r}, {''.join(body)!r})\n"]


def show_value(statement: ast.Expr) -> None:
    function = ast.parse(f"{MAGICS}.show", mode="eval").body
    call = ast.Call(function, [statement.value], [])
    for node in (call, *ast.walk(function)):
        ast.copy_location(node, statement)
    statement.value = call
