"""python_sdk.py SERVER CALLS: prints the tools, then each call's result."""

import asyncio
import json
import sys

from mcp.client.stdio import stdio_client

from mcp import ClientSession, StdioServerParameters


async def main(command, calls):
    server = StdioServerParameters(command=command)
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        print((await session.list_tools()).model_dump_json(by_alias=True))
        for name, arguments in json.loads(calls):
            print((await session.call_tool(name, arguments)).model_dump_json(by_alias=True))


asyncio.run(main(*sys.argv[1:]))
