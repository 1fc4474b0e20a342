"""The data folder. Whoever holds a worker's lock may write its files, and a held lock is what "alive" means."""

import os
import re
import time
from contextlib import suppress

from confine import files
from confine.locks import try_lock
from confine.model.errors import CrewError, Suggestion, suggest
from confine.model.events import FORMAT, Flag, Message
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

    def __init__(self, places: Places, name: str, archived_in: str | None = None) -> None:
        data = places.data
        self.places = places
        self.name = name
        self.folder = f"{archived_in}/record" if archived_in else f"{data}/workers/{name}"
        self.private = f"{archived_in}/private" if archived_in else f"{data}/private/{name}"
        """Apart from the rest, so that a worker's temp files don't wake whoever watches the records."""
        self.spec_path = f"{self.folder}/spec.json"
        self.status_path = f"{self.folder}/status.json"
        self.inbox_path = f"{self.folder}/inbox.json"
        self.turns_path = f"{self.folder}/turns.json"
        self.checkpoints = f"{self.private}/checkpoints"
        self.moved_path = f"{self.folder}/moved.json"
        """The news that its files have moved, kept to be told again after a rewind."""
        self.news_path = f"{self.folder}/news.json"
        """What its agent has yet to be told of a rewind or a fork."""
        self.lock_path = f"{self.folder}/lock"
        self.log = f"{self.folder}/keeper.log"
        self.journal = f"{self.folder}/journal.jsonl"
        self.flags_path = f"{self.folder}/flags.json"
        self.profile_path = f"{self.folder}/profile.json"
        self.reviewed_path = f"{self.folder}/reviewed"
        self.reserve = f"{self.folder}/reserve"
        """Disk space that a keeper holds back, so that it can say why it stopped when the disk is full."""
        self.socket = f"{self.folder}/socket"
        self.terminal = f"{self.folder}/terminal"
        """The socket on which `crew attach` offers its pty."""
        self.run_path = f"{self.folder}/run.json"
        """Exists while the project's run line runs for it."""
        self.removal_mark = f"{self.folder}/removing"
        """Its removal has begun. A link names its place in the archive, and an empty file means that it gets none."""

    def sent_files(self, spec: Spec) -> str | None:
        """Holds the files that another machine has sent for its checkout."""
        return f"{self.places.data}/parcels/{spec.ticket}" if spec.ticket else None

    def exists(self) -> bool:
        return os.path.exists(self.spec_path)

    def spec(self) -> Spec:
        spec = files.load(self.spec_path, Spec)
        if spec is None:
            raise CrewError(f"{self.spec_path} is damaged.", suggest("rm --force", self.name, "Remove the worker"))
        if spec.format > FORMAT:
            raise CrewError(f"Worker {self.name} was stored by a newer crew (format {spec.format}).", "Upgrade crew.")
        return spec

    def profile(self) -> Profile | None:
        """The profile of its latest launch."""
        return files.load(self.profile_path, Profile)

    def inbox(self) -> tuple[Message, ...] | None:
        return files.load(self.inbox_path, tuple[Message, ...])

    def flags(self) -> list[Flag]:
        return files.load(self.flags_path, list[Flag]) or []

    def reviewed(self) -> set[int]:
        marks = files.read_lines(self.reviewed_path)
        return {int(number) for mark in marks for number in mark.split() if number.isdecimal()}

    def mark_reviewed(self, ids: list[int]) -> None:
        """This and the allowed hosts are the files that clients write."""
        files.append_line(self.reviewed_path, " ".join(map(str, ids)))

    def allowed_hosts(self) -> list[str]:
        return files.read_lines(f"{self.folder}/allowed-hosts")

    def allow_host(self, entry: str) -> None:
        """Each of the worker's sandboxes reads this before it refuses a connection."""
        files.append_line(f"{self.folder}/allowed-hosts", entry)

    def forget_allowed_hosts(self) -> None:
        files.remove(f"{self.folder}/allowed-hosts")

    def stored_status(self) -> Status | None:
        """As it was last written. Whether its keeper still lives is for `keeper.liveness` to say."""
        status = files.load(self.status_path, Status)
        if status:
            return status
        try:
            created = os.path.getmtime(self.spec_path)
        except OSError:
            return None
        spec = files.load(self.spec_path, Spec) or Spec(name=self.name, folder="")
        status = Status.of(spec, "starting", created)
        status.count_flags(self.flags())
        return status

    def lock(self, patience: float = 0.5) -> int | None:
        """A descriptor that holds the lock, or None if another has it. Readers take it for a moment, hence patience."""
        deadline = time.monotonic() + patience
        while True:
            lock = try_lock(self.lock_path)
            if lock is not None or time.monotonic() >= deadline:
                return lock
            time.sleep(0.01)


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
        record = self.record(name)
        if _NAME.fullmatch(name) and record.exists():
            return record
        import difflib
        import glob

        if _NAME.fullmatch(name) and glob.glob(f"{glob.escape(self.places.data)}/archive/{name}@*/record"):
            back = suggest("restore", name, "It was removed. To bring it back")
            raise CrewError(f"There is no worker named {name!r}.", back)
        close = difflib.get_close_matches(name, self.names(), n=1)
        fix = Suggestion("Did you mean ", close[0], "?") if close else "Run: crew list"
        raise CrewError(f"There is no worker named {name!r}.", fix)

    def names(self) -> list[str]:
        try:
            return os.listdir(self.workers)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def has_checkout(self, name: str) -> bool:
        """Whether there is a worker of that name, with a checkout or waiting for one."""
        spec = files.load(self.record(name).spec_path, Spec) if _NAME.fullmatch(name) else None
        return bool(spec and spec.wants_checkout)

    def claim_session(self, session_id: str, name: str) -> bool:
        """A transcript appears only with the first prompt, so its absence does not show that an id is free."""
        claims = f"{self.places.data}/sessions"
        files.make_private_folder(claims)
        try:
            os.symlink(name, f"{claims}/{session_id}")
        except FileExistsError:
            return os.readlink(f"{claims}/{session_id}") == name
        return True

    def owner_of(self, session_id: str) -> str | None:
        with suppress(OSError):
            return os.readlink(f"{self.places.data}/sessions/{session_id}")
        return None

    def release_sessions(self, name: str) -> None:
        claims = f"{self.places.data}/sessions"
        for session_id in os.listdir(claims) if os.path.isdir(claims) else ():
            if self.owner_of(session_id) == name:
                with suppress(OSError):
                    os.unlink(f"{claims}/{session_id}")
