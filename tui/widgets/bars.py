"""The summary at the top of every screen, the tabs, and the keys at the bottom."""

from collections import Counter

from textual.binding import Binding

from confine.model import news
from confine.model.events import PlanLimit, State
from confine.model.shown import Worker
from confine.model.text import one_line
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
        plans = words.plan_limits(self._board.everyone)
        for state_detail, total_detail in ((3, 3), (3, 2 if plans else 1), (2, 2), (2, 1), (2, 0), (1, 1), (0, 0)):
            left, right = self._states(state_detail), [*_plans(plans, total_detail), *self._totals(total_detail)]
            if (spare := width - sum(spans_width(spans) for spans, _ in left + right)) >= 0:
                break
        return [*left, ([(" " * spare, "plain")], None), *right]

    def _states(self, detail: int) -> Parts:
        counts = Counter(_counted_as(worker) for worker in self._board.everyone if not worker.stale_since)
        parts: Parts = [([(" crew", "strong"), _GAP], None)]
        for state, (label, tone) in STATES.items():
            if count := counts[state]:
                mark, _, word = label.partition(" ")
                word = "need you" if state == "needs_input" and count > 1 else word
                spelt = detail == 3 or (detail == 2 and state in ("needs_input", "failed"))
                text = f"{mark} {count} {word}" if spelt else f"{mark}{count}"
                parts.append(
                    ([(text, tone), _GAP if spelt else (" ", "plain")], "answer" if state == "needs_input" else None)
                )
        if stale := len(self._board.workers) - counts.total():
            parts.append(([(f"{stale} stale", "warn"), _GAP], None))
        works = Counter(map(cells.work, self._board.everyone)) if detail > 1 else {}
        for (word, tone), count in sorted(works.items(), reverse=True):
            if word in ("ready", "conflicts"):
                parts.append(([("· ", "dim"), (f"{count} {word} ", tone)], "next"))
        return parts

    def _totals(self, detail: int) -> Parts:
        board = self._board
        high = sum(worker.unreviewed_high for worker in board.workers.values())
        low = sum(worker.unreviewed for worker in board.workers.values()) - high
        count = (f"{high or ''}?" if board.problems else str(high)) + (f" ▫ {low}" if low else "")
        flags: Span = (f"⚑ {count}" + (" to review" if detail > 1 else ""), "alarm" if high else "dim")
        trouble = ""
        absent = [host for host in board.hosts.values() if host.state != "connected"]
        lost = [host.host for host in absent if host.state == "lost"]
        if lost:
            trouble = f"{lost[0] if len(lost) == 1 else f'{len(lost)} hosts'} down"
        elif absent:
            trouble = "connecting"
        elif board.problems:
            trouble = "can't see every attempt" if detail else "flags unseen"
        elif board.is_polling:
            trouble = "slow updates"
        return [
            ([(trouble, "attention" if lost or board.problems else "warn"), _GAP] if trouble else [], None),
            ([(words.money(board.spent_today) + " today" * bool(detail), "plain"), _GAP], "app.open('summary')"),
            ([flags, (" ", "plain")], "app.open('flags')"),
        ]


def _plans(plans: dict[str, list[PlanLimit]], detail: int) -> Parts:
    """With little room, only each subscription's fullest window."""
    parts: Parts = []
    for plan, windows in plans.items():
        fullest = max(windows, key=lambda window: window.used)
        shown = [words.plan_limit(window) for window in (windows if detail > 2 else [fullest])]
        text = f"{plan} {' · '.join(shown)}" if detail > 1 else f"{fullest.name} {fullest.used:.0%}"
        parts.append(([(one_line(text), "warn" if fullest.used >= 0.8 else "dim"), _GAP], None))
    return parts


def _counted_as(worker: Worker) -> State:
    return "failed" if worker.state in ("idle", "done") and news.kind_of(worker) == "failed" else worker.state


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
        focused, shown = self.screen.focused, dict[str, Binding]()
        for found in self.screen.active_bindings.values():
            key = self.app.get_key_display(found.binding)
            is_typed = len(key) == 1 and key.isascii() and focused and focused.check_consume_key(key, key)
            if found.binding.show and not is_typed:
                shown.setdefault(found.binding.action, found.binding)  # the first key stands for the rest
        declared = [*self.screen.BINDINGS, *(focused.BINDINGS if focused else ())]  # Textual puts inherited ones first
        own = [binding.action for binding in declared if isinstance(binding, Binding) and binding.action in shown]
        order = dict.fromkeys([*own, *shown])
        parts: Parts = [
            (
                [(f" {self.app.get_key_display(shown[action])}", "accent"), (f" {shown[action].description} ", "dim")],
                action,
            )
            for action in order
        ]
        last = [part for part in parts if part[1] in ("back", "screen.close_reply", "help", "quit")]
        first = [part for part in parts if part not in last]
        while first and sum(spans_width(spans) for spans, _ in first + last) > width:
            first.pop()
        return first + last
