"""One worker's turns, each with its prompt and its change, and the keys that go back to one."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual.binding import BindingType

from confine.model import actions
from confine.model.shown import Worker
from confine.model.turns import Turn
from tui.asking import Answers
from tui.conversation.blocks import Block, Diff
from tui.look import keys, needs, outcomes, words
from tui.look.tones import Span
from tui.screens.base import LISTING, Desk, Listing
from tui.widgets.table import Column, Table

_LINES_IN_A_BLOCK = 100
_ENDINGS: dict[str | None, Span] = {
    "errored": ("failed", "bad"), "interrupted": ("interrupted", "warn"), "cut_off": ("cut off", "warn")
}  # fmt: skip


class TimelineView(Listing[Turn]):
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings(
        LISTING | {"z": "rewind", "n": "fork", "tab": "app.focus_next"}, "z n tab / escape", {"n": "new from here"}
    )

    def __init__(self, desk: Desk, selected: Worker | None) -> None:
        super().__init__(desk)
        self._shown = selected.name if selected else ""
        self._turns: Answers[list[Turn]] = Answers(self, self.update)
        self._patches: Answers[str] = Answers(self, self.update)

    @property
    def _worker(self) -> Worker | None:
        return self.board.workers.get(self._shown)

    def make_table(self) -> Table[Turn]:
        columns: list[Column[Turn]] = [
            Column("TURN", 4, lambda turn: (str(turn.number), "strong"), right=True),
            Column("TIME", 8, lambda turn: (words.clock(turn.began), "dim")),
            Column("CHANGE", 20, lambda turn: (words.change_of(turn), "plain")),
            Column("PROMPT", 0, _prompt),
        ]
        return Table(columns, lambda turn: turn.number)

    def rows(self) -> tuple[str, Sequence[Turn]]:
        worker, name = self._worker, self._shown
        version = worker and (worker.created, worker.turns, worker.saving, worker.state, worker.detail)
        turns = self._turns.get(name, partial(self.host.turns.of, name), version)
        problem = self._turns.problem(name)
        self.table.empty = problem.reason if problem else "Reading…" if turns is None else "No turn matches."
        return f"Turns of {name}", (turns or [])[::-1]

    def facts(self, turn: Turn) -> list[tuple[str, str]]:
        problem = self._patches.problem((turn.start, turn.end))
        ending = _ENDINGS.get(turn.outcome, ("", "dim"))[0] if turn.kind == "turn" else ""
        change = problem.with_fix if problem else "" if _has_change(turn) else words.no_change(turn)
        return [("prompt", turn.prompt), ("ended", ending), ("change", change)]

    def detail(self, turn: Turn) -> list[Block]:
        patch = partial(self.host.turns.patch, self._shown, turn.number)
        lines = (self._patches.get((turn.start, turn.end), patch) or "").splitlines() if _has_change(turn) else []
        starts = range(0, len(lines), _LINES_IN_A_BLOCK)
        change = [Diff((2**20, start), "\n".join(lines[start : start + _LINES_IN_A_BLOCK])) for start in starts]
        return [*super().detail(turn), *change]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("rewind", "fork"):
            return not self.why_not(action, parameters)
        return super().check_action(action, parameters)

    def why_not(self, action: str, parameters: tuple[object, ...]) -> str:
        worker, turn = self._worker, self.table.current
        wanted: actions.Action = "rewind" if action == "rewind" else "fork"
        if worker is None or turn is None or action != wanted:
            return super().why_not(action, parameters)
        if not actions.applies(wanted, worker):
            return needs.why_not(wanted, worker)
        return words.no_change(turn) if turn.dropped or not turn.end else ""

    def action_rewind(self) -> None:
        name, worker, turn = self._shown, self._worker, self.table.current
        if worker and turn:
            where = "" if worker.branch else " What you changed in the folder between turns stays."
            text = f"Its files and commits go back to the end of that turn.{where} You can take this back."
            question = f"Rewind {name} to turn {turn.number}?"
            self.steering.confirm(
                name, question, text, lambda: outcomes.of_rewind(name, self.host.turns.rewind(name, turn.number))
            )

    def action_fork(self) -> None:
        from tui.screens.dialogs import Fields  # Textual's text editor would slow the first frame

        name, turn = self._shown, self.table.current
        if turn is None:
            return
        made: list[str] = []

        def fork(new_name: str) -> str:
            worker, went = self.host.turns.fork(name, turn.number, new_name)
            self.board.refresh(worker.name)
            outcomes.check_started(worker)
            made.append(worker.name)
            return outcomes.of_fork(name, worker, went)

        def named(values: list[str] | None) -> None:
            if values is not None:
                self.steering.perform(name, "fork", partial(fork, values[0]), lambda: self.leave_for(made[0]))

        text = "A new worker gets a checkout with the files as they were then. With no name, crew chooses one."
        self.app.push_screen(Fields(f"Fork {name} from turn {turn.number}", text, {"Name": ""}), named)


def _has_change(turn: Turn) -> bool:
    return bool(turn.size and turn.size.files and not turn.dropped)


def _prompt(turn: Turn) -> Span:
    ending, tone = _ENDINGS.get(turn.outcome if turn.kind == "turn" else None, ("", "plain" if turn.prompt else "dim"))
    return f"({ending}) " * bool(ending) + words.prompt_of(turn), tone
