"""Check compiled seccomp filters against the kernel headers of their architecture.

The filters are interpreted, so this works for an architecture that cannot run here. The numbers
come from that architecture's compiler, and owe nothing to libseccomp.
"""

from __future__ import annotations

import argparse
import errno
import re
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

LIST = Path(__file__).parents[3] / "backends/native/syscalls.txt"
AUDIT_ARCH = {"x86_64": 0xC000003E, "i386": 0x40000003, "aarch64": 0xC00000B7, "arm": 0x40000028}
ALLOW, KILL, ERRNO = 0x7FFF0000, 0x80000000, 0x00050000
EPERM, ENOSYS = ERRNO | errno.EPERM, ERRNO | errno.ENOSYS
LOAD, AND, JUMP, RETURN = 0x20, 0x54, 0x05, 0x06
COMPARISONS = {0x15: int.__eq__, 0x25: int.__gt__, 0x35: int.__ge__}

# The filter, a call with its arguments, and the verdict. Capitals are the headers' macros.
CASES: list[tuple[str, str, list[int | str], int]] = [
    ("allow", "socket", [2], ALLOW),  # AF_INET
    ("allow", "socket", [40], ENOSYS),  # AF_VSOCK
    ("allow", "socketpair", [1], ALLOW),
    ("deny", "clone", ["CLONE_NEWUSER"], EPERM),
    ("deny", "clone", ["CLONE_THREAD"], ALLOW),
    ("deny", "ioctl", [0, "TIOCSTI"], EPERM),
    ("deny", "ioctl", [0, "TIOCLINUX"], EPERM),
    ("deny", "ioctl", [0, "TCGETS"], ALLOW),
    ("deny", "mount", [], EPERM),
    ("deny", "unshare", [], EPERM),
    ("setid", "fchmodat", [0, 0, 0o4755], EPERM),
    ("setid", "fchmodat", [0, 0, 0o755], ALLOW),
    ("setid", "openat", [0, 0, "O_CREAT", 0o2755], EPERM),
    ("setid", "openat", [0, 0, "__O_TMPFILE", 0o4755], EPERM),
    ("setid", "openat", [0, 0, "O_DIRECTORY", 0o4755], ALLOW),
    ("setid", "openat2", [], ENOSYS),
    ("pinned", "sched_setaffinity", [], EPERM),
    ("helper", "execve", [], EPERM),
    ("helper", "clone", [0], EPERM),
    ("helper", "clone", ["CLONE_THREAD"], ALLOW),
    ("helper", "read", [], ALLOW),
]


def verdict(program: bytes, architecture: int, number: int, arguments: list[int]) -> int:
    data = struct.pack("<IIQ6Q", number, architecture, 0, *[*arguments, *[0] * 6][:6])
    value = at = 0
    while True:
        code, if_true, if_false, operand = struct.unpack_from("<HBBI", program, at * 8)
        at += 1
        if code == RETURN:
            return int(operand)
        if code == LOAD:
            (value,) = struct.unpack_from("<I", data, operand)
        elif code == AND:
            value &= operand
        elif code == JUMP:
            at += operand
        else:
            at += if_true if COMPARISONS[code](value, operand) else if_false


def read_macros(compiler: str) -> dict[str, int]:
    """Returns the macros whose value is a number or another macro's name."""
    headers = ("asm/unistd.h", "asm/fcntl.h", "asm/ioctls.h", "linux/sched.h")
    source = "".join(f"#include <{header}>\n" for header in headers)
    output = subprocess.check_output([compiler, "-E", "-dM", "-"], input=source, text=True)
    texts = dict(re.findall(r"^#define (\w+) (\w+)$", output, re.MULTILINE))
    texts = {name: texts.get(text, text) for name, text in texts.items()}
    return {
        name: int(text, 8 if re.fullmatch(r"0\d+", text) else 0)
        for name, text in texts.items()
        if re.fullmatch(r"\d+|0x[0-9a-fA-F]+", text)
    }


def faults(architecture: str, compiler: str, folder: Path) -> Iterator[str]:
    macros, own = read_macros(compiler), AUDIT_ARCH[architecture]
    filters = {path.stem: path.read_bytes() for path in folder.glob("*.bpf")}
    listed = re.sub("#.*", "", LIST.read_text()).split()
    names = {number: name[5:] for name, number in macros.items() if name.startswith("__NR_")}
    names.pop(macros.get("__NR_syscalls", -1), None)  # a count, not a call

    for number, name in names.items():
        if verdict(filters["allow"], own, number, []) != (ALLOW if name in listed else ENOSYS):
            yield f"allow.bpf and the list differ on {name}, number {number}"
    for stem, name, arguments, expected in CASES:
        values = [macros[each] if isinstance(each, str) else each for each in arguments]
        found = verdict(filters[stem], own, macros[f"__NR_{name}"], values)
        if found != expected:
            yield f"{stem}.bpf gives {found:#x} for {name}{arguments}, not {expected:#x}"
    for stem, program in filters.items():
        for other in AUDIT_ARCH.keys() - {architecture}:
            if verdict(program, AUDIT_ARCH[other], 0, []) != KILL:
                yield f"{stem}.bpf does not kill a call of {other}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", choices=["x86_64", "aarch64"])
    parser.add_argument("compiler")
    parser.add_argument("folder", type=Path, help="where the build put the .bpf files")
    args = parser.parse_args()
    if found := list(faults(args.architecture, args.compiler, args.folder)):
        raise SystemExit("\n".join(found))
    print(f"The filters are right for {args.architecture}.")


if __name__ == "__main__":
    main()
