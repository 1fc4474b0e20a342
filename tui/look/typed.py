"""What a person types into a form, as values."""

import math
import re
from collections.abc import Collection

from confine.model.errors import CrewError
from confine.model.spec import Caps
from confine.model.text import parse_seconds

_FILLER_WORDS = """a an and are as at be by can could for from i in into is it its me my of on our please s so that the
this to we with you"""
_FILLERS = frozenset(_FILLER_WORDS.split())
_LONGEST_NAME = 22


def caps(cost: str, time: str) -> Caps:
    """An empty one is no cap."""
    try:
        dollars = float(cost.removeprefix("$")) if cost else None
    except ValueError:
        dollars = 0
    if dollars is not None and not 0 < dollars < math.inf:
        raise CrewError(f"{cost} is not an amount above zero.", "Write dollars, as in 2.50.")
    seconds = parse_seconds(time)
    if time and seconds is None:
        raise CrewError(f"{time} is not a time above zero.", "Write it as 90s, 30m or 1.5h.")
    return Caps(dollars, seconds)


def written_caps(given: Caps) -> tuple[str, str]:
    cost, seconds = given.cost_usd, given.seconds
    time = "" if not seconds else f"{seconds / 60:g}m" if seconds % 60 == 0 else f"{seconds:g}s"
    return f"{cost:g}" if cost else "", time


def whole_number(text: str, what: str, least: int, most: int) -> int:
    """An empty one is the least."""
    if not text:
        return least
    if not re.fullmatch("[0-9]{1,6}", text) or not least <= int(text) <= most:
        raise CrewError(f"There can't be {text} {what}.", f"Write a number from {least} to {most}.")
    return int(text)


def name_for(task: str, taken: Collection[str]) -> str:
    """From the task's first telling words. Empty if it has none, so that the host chooses."""
    found = [word for word in re.findall(r"[^\W_]+", task[:300].lower()) if word.isascii() and word not in _FILLERS]
    chosen = found[:3]
    while len(chosen) > 1 and len("-".join(chosen)) > _LONGEST_NAME:
        chosen.pop()
    stem = "-".join(chosen)[:_LONGEST_NAME]
    name, number = stem, 1
    while stem and (name in taken or f"{name}-1" in taken):
        number += 1
        name = f"{stem}-v{number}"
    return name
