"""The data folder. Whoever holds a worker's lock may write its files, and a held lock is what "alive" means."""

import os
import re
import time
from contextlib import suppress

from confine import files
from confine.locks import try_lock
from confine.model.errors import CrewError
from confine.model.events import FORMAT, Flag
from confine.model.profile import Profile
from confine.model.spec import Spec
from confine.model.status import Status
from confine.policy.places import Places, overlap

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,47}")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or ".." in name or name.endswith((".", ".lock")):  # it also names a git branch
        fix = "Use up to 48 letters, digits, dots, dashes and underscores, starting with a letter or digit."
        raise CrewError(f"{name!r} can't be a worker's name.", fix)


class Record:
    """One worker's files."""

    def __init__(self, places: Places, name: str) -> None:
        data = places.data
        self.places = places
        self.name = name
        self.folder = f"{data}/workers/{name}"
        self.private = f"{data}/private/{name}"
        """Apart from the rest, so that a worker's temp files don't wake whoever watches the records."""
        self.spec_path = f"{self.folder}/spec.json"
        self.status_path = f"{self.folder}/status.json"
        self.journal = f"{self.folder}/journal.jsonl"
        self.flags_path = f"{self.folder}/flags.json"
        self.profile_path = f"{self.folder}/profile.json"
        self.reviewed_path = f"{self.folder}/reviewed"
        self.reserve = f"{self.folder}/reserve"
        """Disk space that a keeper holds back, so that it can say why it stopped when the disk is full."""
        self.socket = f"{self.folder}/socket"

    def exists(self) -> bool:
        return os.path.exists(self.spec_path)

    def spec(self) -> Spec:
        spec = files.load(self.spec_path, Spec)
        if spec is None:
            raise CrewError(f"{self.spec_path} is damaged.", f"Remove the worker: crew rm --force {self.name}")
        if spec.format > FORMAT:
            raise CrewError(f"Worker {self.name} was stored by a newer crew (format {spec.format}).", "Upgrade crew.")
        return spec

    def profile(self) -> Profile | None:
        """The profile of its latest launch."""
        return files.load(self.profile_path, Profile)

    def flags(self) -> list[Flag]:
        return files.load(self.flags_path, list[Flag]) or []

    def reviewed(self) -> set[int]:
        marks = files.read_lines(self.reviewed_path)
        return {int(number) for mark in marks for number in mark.split() if number.isdecimal()}

    def mark_reviewed(self, ids: list[int]) -> None:
        """The one file that clients write."""
        files.append_line(self.reviewed_path, " ".join(map(str, ids)))

    def stored_status(self) -> Status | None:
        if status := files.load(self.status_path, Status):
            return status
        try:
            created = os.path.getmtime(self.spec_path)
        except OSError:
            return None
        spec = files.load(self.spec_path, Spec) or Spec(name=self.name, folder="")
        status = Status.of(spec, "starting", created)
        status.flags = sum(not flag.routine for flag in self.flags())
        return status

    def status(self) -> Status | None:
        """How the worker stands. One whose keeper has died is `lost`, and what it left behind is cleared away."""
        status = self.stored_status()
        if status is None or not status.is_live or (lock := self.lock(patience=0)) is None:
            return status
        try:
            return self.settle()
        finally:
            os.close(lock)

    def settle(self) -> Status | None:
        """With the lock held: the status, which can't be a live one."""
        status = self.stored_status()
        if status and status.is_live:
            from confine.sandbox import back_end

            last_heard = max(os.path.getmtime(p) for p in (self.spec_path, self.status_path) if os.path.exists(p))
            status.enter("lost", last_heard)
            status.detail = "Its keeper ended without a word. Resume it to go on."
            with suppress(OSError, CrewError):
                back_end().sweep(self.places, self.private)
                files.remove(self.socket)
                files.remove(self.reserve)
                files.save(self.status_path, status)
        return status

    def lock(self, patience: float = 0.5) -> int | None:
        """A descriptor that holds the lock, or None if another has it. Readers take it for a moment, hence patience."""
        deadline, path = time.monotonic() + patience, f"{self.folder}/lock"
        while (lock := try_lock(path)) is None and time.monotonic() < deadline:
            time.sleep(0.01)
        return lock


class Store:
    def __init__(self, places: Places) -> None:
        self.places = places
        self.workers = f"{places.data}/workers"

    def create(self) -> None:
        if overlap(self.places.data, self.places.config):
            reason = f"crew's data folder {self.places.data} overlaps Claude's config folder {self.places.config}."
            raise CrewError(reason, "Set CREW_HOME to a folder of its own.")
        try:
            files.make_private_folder(self.workers)
            if os.listdir(self.places.data) == ["workers"]:  # a folder that others use too keeps its mode
                os.chmod(self.places.data, 0o700)
        except OSError as error:
            reason = f"Can't make crew's data folder {self.places.data}: {error.strerror}."
            raise CrewError(reason, "Set CREW_HOME to a folder that you can write to.") from None

    def record(self, name: str) -> Record:
        return Record(self.places, name)

    def find(self, name: str) -> Record:
        if _NAME.fullmatch(name) and (record := self.record(name)).exists():
            return record
        import difflib

        close = difflib.get_close_matches(name, self.names(), n=1)
        raise CrewError(
            f"There is no worker named {name!r}.", f"Did you mean {close[0]}?" if close else "Run: crew list"
        )

    def names(self) -> list[str]:
        try:
            return os.listdir(self.workers)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def statuses(self) -> list[Status]:
        """Every worker, oldest first."""
        found = (self.record(name).status() for name in self.names())
        return sorted((status for status in found if status), key=lambda status: (status.created, status.name))

    def claim_session(self, session_id: str, name: str) -> bool:
        """A transcript appears only with the first prompt, so its absence does not show that an id is free."""
        files.make_private_folder(claims := f"{self.places.data}/sessions")
        try:
            os.symlink(name, f"{claims}/{session_id}")
        except FileExistsError:
            return os.readlink(f"{claims}/{session_id}") == name
        return True

    def release_session(self, session_id: str, name: str) -> None:
        with suppress(OSError):
            if os.readlink(claim := f"{self.places.data}/sessions/{session_id}") == name:
                os.unlink(claim)
