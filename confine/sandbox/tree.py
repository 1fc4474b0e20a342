"""Ends a worker's processes where there is no pid namespace to do it."""

import os
import time
from contextlib import suppress

import psutil

from confine.sandbox.base import TREE_MARK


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
