"""Parse sandpit's commands and flags from its --help, so that generated files stay in step."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

# A flag's description starts in a fixed column, on the next line if the flag is long.
FLAG = re.compile(r"  (?:(-\w), )?(--[\w-]+)(?: (\S+))?\s+(\S.*)\n")
COMMAND = re.compile(
    r"(?P<summary>.+)\n\nUsage: sandpit \w+ \[FLAGS\] ?(?P<operands>.*)\n\n"
    r"Flags:\n(?P<flags>(?:  .+\n)+)\nExample:\n  (?P<example>.+)\n"
)


def words_among(alternatives: str) -> list[str]:
    """Return the literal words: pull and ls for "pull NAME | ls". Capitals mark placeholders."""
    firsts = (part.strip().split(" ")[0] for part in alternatives.split("|"))
    return [word for word in firsts if re.fullmatch(r"[a-z][\w-]*", word)]


def names_a_file(text: str) -> bool:
    return bool(re.search(r"\b(FILE|PATH)\b", text))


@dataclass(frozen=True)
class Flag:
    short: str
    name: str
    value: str
    help: str

    @property
    def spellings(self) -> list[str]:
        return [self.short, self.name] if self.short else [self.name]

    @property
    def choices(self) -> list[str]:
        listed = re.match(r"(?:only )?((?:\w+, )+\w+ or \w+)", self.help)
        return re.split(", | or ", listed[1]) if listed else words_among(self.value)

    @property
    def takes_folder(self) -> bool:
        return self.value.startswith("DIR")

    @property
    def takes_file(self) -> bool:
        return names_a_file(self.value)


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    operands: str
    flags: list[Flag]
    example: str

    @property
    def choices(self) -> list[str]:
        return words_among(self.operands)

    @property
    def takes_file(self) -> bool:
        return names_a_file(self.operands)


@dataclass(frozen=True)
class Usage:
    version: str
    commands: list[Command]
    default: Command


def ask(program: Path, *arguments: str) -> str:
    return subprocess.check_output([program.resolve(), *arguments], encoding="utf-8")


def read_command(program: Path, name: str) -> Command:
    parts = COMMAND.fullmatch(ask(program, name, "--help"))
    if not parts or FLAG.sub("", parts["flags"]):
        raise SystemExit(f"`sandpit {name} --help` has a new layout. Teach it to {__file__}.")
    flags = [Flag(*fields) for fields in FLAG.findall(parts["flags"])]
    return Command(name, parts["summary"], parts["operands"], flags, parts["example"])


def read_usage(program: Path) -> Usage:
    overview = ask(program, "--help")
    names = re.findall(r"^  (\w+) ", overview, re.MULTILINE)
    commands = [read_command(program, name) for name in names]
    (default,) = (command for command in commands if f"Flags of {command.name}:" in overview)
    return Usage(ask(program, "--version").strip(), commands, default)
