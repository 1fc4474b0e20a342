"""The work in a checkout, as a client is shown it."""

from msgspec import Struct


class Changes(Struct, frozen=True):
    branch: str
    merged: bool
    commits: list[str]
    committed: str
    uncommitted: str
    untracked: str

    def sections(self) -> list[tuple[str, str]]:
        """The parts that are not empty, with titles."""
        parts = {"Commits": "\n".join(self.commits), "Committed": self.committed}
        parts |= {"Uncommitted": self.uncommitted, "Untracked": self.untracked}
        return [(title, text) for title, text in parts.items() if text]
