"""A detached keeper: `python -m confine.keeper NAME READY_FD LOCK_FD...`. A byte on READY_FD releases the caller."""

import os
import sys
from contextlib import suppress


def main(name: str, ready: int, *locks: int) -> None:
    if os.fork():  # leave the caller's process tree, so that neither a zombie nor a tree kill follows from it
        os._exit(0)

    # After the fork, so that the caller does not wait for them.
    import asyncio

    from confine.keeper.keeper import Keeper
    from confine.policy.places import Places
    from confine.store.records import Store

    unreleased = [ready]

    def release_caller() -> None:
        if unreleased:
            with suppress(BrokenPipeError), open(unreleased.pop(), "wb", buffering=0) as pipe:
                pipe.write(b"!")

    async def keep() -> None:
        places = Places.from_env()
        await Keeper(places, Store(places).record(name), release_caller).keep()
        for lock in reversed(locks):
            os.close(lock)
        release_caller()
        os._exit(0)  # the gate's threads belong to libfuse, and need no farewell

    asyncio.run(keep())


main(sys.argv[1], *map(int, sys.argv[2:]))
