"""Pull requests, as a client asks for them and is shown them."""

from typing import Literal

from msgspec import Struct

from confine.model.errors import CrewError

LONGEST_TITLE, LONGEST_BODY = 256, 65_536
"""GitHub's limits."""

PullState = Literal["open", "draft", "merged", "closed"]
CiState = Literal["pending", "passed", "failed"]
ReviewState = Literal["required", "approved", "changes_requested"]


class Proposal(Struct, frozen=True):
    """What a pull request is to say. With None, a new one gets crew's wording, and an open one keeps its own."""

    title: str | None = None
    body: str | None = None
    draft: bool = False

    def check(self) -> None:
        title, body = self.title, self.body or ""
        if title is not None and not (title.strip() and title.isprintable() and len(title) <= LONGEST_TITLE):
            raise CrewError("That can't be a title.", f"Write one line of 1 to {LONGEST_TITLE} characters.")
        if "\0" in body or len(body.encode(errors="replace")) > LONGEST_BODY:
            raise CrewError("The body is too long, or holds a NUL.", f"Write at most {LONGEST_BODY:,} bytes of text.")


class PullStatus(Struct, frozen=True, kw_only=True):
    """How a pull request stood when the forge was last asked."""

    number: int
    url: str
    state: PullState
    ci: CiState | None = None
    review: ReviewState | None = None
    comments: int = 0
    """How many review threads are not resolved."""
    conflicts: bool = False
    """With the branch that it is for."""
    checked: float | None = None
    problem: str | None = None
    """Why the last question got no answer, with the fix."""

    @property
    def is_open(self) -> bool:
        return self.state in ("open", "draft")

    @property
    def has_feedback(self) -> bool:
        return self.is_open and (self.ci == "failed" or self.review == "changes_requested" or self.comments > 0)


class FeedbackSent(Struct, frozen=True):
    """With no runs and no comments, nothing was sent."""

    worker: str
    number: int
    runs: int
    comments: int
    left_out: int = 0
    """Of those, how many did not fit in the message."""
