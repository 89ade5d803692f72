"""Write a C file that builds files into a program: embed.py OUTPUT FILE...

See src/base/embedded.h for the table that it defines.
"""

import hashlib
import json
import sys
from pathlib import Path


def definition(symbol: str, path: Path) -> str:
    """The assembler includes the file; the digest makes a compiler cache notice a change."""
    directives = [
        ".pushsection .rodata",
        ".balign 16",
        f"{symbol}:",
        f".incbin {json.dumps(str(path.resolve()), ensure_ascii=False)}",
        ".byte 0",
        f"/* {hashlib.sha256(path.read_bytes()).hexdigest()} */",
        ".popsection",
    ]
    assembly = json.dumps("\n".join(directives), ensure_ascii=False)
    return (
        f"__asm__({assembly});\n"
        f'extern const char {symbol}[] __attribute__((visibility("hidden")));\n'
    )


def main() -> None:
    output, *paths = map(Path, sys.argv[1:])
    files = {f"embedded_{index}": path for index, path in enumerate(paths)}
    source = '#include "base/embedded.h"\n'
    source += "".join(definition(symbol, path) for symbol, path in files.items())
    source += "const struct embedded embedded_files[] = {\n"
    for symbol, path in files.items():
        source += f'    {{ "{path.name}", {symbol}, {path.stat().st_size} }},\n'
    output.write_text(source + "    { 0 },\n};\n", encoding="utf-8")


if __name__ == "__main__":
    main()
