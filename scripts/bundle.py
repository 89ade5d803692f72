"""Join JavaScript modules into one classic script, as DevTools cannot inject modules.

The modules come to share one scope, so their top-level names must differ. Each import must be on
one line, and a module must come after those that it uses while it loads.
"""

import argparse
import re
from pathlib import Path

IMPORTS_AND_EXPORTS = re.compile(r"^import .*;$|^export ", re.MULTILINE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("modules", type=Path, nargs="+")
    args = parser.parse_args()
    source = "".join(path.read_text(encoding="utf-8") for path in args.modules)
    script = f'(() => {{ "use strict";\n{IMPORTS_AND_EXPORTS.sub("", source)}}})();\n'
    args.output.write_text(script, encoding="utf-8")


if __name__ == "__main__":
    main()
