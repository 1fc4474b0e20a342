"""A detached keeper: `python -m confine.workers NAME LOCK_FD READY_FD`. Closing READY_FD releases the caller."""

import os
import sys


def main() -> None:
    name, ready = sys.argv[1], [int(sys.argv[3])]
    if os.fork():  # leave the caller's process tree, so that neither a zombie nor a tree kill follows from it
        os._exit(0)

    import asyncio

    from confine.policy.places import Places
    from confine.workers.keeper import Keeper
    from confine.workers.store import Store

    def release_caller() -> None:
        while ready:
            os.close(ready.pop())

    async def keep() -> None:
        places = Places.from_env()
        await Keeper(places, Store(places).record(name), release_caller).keep()
        os.close(int(sys.argv[2]))
        os._exit(0)  # the gate's threads belong to libfuse, and need no farewell

    asyncio.run(keep())


main()
