"""Makes the values that a host sends safe to show and to compute with."""

import re
from enum import Enum
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

from confine.model import events
from confine.model.errors import CrewError
from confine.model.profile import Profile
from confine.model.shown import Page
from confine.model.status import Status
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
        case Status():
            _check_status(value)
    return value


def _is_in_order(page: Page) -> bool:
    cursors = [0, page.start, *(cursor for cursor, _ in page.entries), page.end]
    return cursors == sorted(cursors)


def _check_status(status: Status) -> None:
    check_worker_name(status.name)
    if status.state == "refused" and not status.refusals:
        raise Garbled("a worker is refused for no reason")
    if status.ticket is not None and not _TOKEN.fullmatch(status.ticket):
        raise Garbled("a worker's ticket is malformed")
    for name in ("engine", "profile", "session_id", "branch", "sandbox", "lead", "copy_of", "folder"):
        text = getattr(status, name)
        setattr(status, name, text and one_line(text))
    for name, item in zip(status.__struct_fields__, structs.astuple(status), strict=True):
        if isinstance(item, list) and len(item) > _MOST_LISTED:
            setattr(status, name, item[:_MOST_LISTED])
    status.pulse = {moment: abs(count) for moment, count in list(status.pulse.items())[:_MOST_LISTED]}


def check_worker_name(name: str) -> str:
    try:
        check_name(name)
    except CrewError:
        raise Garbled("a worker's name is not one") from None
    return name


def with_full_name(text: str, host: str, worker: str | None) -> str:
    """A host's message, with the worker's name as it has to be typed here."""
    if not worker:
        return text
    text = re.sub(r"^Did you mean (?=[\w.-]+\?$)", f"Did you mean {host}:", text)
    return re.sub(rf"(^|\bcrew [a-z]+ (?:--?[a-z]+ )*)(?={re.escape(worker)}(?![\w-]))", rf"\g<1>{host}:", text)
