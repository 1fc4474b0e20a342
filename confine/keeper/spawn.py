"""Starts crew's two kinds of background process: a keeper, and a crew's queue."""

import os
import subprocess
import sys
from collections.abc import Sequence

from confine.policy import programs
from confine.policy.places import Places
from confine.store.records import Record


def spawn_keeper(places: Places, record: Record, locks: Sequence[int]) -> int:
    """Returns a pipe that gets a byte once the worker runs or has ended. It closes with none if the keeper dies."""
    news, ready = os.pipe()
    try:
        spawn(places, ["confine.keeper", record.name], [ready, *locks], record.log)
    except OSError:
        os.close(news)
        raise
    finally:
        os.close(ready)
    return news


def spawn(places: Places, words: list[str], handles: Sequence[int], log_path: str) -> None:
    """Runs a module with its arguments, followed by the numbers of the descriptors that it inherits."""
    with open(log_path, "ab") as log:
        subprocess.run(
            [sys.executable, "-P", "-m", *words, *map(str, handles)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=handles,
            env=programs.keeper_environment(places),
            cwd="/",
            start_new_session=True,
        )
