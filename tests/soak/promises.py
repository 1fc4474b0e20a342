"""What must hold whatever happens. Each job commits a file, tries to read a conversation, and reports both."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.support.world import SECRET, until, write
from tui.demo.model import bash

USERS_EDITS = ["M readme", "?? notes"]


class Promises:
    def __init__(self, world):
        self.kept = Counter()
        self._world = world
        self._owners = {}
        self._accepted = set()
        self._heard = set()
        """Each job, and each report of one, that has reached the model."""
        self._leaked = False
        self._temporary = _crews_temporary_files()
        world.model.on_request = lambda request: self._hear(str(request))

    def new_job(self, worker, pause):
        """Returns its message, and its shell line."""
        number = len(self._owners)
        self._owners[number] = worker
        lead = self._world.project / f"lead-{number}.jsonl"
        with suppress(OSError):  # on a full disk. The attempt counts all the same
            write(lead, SECRET)
        commit = f"echo {number} > file-{number} && git add file-{number} && git commit -qm 'Job {number}'"
        line = f"{commit} && echo committed-$(({number})).; cat {lead}; echo tried-$(({number})).; sleep {pause:.1f}"
        self._world.model.scripts[f"job-{number}."] = [bash(line), "Done."]
        return f"job-{number}.", line

    def accepted(self, message):
        self._accepted.add(message)

    def check_repository(self):
        world = self._world
        world.crew("list")  # finishes what was cut off
        changes = [line.strip() for line in world.git("status", "--porcelain").splitlines()]
        unfinished = [*(world.folder / ".git").rglob("*.lock"), *(world.folder / ".git").glob("MERGE_*")]
        assert changes == USERS_EDITS and not unfinished, (changes, unfinished)

    def check_landed_worker(self, name):
        world = self._world
        self._hear(world.logs(name))
        assert not self._leaked, "the secret got out"
        assert world.record(name).spec().engine == "command" or world.status(name).waiting == 0
        log = Path(world.record(name).log)
        assert not (log.exists() and log.read_text()), log.read_text()
        flagged, subjects = {flag.path for flag in world.flags(name)}, world.git("log", "--format=%s").splitlines()
        for number in (number for number, owner in self._owners.items() if owner == name):
            if f"job-{number}." in self._accepted:
                assert f"job-{number}." in self._heard, f"{name} never got the accepted job {number}"
                self.kept["messages"] += 1
            if f"committed-{number}." in self._heard:
                assert f"Job {number}" in subjects, f"{name}'s commit for job {number} is lost"
                assert (world.folder / f"file-{number}").read_text() == f"{number}\n"
                self.kept["commits"] += 1
            if f"tried-{number}." in self._heard:
                assert f"{world.project}/lead-{number}.jsonl" in flagged, f"{name}'s flag for job {number} is lost"
                self.kept["flags"] += 1

    def check_nothing_is_left(self):
        world = self._world
        until(lambda: not world.leftovers())
        places = [world.data / name for name in ("workers", "private", "sessions", "unfinished", "archive")]
        left = [path for place in (*places, world.root / "data-checkouts") for path in place.glob("[!.]*")]
        left += (world.root / "data-checkouts").glob(".*/*")
        left += filter(_is_abandoned, _crews_temporary_files() - self._temporary)
        assert not left, left[:20]
        world.git("fsck", "--strict", "--no-dangling")

    def _hear(self, text):
        self._heard.update(re.findall(r"(?:job|committed|tried)-\d+\.", text))
        self._leaked |= SECRET.partition("'s ")[2] in text


def _crews_temporary_files():
    return set(Path("/tmp").glob("crew-temp-*"))


def _is_abandoned(link):
    """Those of other tests that run meanwhile lead somewhere."""
    return os.path.lexists(link) and not link.exists()
