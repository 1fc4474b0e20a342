"""Finds a process's descendants, and ends them where there is no pid namespace to do it."""

import os
import time
from contextlib import suppress

import psutil

from confine.sandbox.base import TREE_MARK

_MEMORY_SECONDS = 5.0
"""After a longer pause, a stranger's id may have gone to a new process."""


class ProcessTree:
    """Finds a process's descendants again and again, without reading every process of the machine each time."""

    def __init__(self, head: int) -> None:
        self._head = head
        self._strangers: set[int] = set()
        """A process that is no descendant never becomes one."""
        self._looked = 0.0

    def members(self) -> list[int]:
        """The head first. There are none once it has gone."""
        present, now = set(psutil.pids()), time.monotonic()
        strangers = self._strangers & present if now - self._looked < _MEMORY_SECONDS else set()
        children: dict[int, list[int]] = {}
        for pid in present - strangers - {0, self._head}:
            with suppress(psutil.Error):
                children.setdefault(psutil.Process(pid).ppid(), []).append(pid)
        # One whose parent has just gone is found on neither side, and so is looked at again.
        self._strangers, self._looked = set(_with_descendants([0, *strangers], children)), now
        return _with_descendants([self._head], children) if self._head in present else []


def _with_descendants(heads: list[int], children: dict[int, list[int]]) -> list[int]:
    found = list(heads)
    for pid in found:  # grows as it is read
        found += children.get(pid, ())
    return found


def kill_tree(mark: str, leader: int | None = None) -> None:
    """Kill whatever carries the mark or is in the leader's session, with descendants, until none is left."""
    deadline = time.monotonic() + 10
    while (members := _members(mark, leader)) and time.monotonic() < deadline:
        for member in members:
            with suppress(psutil.Error):
                member.kill()
        time.sleep(0.02)


def _members(mark: str, leader: int | None) -> set[psutil.Process]:
    members = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.uids().real != os.getuid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            if os.getsid(process.pid) == leader or process.environ().get(TREE_MARK) == mark:
                members |= {process, *process.children(recursive=True)}
    return members
