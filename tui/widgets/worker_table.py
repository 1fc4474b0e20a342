"""The list of workers."""

import os
from collections.abc import Callable, Iterable

from confine.model.shown import Worker
from tui.board import Board
from tui.look import cells, words
from tui.look.tones import Span, Tone
from tui.widgets.table import Column, Heading, Table

_LEAST_ACTIVITY = 20


class WorkerTable(Table[Worker]):
    def __init__(self, board: Board) -> None:
        super().__init__([], lambda worker: worker.name, "No worker matches. Esc clears the filter.")
        self.by_repository = board.preferences.get("grouping") == "repository"
        self.wanted = ""
        self._board = board
        self._shown: object = None

    def show_workers(self) -> None:
        """Oldest first, with each lead's workers, or each repository's, together under a heading."""
        width, workers = self.app.size.width, self._board.workers
        shown = (workers, self.by_repository, self.wanted, width)
        if shown == self._shown:  # only the clock has moved
            self.repaint_changes()
            return
        self._shown = shown
        columns = _columns(list(workers.values()), width, self.by_repository, Column("", 1, self._mark))
        if [(each.title, each.width) for each in columns] != [(each.title, each.width) for each in self.columns]:
            self.columns = columns
            self.refresh()
        self.show(self._grouped(worker for worker in workers.values() if _matches(worker, self.wanted)))

    def _mark(self, worker: Worker) -> Span:
        return ("-", "dim") if self._board.is_put_off(worker) else ("•" * worker.unread, "accent")

    def _grouped(self, workers: Iterable[Worker]) -> list[Worker | Heading]:
        groups: dict[str, list[Worker]] = {"": []}
        for worker in sorted(workers, key=lambda worker: (worker.created, worker.name)):
            by_lead = f"lead {worker.lead}" if worker.lead else ""
            heading = self._board.machine.abbreviate(_place(worker)) if self.by_repository else by_lead
            groups.setdefault(heading, []).append(worker)
        rows: list[Worker | Heading] = []
        for heading, members in groups.items():
            rows += [Heading(heading), *members] if heading else members
        return rows


def _matches(worker: Worker, wanted: str) -> bool:
    if not wanted:
        return True
    said = (
        worker.name,
        cells.state(worker)[0],
        worker.state,
        words.work_word(worker),
        _place(worker),
        worker.engine,
        worker.task,
    )
    text = " ".join(filter(None, (*said, words.doing(worker), "unread" * worker.unread))).casefold()
    return all(word in text for word in wanted.casefold().split())


def _columns(workers: list[Worker], width: int, by_repository: bool, mark: Column[Worker]) -> list[Column[Worker]]:
    """As many as leave room for the activity, the most useful first. One that would be blank is left out."""

    def fitted(title: str, cell: Callable[[Worker], Span], most: int, *, right: bool = False) -> Column[Worker] | None:
        longest = max((len(cell(worker)[0]) for worker in workers), default=0)
        return Column(title, min(max(longest, len(title)), most), cell, right=right) if longest else None

    def differing(title: str, text: Callable[[Worker], str]) -> Column[Worker] | None:
        return fitted(title, lambda worker: (text(worker), "dim"), 16) if len(set(map(text, workers))) > 1 else None

    name, activity = fitted("WORKER", _name, max(width // 5, 12)), Column("ACTIVITY", 0, _activity)
    state = Column("STATE", 14 if any(worker.check == "failed" for worker in workers) else 11, cells.state)
    flags, work = fitted("FLAGS", cells.flags, 10), fitted("WORK", cells.work, 10)
    engine = fitted("ENGINE", lambda worker: (worker.engine, "dim"), 8)
    change, url = fitted("CHANGE", cells.change, 13), fitted("URL", _url, 19)
    repository = None if by_repository else differing("REPO", lambda worker: os.path.basename(_place(worker)))
    profile = differing("PROFILE", lambda worker: worker.profile)
    pull, ended = fitted("PR", cells.pull_request, 26), fitted("ENDED", _ended, 6)
    cost, tokens = fitted("COST", cells.cost, 8, right=True), fitted("TOKENS", cells.tokens, 6, right=True)
    worked, context = Column("TIME", 6, cells.worked, right=True), fitted("CONTEXT", _context, 7, right=True)

    chosen = list(filter(None, (mark, name, state, flags, work, activity)))
    spare = width - 2 - sum(column.width + 1 for column in chosen)
    essential, rest = (url, cost, tokens, change, repository), (ended, worked, context, profile)
    for group, kept in (((pull, engine), 6), (essential, _LEAST_ACTIVITY), (rest, 2 * _LEAST_ACTIVITY)):
        for column in group:
            if column and spare - column.width - 1 >= kept:
                chosen.append(column)
                spare -= column.width + 1
    order = (mark, name, state, flags, work, pull, change, repository, engine, profile, activity)
    return [column for column in (*order, url, ended, worked, cost, tokens, context) if column and column in chosen]


def _place(worker: Worker) -> str:
    return worker.repository or worker.folder


def _name(worker: Worker) -> Span:
    return ("  " if worker.lead else "") + worker.name, "strong"


def _url(worker: Worker) -> Span:
    urls = worker.urls
    if not urls:
        return "starting" if worker.serving else "", "accent"
    return urls[0].removeprefix("http://") + (f" +{len(urls) - 1}" if urls[1:] else ""), "accent"


def _ended(worker: Worker) -> Span:
    finished = worker.finished
    return words.short_clock(finished) if finished else "", "accent" if worker.unread else "dim"


def _activity(worker: Worker) -> Span:
    is_active = worker.is_busy or (worker.is_live and worker.background)
    tone: Tone = "warn" if worker.asks or (worker.detail and not worker.held) else "plain" if is_active else "dim"
    return words.doing(worker), tone


def _context(worker: Worker) -> Span:
    used, window = worker.context_used, worker.context_window
    if not window:  # the window's size comes only with the end of the first turn
        return "", "dim"
    return f"{min(used / window, 1):.0%}", "warn" if used > 0.8 * window else "dim"
