"""A detached keeper: `python -m confine.keeper NAME LOCK_FD READY_FD`. A byte on READY_FD releases the caller."""

import os
import sys
from contextlib import suppress


def main() -> None:
    name, ready = sys.argv[1], [int(sys.argv[3])]
    if os.fork():  # leave the caller's process tree, so that neither a zombie nor a tree kill follows from it
        os._exit(0)

    import asyncio

    from confine.keeper.keeper import Keeper
    from confine.policy.places import Places
    from confine.store.records import Store

    def release_caller() -> None:
        if ready:
            with suppress(BrokenPipeError), open(ready.pop(), "wb", buffering=0) as pipe:
                pipe.write(b"!")

    async def keep() -> None:
        places = Places.from_env()
        await Keeper(places, Store(places).record(name), release_caller).keep()
        os.close(int(sys.argv[2]))
        release_caller()
        os._exit(0)  # the gate's threads belong to libfuse, and need no farewell

    asyncio.run(keep())


main()
