"""Opens the pull request for a branch that has been pushed, or brings an open one up to date."""

import re
from typing import NamedTuple

from msgspec import structs

from confine.model.changes import PullRequest
from confine.model.errors import CrewError
from confine.model.forge import Proposal, PullStatus
from confine.model.text import one_line
from confine.policy.places import Places
from confine.workspace.forge import polling
from confine.workspace.forge.gh import Gh, failure
from confine.workspace.tracking import Tracked

_URL = re.compile(r"https?://(\w[\w.-]*)/(\w[\w.-]*/[\w.-]+)/pull/(\d{1,9})", re.ASCII)
_EDIT = """mutation Edit($input: UpdatePullRequestInput!) { updatePullRequest(input: $input) { clientMutationId } }"""
_TO_DRAFT = """mutation ToDraft($input: ConvertPullRequestToDraftInput!) {
convertPullRequestToDraft(input: $input) { clientMutationId } }"""


class Pushed(NamedTuple):
    branch: str
    base: str | None
    tip: str
    work_ids: tuple[str, ...]


def propose(places: Places, gh: Gh, private: str, pushed: Pushed, asked: Proposal, wording: Proposal) -> PullRequest:
    """`wording` stands in for what was not `asked`, if the pull request is new."""

    def with_push(tracked: Tracked | None) -> Tracked | None:
        return tracked and structs.replace(tracked, pushed=pushed.tip, work_ids=pushed.work_ids, due=0.0, pause=0.0)

    def following(url: re.Match[str], earlier: Tracked | None) -> Tracked | None:
        if earlier and earlier.status.url == url[0]:
            return earlier
        status = PullStatus(number=int(url[3]), url=url[0], state="draft" if asked.draft and is_new else "open")
        merged = earlier.merged if earlier else ()
        return with_push(Tracked(status=status, host=url[1], repository=url[2], carried=pushed.tip, merged=merged))

    try:
        polling.change(places, private, with_push)
        tracked = polling.refresh(places, private)
        if tracked and tracked.status.is_open and not tracked.status.problem:
            address, is_new = tracked.status.url, False
        else:
            if tracked:
                gh.check_may_ask(tracked.host)
            address, is_new = _create(gh, pushed, asked, wording)
            if url := _URL.fullmatch(address):
                polling.change(places, private, lambda earlier: following(url, earlier))
            tracked = polling.refresh(places, private) if url else None
        if not is_new and asked != Proposal():
            _edit(gh, tracked, asked)
            polling.refresh(places, private)
    except CrewError as error:
        raise CrewError(f"{pushed.branch} is pushed. {error.reason}", error.fix) from None
    return PullRequest(address, is_new)


def _create(gh: Gh, pushed: Pushed, asked: Proposal, wording: Proposal) -> tuple[str, bool]:
    """Returns its address, and whether it is new."""
    title, body = asked.title or wording.title or pushed.branch, wording.body if asked.body is None else asked.body
    where = ["--head", pushed.branch, *(["--base", pushed.base] if pushed.base else [])]
    done = gh.run("pr", "create", *where, "--title", title, "--body", body or "", *["--draft"] * asked.draft)
    if done.returncode and "already exists" not in done.stderr:
        raise failure(done)
    # Either way, the address is the last thing that gh prints.
    printed = (done.stderr if done.returncode else done.stdout).split()
    return one_line("".join(printed[-1:])), not done.returncode


def _edit(gh: Gh, tracked: Tracked | None, asked: Proposal) -> None:
    if tracked is None or not tracked.node:
        why = (tracked and tracked.status.problem) or "Change it on the forge."
        raise CrewError("Its pull request could not be edited.", why)
    texts = {key: text for key, text in (("title", asked.title), ("body", asked.body)) if text is not None}
    if texts:
        gh.query(tracked.host, _EDIT, input={"pullRequestId": tracked.node, **texts})
    if asked.draft and tracked.status.state != "draft":
        gh.query(tracked.host, _TO_DRAFT, input={"pullRequestId": tracked.node})
