"""The part of `Host` that goes into a worker: its agent's own interface, a shell, and the project's run line."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from confine.model.status import Status


class Visits(ABC):
    @abstractmethod
    def attach_argv(self, name: str, *, interrupt: bool = False) -> list[str]:
        """What a client runs on its terminal for the agent's own interface. Unless `interrupt`, a busy worker asks."""

    @abstractmethod
    def shell_argv(self, name: str, command: Sequence[str] = ()) -> list[str]:
        """What a client runs on its terminal for a confined shell, or `command`, in the worker's folder."""

    @abstractmethod
    def browse(self, url: str) -> bool:
        """Open one of a worker's `urls` on this machine. Returns whether there is a browser here."""

    @abstractmethod
    def run(self, name: str) -> Status:
        """Start the project's run line in the worker's folder, confined. It goes on until it is stopped."""

    @abstractmethod
    def stop_run(self, name: str) -> Status: ...

    @abstractmethod
    def run_output(self, name: str) -> str:
        """The end of what its run line last printed."""
