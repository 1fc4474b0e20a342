"""The part of `Host` with which a person looks over what workers did: their flags, and their work."""

from abc import ABC, abstractmethod

from confine.model.advice import Allowance
from confine.model.changes import Changes, Landing
from confine.model.review import Review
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
    def allow(self, allowance: Allowance) -> Status:
        """Stop the worker, and resume it with the allowance."""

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

    # What a client remembers

    @abstractmethod
    def preference(self, key: str) -> str | None:
        """A client's own setting, which the host only keeps."""

    @abstractmethod
    def set_preference(self, key: str, value: str) -> None: ...
