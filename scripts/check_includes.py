"""Check that includes point down the list in layers.txt, and that cycles among files stay small."""

import argparse
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

PRODUCT = ("src", "tools", "backends")
MAX_SOURCES = 16
MAX_CYCLE = 4
PRIVATE_HEADER = Path("src/sandbox/core/sandbox_private.h")


def read_layers(text: str) -> dict[str, set[str]]:
    """For each directory, the other directories that it may include."""
    lines = (line.partition("#")[0].split() for line in text.splitlines())
    sections: dict[str, list[list[str]]] = {}
    for words in filter(None, lines):
        if words[0].startswith("["):
            rows = sections.setdefault(words[0], [])
        else:
            rows.append(words)
    allowed = {}
    for name, rows in sections.items():
        below = [] if name == "[shared]" else sections["[shared]"]
        for place, row in enumerate(rows):
            lower = {directory for other in rows[place + 1 :] + below for directory in other}
            allowed.update(dict.fromkeys(row, lower))
    return allowed


def read_includes(root: Path) -> dict[Path, list[Path]]:
    """The project's headers that each C file includes, as paths from the root."""
    includes = {}
    for path in sorted(each for top in PRODUCT for each in (root / top).rglob("*.[ch]")):
        names = re.findall(r'^ *# *include "(.+)"', path.read_text(), re.MULTILINE)
        includes[path.relative_to(root)] = [
            Path(name) if name.startswith(PRODUCT) else Path("src", name) for name in names
        ]
    return includes


def module_of(path: Path) -> Path:
    return path.with_name(path.stem.removesuffix("_private"))


def find_cycles(includes: dict[Path, list[Path]]) -> set[frozenset[Path]]:
    """A module is a source with its headers. A cycle is a set of modules that reach each other."""
    uses: dict[Path, set[Path]] = defaultdict(set)
    for path, headers in includes.items():
        uses[module_of(path)] |= set(map(module_of, headers))
    reach = {}
    for module in list(uses):
        seen, stack = {module}, [module]
        while stack:
            new = uses[stack.pop()] - seen
            seen |= new
            stack += new
        reach[module] = seen
    return {
        frozenset(other for other in seen if module in reach.get(other, ()))
        for module, seen in reach.items()
    }


def find_faults(root: Path) -> Iterator[str]:
    allowed = read_layers((root / "layers.txt").read_text())
    includes = read_includes(root)
    directories = {str(path.parent) for path in includes}
    for directory in sorted(directories ^ allowed.keys()):
        yield f"{directory} is either missing from layers.txt, or listed there and has no C files."
    for path, headers in includes.items():
        for header in headers:
            if header.parent != path.parent and str(header.parent) not in allowed.get(
                str(path.parent), ()
            ):
                yield f"{path} includes {header}, which is not below it in layers.txt."
            if header == PRIVATE_HEADER and not path.is_relative_to("src/sandbox"):
                yield f"{path} includes {header}, which is for src/sandbox alone."
    for directory in sorted(directories):
        if (count := len(list((root / directory).glob("*.c")))) > MAX_SOURCES:
            yield f"{directory} has {count} sources. Split it."
    for cycle in sorted(sorted(map(str, each)) for each in find_cycles(includes)):
        if len(cycle) > MAX_CYCLE:
            yield f"These {len(cycle)} modules form a cycle: {', '.join(cycle)}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path(__file__).resolve().parents[1])
    if faults := list(find_faults(parser.parse_args().root)):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
