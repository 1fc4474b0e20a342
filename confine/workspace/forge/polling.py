"""Asks how pull requests stand: one request for a repository's, and less often while nothing changes."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from confine import files
from confine.locks import turn
from confine.model.errors import CrewError
from confine.model.forge import CiState, PullState, ReviewState
from confine.policy.places import Places
from confine.workspace import tracking
from confine.workspace.forge.gh import PAGE, Connection, Gh, Shape, may_poll, nodes_of, shaped
from confine.workspace.tracking import Tracked

_FIRST_PAUSE, _LONGEST_IN_CI, _LONGEST_PAUSE = 30.0, 120.0, 600.0
_PATIENCE = 15.0
_BATCH = 25
_FIELDS = f"""id state isDraft headRefOid mergeable reviewDecision
commits(last: 1) {{ nodes {{ commit {{ statusCheckRollup {{ state }} }} }} }}
latestOpinionatedReviews(first: 100, writersOnly: true) {{ nodes {{ state }} }}
reviewThreads(first: 100) {{ {PAGE} nodes {{ isResolved }} }}"""
_STATES: dict[str, PullState] = {"MERGED": "merged", "CLOSED": "closed"}
_CI: dict[str, CiState] = {"SUCCESS": "passed", "FAILURE": "failed", "ERROR": "failed"}
_REVIEWS: dict[str, ReviewState] = {
    "CHANGES_REQUESTED": "changes_requested", "APPROVED": "approved", "REVIEW_REQUIRED": "required",
}  # fmt: skip
T = TypeVar("T")


class _State(Shape, frozen=True):
    state: str


class _Thread(Shape, frozen=True):
    is_resolved: bool


class _Commit(Shape, frozen=True):
    status_check_rollup: _State | None = None


class _PullCommit(Shape, frozen=True):
    commit: _Commit


class _Pull(Shape, frozen=True):
    id: str
    state: str
    is_draft: bool
    head_ref_oid: str
    mergeable: str
    review_decision: str | None
    commits: Connection
    latest_opinionated_reviews: Connection | None
    review_threads: Connection


def poll(places: Places, privates: Iterable[str], is_cancelled: Callable[[], bool] = lambda: False) -> None:
    """Ask about the open ones of each repository in which one is due."""
    groups: dict[tuple[str, str], dict[str, Tracked]] = {}
    for private in privates:
        tracked = tracking.read(private)
        if tracked and tracked.status.is_open:
            groups.setdefault((tracked.host, tracked.repository), {})[private] = tracked
    for (host, _), group in groups.items():
        is_due = any(tracked.due <= time.time() for tracked in group.values())
        waiting = iter(group.items())
        while is_due and (batch := dict(itertools.islice(waiting, _BATCH))):
            if may_poll(places, host) and not is_cancelled():
                _ask(places, batch)


def refresh(places: Places, private: str) -> Tracked | None:
    """Ask now, unless it is merged. If there is no answer, its status says why."""
    tracked = tracking.read(private)
    if tracked and tracked.status.state != "merged":
        _ask(places, {private: tracked})
    return tracking.read(private)


def change(places: Places, private: str, how: Callable[[Tracked | None], Tracked | None]) -> None:
    """A dashboard may be polling while a command pushes."""
    with turn(f"{places.data}/turns/pull-requests"):
        if changed := how(tracking.read(private)):
            files.save(tracking.path_of(private), changed)


def listed(
    gh: Gh, tracked: Tracked, path: tuple[str, ...], selection: str, kind: type[T], after: str | None = None
) -> Iterator[T]:
    """Every node of one of a pull request's lists. `selection` takes `$after`, and leads along `path`."""
    query = f"""query Listed($owner: String!, $name: String!, $number: Int!, $after: String) {{
    repository(owner: $owner, name: $name) {{ pullRequest(number: $number) {{ {selection} }} }} }}"""
    owner, name = tracked.repository.split("/")
    where = {"owner": owner, "name": name, "number": tracked.status.number, "after": after}
    return gh.pages(tracked.host, query, ("repository", "pullRequest", *path), kind, **where)


def _ask(places: Places, batch: dict[str, Tracked]) -> None:
    first = next(iter(batch.values()))
    owner, name = first.repository.split("/")
    numbers = sorted({tracked.status.number for tracked in batch.values()})
    each = " ".join(f"n{number}: pullRequest(number: {number}) {{ ...Standing }}" for number in numbers)
    query = f"""query Standings($owner: String!, $name: String!) {{
    repository(owner: $owner, name: $name) {{ {each} }} }} fragment Standing on PullRequest {{ {_FIELDS} }}"""
    answers: dict[str, Tracked] = {}
    problem = CrewError(f"{first.host} does not show it to you.", "Check the sign-in: gh auth status")
    try:
        gh = Gh(places, timeout=_PATIENCE)
        found = shaped(gh.query(first.host, query, owner=owner, name=name).get("repository"), dict[str, Any])
        for private, tracked in batch.items():
            if pull := found.get(f"n{tracked.status.number}"):
                answers[private] = _answered(gh, tracked, shaped(pull, _Pull))
    except (CrewError, OSError) as error:
        problem = CrewError.of(error)
    for private, asked in batch.items():
        unanswered = structs.replace(asked, status=structs.replace(asked.status, problem=problem.with_fix))
        with suppress(OSError):  # the worker has been removed
            change(places, private, partial(_scheduled, asked, answers.get(private, unanswered)))


def _answered(gh: Gh, tracked: Tracked, pull: _Pull) -> Tracked:
    threads, more = nodes_of(pull.review_threads, _Thread), pull.review_threads.page_info
    if more.has_next_page:
        selection = f"reviewThreads(first: 100, after: $after) {{ {PAGE} nodes {{ isResolved }} }}"
        threads += listed(gh, tracked, ("reviewThreads",), selection, _Thread, more.end_cursor)
    rollup = next((node.commit.status_check_rollup for node in nodes_of(pull.commits, _PullCommit)), None)
    # There is a decision only where the repository's rules ask for reviews.
    verdicts = [review.state for review in nodes_of(pull.latest_opinionated_reviews, _State)]
    verdicts = [pull.review_decision] if pull.review_decision else verdicts
    status = structs.replace(
        tracked.status,
        state=_STATES.get(pull.state, "draft" if pull.is_draft else "open"),
        ci=_CI.get(rollup.state, "pending") if rollup else None,
        review=next((review for verdict, review in _REVIEWS.items() if verdict in verdicts), None),
        comments=sum(not thread.is_resolved for thread in threads),
        conflicts=pull.mergeable == "CONFLICTING",
        checked=time.time(),
        problem=None,
    )
    carried = tracked.pushed if status.is_open or pull.head_ref_oid == tracked.pushed else tracked.carried
    merged = (*tracked.merged, carried) if status.state == "merged" and carried else tracked.merged
    return structs.replace(tracked, status=status, node=pull.id, carried=carried, merged=merged)


def _scheduled(asked: Tracked, answer: Tracked, stored: Tracked | None) -> Tracked | None:
    """An answer from before the latest push is dropped."""
    if stored is None or (stored.status.url, stored.pushed) != (asked.status.url, asked.pushed):
        return None
    status = answer.status
    is_news = not status.problem and structs.replace(status, checked=asked.status.checked) != asked.status
    longest = _LONGEST_IN_CI if status.ci == "pending" and not status.problem else _LONGEST_PAUSE
    pause = _FIRST_PAUSE if is_news else min(max(asked.pause * 2, _FIRST_PAUSE), longest)
    return structs.replace(answer, pause=pause, due=time.time() + pause)
