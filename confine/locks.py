"""File locks. The kernel lets go of one when its holder dies, so a held lock always means a live process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_INHERITED: ContextVar[tuple[int, ...]] = ContextVar("inherited", default=())


def inherited() -> tuple[int, ...]:
    """Each git inherits these locks. If crew is killed, the next holder so waits for the git that it left running."""
    return _INHERITED.get()


@contextmanager
def passed_on(lock: int) -> Iterator[None]:
    token = _INHERITED.set((*inherited(), lock))
    try:
        yield
    finally:
        _INHERITED.reset(token)


def try_lock(path: str) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another has it or its folder is gone."""
    try:
        lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except FileNotFoundError:
        return None
    if os.name == "nt":  # no worker ever runs there
        return lock
    import fcntl

    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(lock).st_nlink:  # not removed meanwhile
            return lock
    os.close(lock)
    return None


def is_held(path: str) -> bool:
    if not os.path.exists(path):
        return False
    lock = try_lock(path)
    if lock is not None:
        os.close(lock)
    return lock is None
