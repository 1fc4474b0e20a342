"""The summary at the top of every screen, the tabs, and the keys at the bottom."""

from collections import Counter

from confine.model.events import State
from confine.model.shown import Worker
from tui.board import Board
from tui.look import cells, words
from tui.look.tones import STATES, Span
from tui.widgets.toned import Bar, Parts, spans_width

_GAP: Span = ("  ", "plain")


class Summary(Bar):
    def __init__(self, board: Board) -> None:
        super().__init__()
        self._board = board

    def parts(self, width: int) -> Parts:
        """As the width shrinks the words go, and the marks and numbers stay. Those for what needs a person go last."""
        for state_detail, total_detail in ((3, 3), (3, 1), (2, 1), (2, 0), (1, 1), (0, 0)):
            left, right = self._states(state_detail), self._totals(total_detail)
            if (spare := width - sum(spans_width(spans) for spans, _ in left + right)) >= 0:
                break
        return [*left, ([(" " * spare, "plain")], None), *right]

    def _states(self, detail: int) -> Parts:
        counts = Counter(_counted_as(worker) for worker in self._board.everyone if not worker.stale_since)
        parts: Parts = [([(" crew", "strong"), _GAP], None)]
        for state, (label, tone) in STATES.items():
            if count := counts[state]:
                mark, _, word = label.partition(" ")
                spelt = detail == 3 or (detail == 2 and state in ("needs_input", "failed"))
                text = f"{mark} {count} {word}" if spelt else f"{mark}{count}"
                parts.append(
                    ([(text, tone), _GAP if spelt else (" ", "plain")], "answer" if state == "needs_input" else None)
                )
        if stale := len(self._board.workers) - counts.total():
            parts.append(([(f"{stale} stale", "warn"), _GAP], None))
        works = Counter(worker.work for worker in self._board.everyone if not worker.is_busy)
        for work in ("ready", "conflicts") if detail > 1 else ():
            if works[work]:
                parts.append(([(f"{works[work]} {work}", cells.WORK_TONES[work]), _GAP], "next"))
        return parts

    def _totals(self, detail: int) -> Parts:
        board = self._board
        high = sum(worker.unreviewed_high for worker in board.workers.values())
        low = sum(worker.unreviewed for worker in board.workers.values()) - high
        count = (f"{high or ''}?" if board.problems else str(high)) + (f" ▫ {low}" if low else "")
        flags: Span = (f"⚑ {count}" + (" to review" if detail > 1 else ""), "alarm" if high else "dim")
        projects = board.projects
        protected = "?" if projects is None or board.projects_problem else f"{sum(map(len, projects.values())):,}"
        health: Span = ("monitors ok" if detail else "ok", "good")
        absent = [host for host in board.hosts.values() if host.state != "connected"]
        lost = [host.host for host in absent if host.state == "lost"]
        if lost:
            health = (f"{lost[0] if len(lost) == 1 else f'{len(lost)} hosts'} down", "attention")
        elif absent:
            health = ("connecting", "warn")
        elif board.problems:
            health = ("monitor unavailable" if detail else "no monitor", "attention")
        elif board.is_polling:
            health = ("polling files", "warn")
        return [
            ([(words.money(board.spent_today) + " today" * bool(detail), "plain"), _GAP], None),
            ([flags, _GAP], "app.open('flags')"),
            ([(f"{protected} protected", "dim"), _GAP] if detail else [], "app.open('projects')"),
            ([health, (" ", "plain")], None),
        ]


def _counted_as(worker: Worker) -> State:
    return "failed" if worker.state == "done" and worker.check == "failed" else worker.state


class Line(Bar):
    """Spans that its owner sets."""

    DEFAULT_CSS = "Line { height: 1; }"

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._spans: list[Span] = []

    def show(self, spans: list[Span]) -> None:
        self._spans = spans
        self.update()

    def parts(self, width: int) -> Parts:
        return [(self._spans, None)]


class Tabs(Bar):
    def __init__(self, names: list[str]) -> None:
        super().__init__()
        self.names = names
        self.active = names[0]
        self.aside: list[Span] = []

    def parts(self, width: int) -> Parts:
        parts: Parts = [
            (
                [(f"{number} ", "dim"), (f"[{name}]", "accent") if name == self.active else (name, "dim"), _GAP],
                f"tab('{name}')",
            )
            for number, name in enumerate(self.names, 1)
        ]
        spare = width - sum(spans_width(spans) for spans, _ in parts) - spans_width(self.aside)
        return [*parts, ([(" " * spare, "plain")], None), (self.aside, "follow")]


class Keys(Bar):
    """Only the keys that apply now. Those for help and for leaving are never the ones dropped."""

    def parts(self, width: int) -> Parts:
        shown = {a.binding.action: a.binding for a in reversed(self.screen.active_bindings.values()) if a.binding.show}
        parts: Parts = [
            ([(f" {self.app.get_key_display(binding)}", "accent"), (f" {binding.description} ", "dim")], action)
            for action, binding in reversed(shown.items())
        ]
        last = [part for part in parts if part[1] in ("back", "help", "quit")]
        first = [part for part in parts if part not in last]
        while first and sum(spans_width(spans) for spans, _ in first + last) > width:
            first.pop()
        return first + last
