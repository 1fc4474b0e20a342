"""Runs the user's `gh` outside any sandbox, in an empty folder, and with the guards that crew's own git has."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from confine import files
from confine.model.credentials import without_logins
from confine.model.errors import CrewError
from confine.model.text import one_line
from confine.policy import programs
from confine.policy.git import Git, Stream
from confine.policy.places import Places

PAGE = "pageInfo { hasNextPage endCursor }"
_NEEDS_SIGN_IN = 4
_MOST_PAGES = 30
_SHORTEST_HOLD, _LONGEST_HOLD = 60, 3600
_RESERVE = 100
"""So much of the hour's allowance is left for the user's own commands."""
_CHANGES_OUTPUT = ("GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", "DEBUG")
_QUIET = {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1", "NO_COLOR": "1"}
T = TypeVar("T")
Done = subprocess.CompletedProcess[str]


class Shape(Struct, frozen=True, rename="camel"):
    """A part of one of GitHub's answers."""


class _PageInfo(Shape, frozen=True):
    has_next_page: bool = False
    end_cursor: str | None = None


class Connection(Shape, frozen=True):
    """One page of a list. A node that the user may not see is null."""

    nodes: list[Any] = []
    page_info: _PageInfo = _PageInfo()


class _Allowance(Struct, frozen=True):
    """Stored for each host, so that every crew process keeps to it."""

    no_requests_until: float = 0.0
    no_polls_until: float = 0.0


class Gh:
    def __init__(self, places: Places, git: Git | None = None, timeout: float = 120) -> None:
        """`git` is that of the repository which a command is about. Requests to the API need none."""
        program = programs.find(places, "gh")
        if program is None:
            fix = "Install it from https://cli.github.com, then run: gh auth login"
            raise CrewError("gh, GitHub's command, is not installed.", fix)
        self._places, self._program, self._timeout = places, program, timeout
        self._git = git or Git(places, "/", own_config=True).away()

    def run(self, *arguments: str, stdout: Stream | None = None) -> Done:
        env = {key: value for key, value in self._git.environment().items() if key not in _CHANGES_OUTPUT}
        try:
            return subprocess.run(
                [self._program, *arguments],
                cwd=self._git.folder,
                env=env | _QUIET,
                stdin=subprocess.DEVNULL,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                timeout=self._timeout,
            )
        except subprocess.TimeoutExpired:
            raise CrewError("gh did not answer.", "Check the network, and: gh auth status") from None

    def query(self, host: str, query: str, **variables: object) -> dict[str, Any]:
        """The data of a GraphQL answer. A part that failed is null in it, unless all of them did."""
        self.check_may_ask(host)
        with tempfile.NamedTemporaryFile(dir=self._places.data, buffering=0) as request:
            request.write(json.dumps({"query": query, "variables": variables}).encode())
            done = self.run("api", "--hostname", host, "--include", "graphql", "--input", request.name)
        head, _, body = done.stdout.partition("\n\n")
        self._note_allowance(host, head, done)
        data = (files.decode(body.encode(), dict[str, Any]) or {}).get("data")
        if not isinstance(data, dict) or not any(data.values()):
            if done.returncode:
                self.check_may_ask(host)
            raise failure(done)
        return data

    def pages(self, host: str, query: str, path: tuple[str, ...], kind: type[T], **variables: object) -> Iterator[T]:
        """Each node of the list at `path`, which passes through the first node of any other. The cursor is `$after`."""
        for _ in range(_MOST_PAGES):
            found: Any = self.query(host, query, **variables)
            for key in path:
                found = found["nodes"][0] if isinstance(found, dict) and found.get("nodes") else found
                found = found.get(key) if isinstance(found, dict) else None
            page = shaped(found or {}, Connection)
            yield from nodes_of(page, kind)
            if not page.page_info.has_next_page:
                return
            variables["after"] = page.page_info.end_cursor

    def end_of(self, host: str, path: str, most: int) -> str:
        """The last `most` bytes of a text, which may be very large."""
        self.check_may_ask(host)
        request = ("api", "--hostname", host, path)
        with tempfile.TemporaryFile(dir=self._places.data) as text:
            # From 2.97 on, gh withholds a text with colours unless it gets this flag. Earlier ones reject the flag.
            done = self.run(*request, "--allow-escape-sequences", stdout=text)
            if "unknown flag" in done.stderr:
                done = self.run(*request, stdout=text)
            if done.returncode:
                self._note_allowance(host, "", done)
                raise failure(done)
            text.seek(max(text.seek(0, os.SEEK_END) - most, 0))
            return text.read().decode(errors="replace")

    def check_may_ask(self, host: str) -> None:
        until = _allowance(self._places, host).no_requests_until
        if time.time() < until:
            when = time.strftime("%H:%M", time.localtime(until + 59))
            raise CrewError(f"Your rate limit on {host} is used up.", f"crew asks nothing more there until {when}.")

    def _note_allowance(self, host: str, head: str, done: Done) -> None:
        """GraphQL says that a limit is reached with the status 200, and a secondary limit may name no time."""
        numbers = {name.lower(): int(value) for name, value in re.findall(r"(?m)^([\w-]+): (\d{1,12})$", head)}
        now, left = time.time(), numbers.get("x-ratelimit-remaining", _RESERVE)
        reset = min(numbers.get("x-ratelimit-reset", 0), now + _LONGEST_HOLD)
        until = reset if left == 0 else 0.0
        if done.returncode and ("retry-after" in numbers or re.search(r"(?i)rate limit|HTTP 429", done.stderr)):
            until = max(until, now + min(numbers.get("retry-after", _SHORTEST_HOLD), _LONGEST_HOLD))
        if until or left < _RESERVE:
            files.make_private_folder(os.path.dirname(_allowance_path(self._places, host)))
            files.save(_allowance_path(self._places, host), _Allowance(until, reset if left < _RESERVE else until))


def may_poll(places: Places, host: str) -> bool:
    allowance = _allowance(places, host)
    return time.time() >= max(allowance.no_polls_until, allowance.no_requests_until)


def failure(done: Done) -> CrewError:
    said = re.sub(r"(?m)^Warning: \d+ uncommitted.*", "", done.stderr)  # of the empty folder in which it runs
    said = one_line(" ".join(without_logins(said).split()).removeprefix("gh: "), 400)
    if "none of the git remotes" in said:
        fix = "crew knows no other forge. For GitHub Enterprise, run: gh auth login --hostname HOST"
        return CrewError("No remote of this repository is on a GitHub host that gh knows.", fix)
    if "no git remotes" in said:
        return CrewError("This repository has no remote.", "Add one: git remote add origin URL")
    if done.returncode == _NEEDS_SIGN_IN or "HTTP 401" in said:
        return CrewError("gh is not signed in to GitHub.", "Run: gh auth login")
    return CrewError(f"gh failed: {said.rstrip('.') or 'it gave no answer'}.", "Mend that, then try again.")


def shaped(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        reason = f"GitHub's answer is not what crew expects: {one_line(str(error), 200)}."
        raise CrewError(reason, "Upgrade gh and crew.") from None


def nodes_of(page: Connection | None, kind: type[T]) -> list[T]:
    return [shaped(node, kind) for node in page.nodes if node] if page else []


def _allowance(places: Places, host: str) -> _Allowance:
    return files.load(_allowance_path(places, host), _Allowance) or _Allowance()


def _allowance_path(places: Places, host: str) -> str:
    return f"{places.data}/rate-limits/{host}"
