"""What a keeper checks on the host, because no denial would show it."""

import os
import stat
from collections.abc import Callable, Iterator

from confine.model.events import Finding
from confine.model.profile import Profile


class GuardAudit:
    """Watches the files that the lead would run."""

    def __init__(self, profile: Profile) -> None:
        self._rules = [rule for rule in profile.rules if rule.guard]
        self._nests = profile.nested_sandboxes
        self._seen = {rule.path: _version(rule.path) for rule in self._rules}
        self._mounted = {path for path, version in self._seen.items() if version and not os.path.islink(path)}

    def findings(self, restore: Callable[[str], bool]) -> Iterator[Finding]:
        for rule in self._rules:
            before, now = self._seen[rule.path], _version(rule.path)
            if self._nests and before is None and _is_empty_file(rule.path):
                continue  # Claude's own sandbox makes these, to mount over them
            self._seen[rule.path] = now
            if now == before or now is None:
                continue
            if before is None:
                yield Finding(rule.path, f"appeared while the worker ran: {rule.reason}")
            # Only the host or a nested sandbox can replace a mounted name, and the mount goes with it.
            elif rule.path not in self._mounted or not restore(rule.path) or self._nests:
                yield Finding(rule.path, f"changed while the worker ran: {rule.reason}")


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns  # inode numbers get reused


def _is_empty_file(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == 0
