"""A whole MCP exchange with nothing but the standard library.

python3 examples/first_exchange.py build/sandpit
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from typing import Any


def request(server: subprocess.Popen[str], method: str, params: dict[str, Any]) -> Any:
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    print(json.dumps(message), file=server.stdin, flush=True)
    assert server.stdout
    return json.loads(server.stdout.readline() or sys.exit("The server has exited."))["result"]


def show(server: subprocess.Popen[str], tool: str, **arguments: str) -> None:
    print(f"> {tool} {json.dumps(arguments)}")
    result = request(server, "tools/call", {"name": tool, "arguments": arguments})
    print(result["content"][0]["text"].rstrip(), end="\n\n")
    if result["isError"] or result["_meta"]["sandpit/result"].get("status", "ok") != "ok":
        sys.exit(1)


def main() -> None:
    pipe = subprocess.PIPE
    with tempfile.TemporaryDirectory() as state:
        command = [sys.argv[1], "serve", "--state-dir", state]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as server:
            client = {"name": "first-exchange", "version": "1"}
            hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
            request(server, "initialize", hello)
            print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=server.stdin)

            show(server, "run_code", code="squares = [n * n for n in range(10)]")
            show(server, "run_code", code="sum(squares)")
            show(server, "run_code", language="bash", code="echo $HOSTNAME:$PWD; ls /home")


if __name__ == "__main__":
    main()
