"""A keeper's socket."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from confine.keeper import control
from confine.keeper.control import Request, Response
from confine.keeper.supervisor import Supervisor


async def serve(path: str, tasks: Supervisor, obey: Callable[[Request], Response]) -> None:
    """Until it is cancelled."""

    async def take(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, ValueError):  # cut off, or too long
            line = await reader.readline()
            writer.write(control.respond(line, obey))
        writer.close()

    def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.spawn(take(reader, writer))

    server = await asyncio.start_unix_server(on_connection, sock=control.listen(path), limit=control.LONGEST_REQUEST)
    try:
        await asyncio.Event().wait()
    finally:
        server.close()
