"""Makes commands on one checkout or repository take turns, even when one of them is killed."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confine import files
from confine.locks import passed_on, try_lock


@contextmanager
def turn(path: str, check: Callable[[], None] = lambda: None) -> Iterator[None]:
    """`check` raises if there is no more reason to wait."""
    import fcntl

    while True:
        check()
        files.make_private_folder(os.path.dirname(path))
        lock = try_lock(path)
        if lock is not None:
            break
        time.sleep(0.02)
    try:
        with passed_on(lock):
            yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # a daemon that git started may still have the descriptor
        os.close(lock)
