"""What Codex leaves open while it goes on: its questions, and its goal."""

from confine.agents.protocol import Emit
from confine.model import events
from confine.model.events import Answer, Ask

_MOST_OPEN = 16
_GIVEN_UP = {"blocked": "it is blocked", "budgetLimited": "its budget is used up", "usageLimited": "of a usage limit"}


class OpenQuestions:
    """Codex asks without stopping, and takes the reply as a message.

    They are put to the person only while Codex waits, because the caps don't count a worker that needs input.
    """

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._open: dict[str, Ask] = {}
        self._shown: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, ask: Ask) -> None:
        if len(self._open) < _MOST_OPEN:
            self._open[ask.id] = ask

    def show(self) -> None:
        for ask in [ask for ask in self._open.values() if ask.id not in self._shown]:
            self._shown.add(ask.id)
            self._emit(events.Asked(ask))

    def hide(self, outcome: str) -> None:
        while self._shown:
            self._emit(events.Answered(self._shown.pop(), outcome))

    def close(self, outcome: str) -> None:
        self._open.clear()
        self.hide(outcome)

    def answer(self, ask_id: str, answer: Answer) -> str | None:
        """The message that says it, if the question is one of these."""
        ask = self._open.pop(ask_id, None)
        self._shown.discard(ask_id)
        if ask is None:
            return None
        if not answer.allow:
            return " ".join([f"The user declined to answer: {ask.summary}", *answer.texts])
        replies = zip(ask.questions, answer.texts, strict=False)
        return "\n\n".join(f"You asked: {question.text}\nAnswer: {text}" for question, text in replies) or "Go ahead."


class Goal:
    """While one is active, Codex follows each turn with another."""

    def __init__(self) -> None:
        self.is_active = False
        self.problem = ""
        """Why Codex gave it up, if it has since the last message."""

    def note(self, status: str) -> None:
        if self.is_active and status in _GIVEN_UP:
            self.problem = f"Codex stopped short of its goal, because {_GIVEN_UP[status]}."
        elif status in ("active", "complete"):
            self.problem = ""
        self.is_active = status == "active"
