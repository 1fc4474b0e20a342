"""What every agent reports in a form of its own: its to-do list, and the windows of its subscription."""

import time
from collections.abc import Iterable

from confine.agents.reading import Json, listed
from confine.model.events import PlanLimit, Planned, Todo
from confine.model.text import one_line

_LAST_DATE = 2**32


def planned(items: Iterable[tuple[object, object]]) -> Planned:
    """Each item is its text and its status."""
    kept = [(str(text), status) for text, status in items if status != "cancelled"]
    begun = [text for text, status in kept if status in ("in_progress", "inProgress")]
    left = [text for text, status in kept if status != "completed"]
    return Planned(Todo(len(kept) - len(left), len(kept), one_line([*begun, *left, ""][0], 200)))


def planned_by(tool_input: Json) -> Planned | None:
    """For a call of a tool that takes the whole list."""
    if not isinstance(tool_input.get("todos"), list):
        return None
    items = listed(tool_input["todos"], dict)
    return planned((item.get("content", ""), item.get("status")) for item in items)


def plan_limit(name: str, used: float, resets_at: float | None) -> PlanLimit:
    resets_at = resets_at if resets_at and 0 < resets_at < _LAST_DATE else None
    return PlanLimit(one_line(name, 40), min(max(used, 0), 1), resets_at, round(time.time(), 3))
