"""Prepares one environment, and runs many rollouts from it, each in a sandbox of its own.

python3 examples/rollouts.py build/sandpit [COUNT]
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from typing import Any

BATCH = 50

PREPARE = """
import random
rewards = [[random.gauss(0, 1) for _ in range(500)] for _ in range(500)]
steps = []
"""

# It changes a variable and a file, which no other rollout sees. Each gets its own random numbers.
ROLLOUT = """
row = column = 0
while max(row, column) < 499:
    row, column = (row + 1, column) if random.random() < 0.5 else (row, column + 1)
    steps.append(rewards[row][column])
with open('result', 'x') as file:
    print(steps, file=file)
sum(steps)
"""


class Client:
    def __init__(self, server: subprocess.Popen[str]) -> None:
        self.server = server
        client = {"name": "rollouts", "version": "1"}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        self.exchange("initialize", [hello])
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=server.stdin)

    def exchange(self, method: str, requests: list[dict[str, Any]]) -> list[Any]:
        """Sends all the requests at once. The answers come in any order."""
        for number, params in enumerate(requests):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(message), file=self.server.stdin, flush=True)
        results: dict[int, Any] = {}
        while len(results) < len(requests):
            assert self.server.stdout
            answer = json.loads(self.server.stdout.readline() or sys.exit("The server has exited."))
            if "id" in answer:
                results[answer["id"]] = answer["result"]
        return [results[number] for number in range(len(requests))]

    def call_each(self, tool: str, sandboxes: list[str], **arguments: Any) -> list[Any]:
        calls: list[dict[str, Any]] = [
            {"name": tool, "arguments": {"sandbox_id": each, **arguments}} for each in sandboxes
        ]
        results = self.exchange("tools/call", calls)
        for result in results:
            if result["isError"] or result["_meta"]["sandpit/result"].get("status", "ok") != "ok":
                sys.exit(result["content"][0]["text"])
        return [result["_meta"]["sandpit/result"] for result in results]


def run(client: Client, count: int) -> None:
    client.exchange("tools/call", [{"name": "create_sandbox", "arguments": {"name": "prepared"}}])
    client.call_each("run_code", ["prepared"], code=PREPARE)

    start = time.monotonic()
    returns: list[float] = []
    while len(returns) < count:
        (forked,) = client.call_each("fork", ["prepared"], count=min(BATCH, count - len(returns)))
        results = client.call_each("run_code", forked["sandboxes"], code=ROLLOUT)
        returns += [float(each["result"]) for each in results]
        client.call_each("kill", forked["sandboxes"], delete_files=True)

    seconds = time.monotonic() - start
    print(
        f"{len(set(returns))} rollouts in {seconds:.1f} s. The best return was {max(returns):.1f}."
    )


def main() -> None:
    pipe = subprocess.PIPE
    with tempfile.TemporaryDirectory() as state:
        command = [sys.argv[1], "serve", "--state-dir", state, f"--max-sandboxes={BATCH + 1}"]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as server:
            run(Client(server), int(sys.argv[2]) if len(sys.argv) > 2 else 200)


if __name__ == "__main__":
    main()
