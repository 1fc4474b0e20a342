"""Carries out for a worker the few harmless changes that a read-only mount would refuse."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from confine.model.profile import Access, Profile
from confine.policy import git, git_config
from confine.policy.given import checkouts
from confine.policy.places import Places

_HUSKY = re.compile(r"(\w[\w./-]*/)?\.husky(/_)?")


class Broker:
    def __init__(self, places: Places, profile: Profile, open_up: Callable[[str], bool]) -> None:
        """`open_up` mounts a folder writable in the sandbox."""
        self._places = places
        self._open_up = open_up
        self._configs = {rule.path for rule in profile.rules if rule.git_config and os.path.isfile(rule.path)}
        self.missing_folders = {
            rule.path
            for rule in profile.rules
            if rule.access is Access.WRITE and profile.enclosing(rule).guard and not os.path.lexists(rule.path)
        }
        """Writable folders inside a guarded one. They could not be mounted, since they did not exist."""

    def replace_config(self, lock: str, config: str) -> bool:
        """git writes a new config beside the old and renames it, which can't be done to a mount point.

        The text is read once, so what is judged is what is written. It goes into the same file, so the mount stays.
        """
        if config not in self._configs or lock != f"{config}.lock" or os.path.realpath(lock) != lock:
            return False
        text = git_config.read(lock)
        before, after = git_config.parse(self._places, git_config.read(config)), git_config.parse(self._places, text)
        if text is None or before is None or after is None:
            return False
        if git_config.is_harmless_change(before, after):
            with open(os.open(config, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
                file.write(text)
                file.truncate()
        elif not self._install_husky(config, set(after) - set(before)):
            return False
        os.unlink(lock)
        return True

    def make_folder(self, path: str) -> bool:
        if path not in self.missing_folders or os.path.realpath(path) != path:
            return False
        with suppress(FileExistsError):  # another worker in the same folder was first
            os.mkdir(path)
        self.missing_folders.discard(path)
        return self._open_up(path)

    def _install_husky(self, config: str, added: set[git.Setting]) -> bool:
        """In a checkout, its hooks path goes to the settings that only the worker's git reads."""
        own = checkouts.settings_beside(self._places, config)
        if own is None or len(added) != 1:
            return False
        [(key, value)] = added
        if key != "core.hookspath" or not _HUSKY.fullmatch(value):
            return False
        return git.ask_git(self._places, "/", "config", "--file", own, key, value) is not None
