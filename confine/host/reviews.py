"""The part of `Host` with which a person looks over what workers did: their flags, and their work."""

from abc import ABC, abstractmethod

from confine.model.advice import Allowance, ProjectAllowance
from confine.model.changes import ChangedFile, Changes, Landing, Line, Marks, Overview, Repository, Spot
from confine.model.shown import Review
from confine.model.status import Status


class Reviews(ABC):
    # Flags

    @abstractmethod
    def flags(self, name: str) -> Review: ...

    @abstractmethod
    def mark_reviewed(self, name: str, flag_ids: list[int]) -> None: ...

    @abstractmethod
    def propose_allowance(self, name: str, flag_id: int) -> Allowance:
        """The narrowest change that gets a worker past a flag. Changes nothing."""

    @abstractmethod
    def allow(self, allowance: Allowance, *, for_project: bool = False) -> Status:
        """Stop the worker, and resume it with the allowance. With `for_project`, new workers there get it too."""

    @abstractmethod
    def project_allowances(self) -> list[ProjectAllowance]: ...

    @abstractmethod
    def withdraw(self, allowance: ProjectAllowance) -> None:
        """Workers that already have it keep it."""

    # Reading a change

    @abstractmethod
    def overview(self, name: str, *, fresh: bool = False, since: str | None = None) -> Overview:
        """As it stood when the checkout was last read, unless it has to be `fresh`. `since` is an earlier version."""

    @abstractmethod
    def changed_files(self, name: str, version: str, start: int, count: int) -> list[ChangedFile]:
        """Conflicts come first, and then the files that the user's tools will run."""

    @abstractmethod
    def changed_lines(self, name: str, version: str, start: Spot, count: int) -> list[Line]: ...

    @abstractmethod
    def search_change(self, name: str, version: str, text: str, after: Spot) -> Spot | None:
        """The next line or path that holds `text`, going round at the end."""

    @abstractmethod
    def marks(self, name: str) -> Marks: ...

    @abstractmethod
    def set_marks(self, name: str, marks: Marks) -> None: ...

    # Work in checkouts

    @abstractmethod
    def changes(self, name: str, *, with_patches: bool = True) -> Changes:
        """What a merge would bring."""

    @abstractmethod
    def land(self, name: str, how: Landing | None = None) -> str:
        """Merge a worker's work into the current branch. Returns what happened, in words, as the next three do."""

    @abstractmethod
    def update(self, name: str) -> str:
        """Bring the current branch into the checkout. A conflict goes to the worker as a message."""

    @abstractmethod
    def branch(self, name: str, branch: str | None = None) -> str:
        """Put the work on a local branch."""

    @abstractmethod
    def pull_request(self, name: str, *, force: bool = False) -> str:
        """Push that branch, and open a pull request."""

    @abstractmethod
    def repository_at(self, folder: str) -> Repository | None:
        """The repository that a checkout would be made from, if this folder can have one."""

    @abstractmethod
    def editor_argv(self, name: str, path: str = "", line: int = 0) -> list[str]:
        """What a client runs for the user's editor: on the worker's folder, or on a path in its checkout."""

    # What a client remembers

    @abstractmethod
    def mark_read(self, name: str, finished: float) -> None:
        """A person has seen what the worker finished at this time."""

    @abstractmethod
    def preference(self, key: str) -> str | None:
        """A client's own setting, which the host only keeps."""

    @abstractmethod
    def set_preference(self, key: str, value: str) -> None: ...
