"""Read lcov's format, print each directory's line coverage, and list the missed lines in a file."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRODUCT = ("src", "tools", "backends")

Lines = dict[int, bool]


def read(records: Iterable[str]) -> dict[Path, Lines]:
    files: dict[Path, Lines] = defaultdict(dict)
    lines: Lines = {}
    for record in records:
        key, _, value = record.rstrip("\n").partition(":")
        if key == "SF":
            path = Path(value).resolve()
            is_ours = any(path.is_relative_to(ROOT / directory) for directory in PRODUCT)
            lines = files[path.relative_to(ROOT)] if is_ours else {}
        elif key == "DA":
            number, count = map(int, value.split(","))
            lines[number] = lines.get(number, False) or count > 0
    return files


def missed_ranges(lines: Lines) -> list[str]:
    runs = groupby(sorted(lines), key=lambda number: lines[number])
    missed = [list(numbers) for ran, numbers in runs if not ran]
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in missed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("missed", type=Path)
    files = sorted(read(sys.stdin).items())
    report = "".join(f"{path}: {' '.join(missed_ranges(lines))}\n" for path, lines in files)
    parser.parse_args().missed.write_text(report)

    directories: dict[str, list[bool]] = defaultdict(list)
    for path, lines in files:
        directories[str(path.parent)] += lines.values()
    directories["all"] = [ran for each in directories.values() for ran in each]
    for name, each in directories.items():
        print(f"{name:22} {sum(each) / len(each):6.1%} of {len(each):5} lines")


if __name__ == "__main__":
    main()
