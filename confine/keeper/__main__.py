"""A detached keeper: `python -m confine.keeper NAME READY_FD LOCK_FD...`. A byte on READY_FD releases the caller."""

import os
import sys
from contextlib import suppress

from confine.keeper import detach


def main(name: str, ready: int, *locks: int) -> None:
    detach()

    # After the fork, so that the caller does not wait for them.
    from confine.keeper.keeper import keep
    from confine.policy.places import Places
    from confine.store.records import Store

    unreleased = [ready]

    def release_caller() -> None:
        if unreleased:
            with suppress(BrokenPipeError), open(unreleased.pop(), "wb", buffering=0) as pipe:
                pipe.write(b"!")

    def leave() -> None:
        for lock in reversed(locks):
            os.close(lock)
        release_caller()
        os._exit(0)  # the gate's threads belong to libfuse, and can't be joined

    keep(Store(Places.from_env()).record(name), release_caller, leave)


main(sys.argv[1], *map(int, sys.argv[2:]))
