"""Write a C file that builds files into a program.

See src/os/embedded.h for the table that it defines.
"""

import argparse
import hashlib
import json
from pathlib import Path


def definition(symbol: str, path: Path) -> str:
    directives = [
        ".pushsection .rodata",
        ".balign 16",
        f"{symbol}:",
        f".incbin {json.dumps(str(path.resolve()), ensure_ascii=False)}",
        ".byte 0",
        ".popsection",
    ]
    assembly = json.dumps("\n".join(directives), ensure_ascii=False)
    return (
        f"__asm__({assembly});\n"
        f'extern const char {symbol}[] __attribute__((visibility("hidden")));\n'
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument(
        "--base",
        type=Path,
        action="append",
        default=[],
        help="name files below this by their paths",
    )
    args = parser.parse_args()

    files = {f"embedded_{index}": path for index, path in enumerate(args.paths)}
    source = '#include "os/embedded.h"\n'
    source += "".join(definition(symbol, path) for symbol, path in files.items())
    source += "const struct embedded embedded_files[] = {\n"
    for symbol, path in files.items():
        bases = [
            base.resolve() for base in args.base if path.resolve().is_relative_to(base.resolve())
        ]
        name = path.resolve().relative_to(bases[0]) if bases else path.name
        # The assembler embeds the file, so ccache notices a change only by this digest.
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        source += f'    {{ "{name}", {symbol}, {path.stat().st_size}, 0x{digest} }},\n'
    args.output.write_text(source + "    { 0 },\n};\n", encoding="utf-8")


if __name__ == "__main__":
    main()
