"""Fixes a failing test in a project with the official SDK: edit, test, diff, apply.

python3 examples/fix_failing_test.py build/sandpit
"""

from __future__ import annotations

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from mcp.client.stdio import stdio_client

from mcp import ClientSession, StdioServerParameters


def make_repository(directory: Path) -> None:
    (directory / "stats.py").write_text(
        "def mean(values):\n    return sum(values) // len(values)\n"
    )
    (directory / "test_stats.py").write_text("from stats import mean\nassert mean([1, 2]) == 1.5\n")
    identity = "-c user.name=example -c user.email=example@localhost"
    script = f"git init -q && git add . && git {identity} commit -qm Stats"
    subprocess.run(script, shell=True, cwd=directory, check=True)


async def fix(session: ClientSession, repo: Path) -> None:
    async def call(tool: str, **arguments: str) -> Any:
        result = await session.call_tool(tool, arguments)
        if result.isError:
            sys.exit(str(result.content))
        return result.meta["sandpit/result"]

    await call("create_sandbox")  # it gets a copy of the server's --project
    print(
        "Before:", (await call("run_code", language="bash", code="python test_stats.py"))["status"]
    )
    await call("edit_file", path="stats.py", old_text="//", new_text="/")
    print(
        "After:", (await call("run_code", language="bash", code="python test_stats.py"))["status"]
    )

    diff = await call("changes")
    print("Changed:", *(change["path"] for change in diff["changes"]))
    await call("changes", action="apply", digest=diff["digest"])
    print(subprocess.check_output(["git", "diff"], cwd=repo, text=True))
    await call("kill", delete_files="true")


async def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        make_repository(Path(directory))
        server = StdioServerParameters(
            command=sys.argv[1], args=["serve", f"--project={directory}:rw"]
        )
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            await fix(session, Path(directory))


if __name__ == "__main__":
    asyncio.run(main())
