"""The list of workers."""

import os
from collections.abc import Callable, Iterable

from confine.model.shown import Worker
from tui.look import cells, words
from tui.look.tones import Span, Tone
from tui.widgets.table import Column, Heading, Table

_LEAST_ACTIVITY = 17


class WorkerTable(Table[Worker]):
    def __init__(self, abbreviate: Callable[[str], str]) -> None:
        super().__init__([], lambda worker: worker.name, "No worker matches. Esc clears the filter.")
        self.by_repository = False
        self.wanted = ""
        self._abbreviate = abbreviate
        self._shown: object = None

    def show_workers(self, workers: dict[str, Worker]) -> None:
        """Oldest first, with each lead's workers, or each repository's, together under a heading."""
        width = self.app.size.width
        shown = (workers, self.by_repository, self.wanted, width)
        if shown == self._shown:  # only the clock has moved
            self.repaint_changes()
            return
        self._shown = shown
        columns = _columns(list(workers.values()), width, self.by_repository)
        if [(each.title, each.width) for each in columns] != [(each.title, each.width) for each in self.columns]:
            self.columns = columns
            self.refresh()
        self.show(self._grouped(worker for worker in workers.values() if _matches(worker, self.wanted)))

    def _grouped(self, workers: Iterable[Worker]) -> list[Worker | Heading]:
        groups: dict[str, list[Worker]] = {"": []}
        for worker in sorted(workers, key=lambda worker: (worker.created, worker.name)):
            by_lead = f"lead {worker.lead}" if worker.lead else ""
            groups.setdefault(self._abbreviate(_place(worker)) if self.by_repository else by_lead, []).append(worker)
        rows: list[Worker | Heading] = []
        for heading, members in groups.items():
            rows += [Heading(heading), *members] if heading else members
        return rows


def _matches(worker: Worker, wanted: str) -> bool:
    if not wanted:
        return True
    said = (worker.name, cells.state(worker)[0], worker.state, worker.work, _place(worker), worker.engine, worker.task)
    text = " ".join(filter(None, (*said, words.doing(worker), "unread" * worker.unread))).casefold()
    return all(word in text for word in wanted.casefold().split())


def _columns(workers: list[Worker], width: int, by_repository: bool) -> list[Column[Worker]]:
    """As many as leave room for the activity, the most useful first. One that would be blank is left out."""

    def fitted(title: str, cell: Callable[[Worker], Span], most: int) -> Column[Worker] | None:
        longest = max((len(cell(worker)[0]) for worker in workers), default=0)
        return Column(title, min(max(longest, len(title)), most), cell) if longest else None

    name = fitted("WORKER", _name, max(width // 5, 12))
    state, activity = Column("STATE", 11, cells.state), Column("ACTIVITY", 0, _activity)
    unread: Column[Worker] = Column("", 1, lambda worker: ("•" if worker.unread else "", "accent"))
    flags, work = fitted("FLAGS", cells.flags, 10), fitted("WORK", cells.work, 9)
    change, url = fitted("CHANGE", cells.change, 13), fitted("URL", _url, 19)
    repository = None if by_repository else fitted("REPO", _repository, max(width // 10, 8))
    pull = fitted("PR", cells.pull_request, 26)
    ended = fitted("ENDED", _ended, 6)
    engine: Column[Worker] = Column("ENGINE", 7, lambda worker: (worker.engine, "dim"))
    profile: Column[Worker] = Column("PROFILE", 10, lambda worker: (worker.profile, "dim"))
    worked, cost = Column("TIME", 6, cells.worked, right=True), Column("COST", 6, cells.cost, right=True)
    context = Column("CTX", 4, _context, right=True)

    chosen = list(filter(None, (unread, name, state, flags, work, activity)))
    spare = width - 2 - sum(column.width + 1 for column in chosen)
    essential, rest = (url, change, cost, repository, ended), (worked, context)
    for group, kept in (((pull,), 6), (essential, _LEAST_ACTIVITY), (rest, 24), ((engine, profile), 56)):
        for column in group:
            if column and spare - column.width - 1 >= kept:
                chosen.append(column)
                spare -= column.width + 1
    order = (unread, name, state, flags, work, pull, change, repository, engine, profile, activity)
    return [column for column in (*order, url, ended, worked, cost, context) if column and column in chosen]


def _place(worker: Worker) -> str:
    return worker.repository or worker.folder


def _name(worker: Worker) -> Span:
    return ("  " if worker.lead else "") + worker.name, "strong"


def _repository(worker: Worker) -> Span:
    return os.path.basename(_place(worker)), "dim"


def _url(worker: Worker) -> Span:
    urls = worker.urls
    if not urls:
        return "run" if worker.serving else "", "accent"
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
        return f"{used // 1000}k" if used else "", "dim"
    return f"{min(used / window, 1):.0%}", "warn" if used > 0.8 * window else "dim"
