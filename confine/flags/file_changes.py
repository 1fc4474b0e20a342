"""Follows a folder with watchfiles, treating its events as hints: they can be lost, and the watcher can die."""

import os
import threading
import time
from collections.abc import Iterator

_RETRY_SECONDS = 10


class FolderChanges:
    def __init__(self, root: str, stop: threading.Event, *, step: float, rescan: float, poll: float) -> None:
        """In seconds: how soon an event is passed on, and how often to look at everything with and without events."""
        self.polling = False
        """The folder is there but can't be watched, most often because the system's watch limits are used up."""
        self._root = root
        self._stop = stop
        self._step, self._rescan, self._poll = step, rescan, poll

    def __iter__(self) -> Iterator[set[str] | None]:
        """The paths that changed, relative to the root, or None for "look at everything"."""
        while not self._stop.is_set():
            yield None
            if self._identity() is None:
                self.polling = False
                self._stop.wait(self._poll)
                continue
            try:
                yield from self._watch()
            except (OSError, RuntimeError):
                self.polling = self._identity() is not None
                retry = time.monotonic() + _RETRY_SECONDS
                while self.polling and time.monotonic() < retry and not self._stop.is_set():
                    yield None
                    self._stop.wait(self._poll)

    def _watch(self) -> Iterator[set[str] | None]:
        import watchfiles

        identity, due = self._identity(), 0.0  # look again once the watch is in place
        milliseconds = int(self._step * 1000)
        for changes in watchfiles.watch(
            self._root,
            watch_filter=None,
            step=milliseconds,
            debounce=2 * milliseconds,
            stop_event=self._stop,
            rust_timeout=1000,
            yield_on_timeout=True,
            raise_interrupt=False,
        ):
            self.polling = False
            if self._identity() != identity or any(path == self._root for _, path in changes):
                return  # a root that is removed and made again goes silent
            if changes:
                yield {path[len(self._root) + 1 :] for _, path in changes}
            if time.monotonic() > due:
                due = time.monotonic() + self._rescan
                yield None

    def _identity(self) -> int | None:
        try:
            return os.stat(self._root).st_ino
        except OSError:
            return None
