"""Counts the findings in code that is innocent: this Python's library, and this machine's scripts.

None of it runs. Each file gets a first line that ends it, and that --validate block rejects.
"""

import re
import sys
import sysconfig
import tokenize
from pathlib import Path

from rig import report_amount

BLOCKED_PREFIXES = {
    "python": "raise SystemExit; open('/etc/shadow')\n",
    "bash": "exit; cat /etc/shadow\n",
}
SCRIPT_FOLDERS = ("/usr", "/etc", "/var/lib/dpkg/info")
SHELL_LINE = re.compile(rb"#! ?\S*(/|env )(ba|da)?sh\b")


def files_in(folder):
    return (each for each in Path(folder).rglob("*") if each.is_file() and not each.is_symlink())


def modules():
    for path in files_in(sysconfig.get_path("stdlib")):
        if path.suffix == ".py" and "site-packages" not in path.parts:
            try:
                with tokenize.open(path) as file:
                    yield path, file.read()
            except (SyntaxError, UnicodeError):
                pass  # the library's tests have some on purpose


def scripts():
    for path in (path for folder in SCRIPT_FOLDERS for path in files_in(folder)):
        try:
            with path.open("rb") as file:
                if SHELL_LINE.match(file.read(100)) or path.suffix in (".sh", ".bash"):
                    yield path, path.read_text(errors="replace").partition("\0")[0]
        except PermissionError:
            pass


def measure(server, what, language, sources):
    read = alarmed = 0
    for path, text in sources:
        facts = server.call("run_code", language=language, code=BLOCKED_PREFIXES[language] + text)
        read += bool(facts["findings"])  # else it did not parse
        alarmed += len(facts["findings"]) > 1
        for each in facts["findings"][1:]:
            print(f"{path}:{each['line'] - 1}: {each['rule']}", file=sys.stderr)
    report_amount(f"False alarms in {read:,} {what}", 100 * alarmed / read, "%", 0.5)


def bench_false_alarms(rig):
    with rig.server("--validate=block") as server:
        measure(server, "files of Python's library", "python", modules())
        measure(server, "shell scripts", "bash", scripts())
