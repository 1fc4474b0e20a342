"""A lead's side of `crew mcp`."""

import json
import uuid
from contextlib import asynccontextmanager

from mcp import ClientSession, StdioServerParameters, stdio_client

from tests.support.world import CREW


@asynccontextmanager
async def lead_in(world, folder, profile="default"):
    """Yields a function that calls a tool, and returns its result, or its error as text. Each lead is a new session."""
    env = world.env | {"CLAUDE_CODE_SESSION_ID": str(uuid.uuid4())}
    server = StdioServerParameters(command=CREW, args=["mcp", "--profile", profile], env=env, cwd=folder)
    async with stdio_client(server, errlog=None) as streams, ClientSession(*streams) as session:
        await session.initialize()

        async def call(tool, /, **arguments):
            result = await session.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else json.loads(result.content[0].text)

        yield call
