"""File locks. The kernel lets go of one when its holder dies, so a held lock always means a live process."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from confine import files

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
