"""Generate the manual page and the shell completions from the .in templates beside this file."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from shlex import quote

from usage import Command, Flag, Usage, read_usage


def roff(text: str) -> str:
    return r"\&" + text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")


def manual_commands(usage: Usage) -> Iterator[str]:
    for command in usage.commands:
        yield ".TP"
        yield rf"\fBsandpit {command.name}\fR [FLAGS] {roff(command.operands)}"
        yield roff(command.summary)
        yield from (".IP", ".EX", roff(command.example), ".EE")


def manual_flags(usage: Usage) -> Iterator[str]:
    """List each flag once, under the commands that accept it."""
    takers: dict[Flag, list[str]] = {}
    for command in usage.commands:
        for flag in command.flags:
            takers.setdefault(flag, []).append(command.name)
    groups: dict[str, list[Flag]] = {}
    for flag, names in takers.items():
        title = "every command" if len(names) == len(usage.commands) else ", ".join(names)
        groups.setdefault(title, []).append(flag)

    for title, flags in groups.items():
        yield f".SS For {title}"
        for flag in flags:
            yield ".TP"
            yield rf"\fB{roff(', '.join(flag.spellings))}\fR \fI{roff(flag.value)}\fR"
            yield roff(flag.help)


def manual(usage: Usage) -> dict[str, str]:
    return {
        "VERSION": usage.version,
        "COMMANDS": "\n".join(manual_commands(usage)),
        "FLAGS": "\n".join(manual_flags(usage)),
    }


def bash_kind(taker: Command | Flag) -> str:
    """Return the compgen options that complete the flag's value."""
    options = ["-W", quote(" ".join(taker.choices))]
    if taker.takes_file:
        options.append("-f")
    if isinstance(taker, Flag) and taker.takes_folder:
        options.append("-d")
    return " ".join(options)


def bash(usage: Usage) -> dict[str, str]:
    commands, values = [], {}
    for command in usage.commands:
        flags = " ".join(flag.name for flag in command.flags)
        commands.append(f"    {command.name}) flags={quote(flags)} kind=({bash_kind(command)}) ;;")
        values.update({"|".join(f.spellings): bash_kind(f) for f in command.flags if f.value})
    return {
        "NAMES": " ".join(command.name for command in usage.commands),
        "DEFAULT": usage.default.name,
        "COMMANDS": "\n".join(commands),
        "VALUES": "\n".join(f"    {flag}) flags='' kind=({values[flag]}) ;;" for flag in values),
    }


def zsh_text(text: str) -> str:
    return re.sub(r"[][:\\]", r"\\\g<0>", text)


def zsh_specifications(command: Command) -> Iterator[str]:
    for flag in command.flags:
        action = f"({' '.join(flag.choices)})" if flag.choices else " "
        action = "_files -/" if flag.takes_folder else "_files" if flag.takes_file else action
        value = f":{zsh_text(flag.value)}:{action}" if flag.value else ""
        repeats = "*" if "repeatable" in flag.help else ""
        for spelling in flag.spellings:
            joint = "=" if flag.value and spelling == flag.name else ""
            yield f"{repeats}{spelling}{joint}[{zsh_text(flag.help)}]{value}"
    if command.choices:
        yield f"1:action:({' '.join(command.choices)})"
    if command.operands:
        yield "*:file:_files" if command.takes_file else f"*:{zsh_text(command.operands)}: "


def zsh(usage: Usage) -> dict[str, str]:
    names, commands = [], []
    for command in usage.commands:
        names.append("    " + quote(f"{command.name}:{command.summary}"))
        words = " \\\n        ".join(map(quote, zsh_specifications(command)))
        commands.append(f"{command.name})\n    _arguments {words}\n    ;;")
    return {
        "NAMES": "\n".join(names),
        "DEFAULT": usage.default.name,
        "COMMANDS": "\n".join(commands),
    }


def fish_rules(command: Command) -> Iterator[list[str]]:
    yield ["-n", "__sandpit_wants_command", "-a", command.name, "-d", command.summary]
    within = ["-n", f"__sandpit_runs {command.name}"]
    for flag in command.flags:
        rule = [*within, "-l", flag.name[2:], "-d", flag.help]
        if flag.short:
            rule += ["-s", flag.short[1:]]
        if flag.takes_folder:
            rule += ["-x", "-a", "(__fish_complete_directories)"]
        elif flag.takes_file:
            rule += ["-r", "-F"]
        elif flag.value:
            rule += ["-x", "-a", " ".join(flag.choices)]
        yield rule
    if command.choices:
        choices = " ".join(command.choices)
        yield [*within, "-n", f"not __fish_seen_subcommand_from {choices}", "-a", choices]
    if command.takes_file:
        yield [*within, "-F"]


def fish(usage: Usage) -> dict[str, str]:
    rules = (rule for command in usage.commands for rule in fish_rules(command))
    return {
        "DEFAULT": usage.default.name,
        "RULES": "\n".join("complete -c sandpit " + " ".join(map(quote, rule)) for rule in rules),
    }


FORMATS = {"sandpit.1": manual, "sandpit.bash": bash, "_sandpit": zsh, "sandpit.fish": fish}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("outputs", type=Path, nargs="+")
    args = parser.parse_args()

    usage = read_usage(args.program)
    for output in args.outputs:
        text = Path(__file__).with_name(f"{output.name}.in").read_text(encoding="utf-8")
        for name, value in FORMATS[output.name](usage).items():
            text = text.replace(f"@{name}@", value)
        output.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
