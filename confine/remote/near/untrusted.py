"""Makes the values that a host sends safe to show and to compute with."""

import re
from enum import Enum
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

from confine.model import events
from confine.model.errors import CrewError
from confine.model.profile import Profile
from confine.model.shown import Page, Worker
from confine.model.text import clean, clip, one_line
from confine.remote.wire import Garbled
from confine.store.records import check_name

MOST_WORKERS = 4096
_LONGEST_TEXT = 2**17
_MOST_ITEMS = 2**18
_MOST_LISTED = 256
_LARGEST_INTEGER, _LARGEST_FLOAT = 2**53, 2.0**32
"""A time beyond that could not be shown as a date."""
_TOKEN = re.compile("[0-9a-f]{32}")
T = TypeVar("T")


def scrub(value: T) -> T:
    """A value that has just been decoded, with no control bytes and with everything of bounded size. Raises Garbled."""
    return cast(T, _scrub(value))


def _scrub(value: Any) -> Any:
    if value is None or isinstance(value, bool | bytes | Enum):
        return value
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_TEXT and value.isprintable() else clean(clip(value, _LONGEST_TEXT))
    if isinstance(value, int | float):
        if not abs(value) <= (_LARGEST_INTEGER if isinstance(value, int) else _LARGEST_FLOAT):
            raise Garbled("a number is out of range")
        return value
    if isinstance(value, Struct):
        return _scrub_struct(value)
    if len(value) > _MOST_ITEMS:
        raise Garbled("a list is too long")
    if isinstance(value, dict):
        return {_scrub(key): _scrub(item) for key, item in value.items()}
    return type(value)(map(_scrub, value))


def _scrub_struct(value: Struct) -> Struct:
    if isinstance(value, events.Output):  # its colours count, so it is cleaned where it is shown, as a local one is
        return structs.replace(value, text=clip(value.text, _LONGEST_TEXT), time=_scrub(value.time))
    for name, item in zip(value.__struct_fields__, structs.astuple(value), strict=True):
        if item:
            structs.force_setattr(value, name, _scrub(item))
    match value:
        case Page() if not _is_in_order(value):
            raise Garbled("a journal's events are out of order")
        case Profile() if "/" not in (rule.path for rule in value.rules):
            raise Garbled("a profile has no rule for the root")
        case events.Question() if len(value.descriptions) not in (0, len(value.options)):
            raise Garbled("a question's options and descriptions differ in number")
        case Worker():
            return _checked(value)
    return value


def _is_in_order(page: Page) -> bool:
    cursors = [0, page.start, *(cursor for cursor, _ in page.entries), page.end]
    return cursors == sorted(cursors)


def _checked(worker: Worker) -> Worker:
    _check_name(worker.name)
    if worker.state == "refused" and not worker.refusals:
        raise Garbled("a worker is refused for no reason")
    if worker.ticket is not None and not _TOKEN.fullmatch(worker.ticket):
        raise Garbled("a worker's ticket is malformed")
    fields = structs.asdict(worker)
    for name in ("engine", "profile", "session_id", "branch", "sandbox", "lead", "copy_of", "folder"):
        fields[name] = fields[name] and one_line(fields[name])
    fields |= {name: item[:_MOST_LISTED] for name, item in fields.items() if isinstance(item, list)}
    return Worker(**fields)


def _check_name(name: str) -> None:
    try:
        check_name(name)
    except CrewError:
        raise Garbled("a worker's name is not one") from None
