"""A tool call's input, in words for a person."""

import json
from typing import Any

from confine.model.events import Question
from confine.model.text import clip

_SUMMARY_KEYS = ("command", "file_path", "notebook_path", "pattern", "path", "url", "query", "description", "skill")
_LIMIT = 8000


def summarise(tool_input: dict[str, Any]) -> str:
    """The command or the path: what a person needs to recognise the call."""
    found = [value for key in _SUMMARY_KEYS if isinstance(value := tool_input.get(key), str)]
    words = found[:2] if "pattern" in tool_input else found[:1] or [q.text for q in questions(tool_input)]
    return clip(" ".join(words), _LIMIT)


def describe(tool_input: dict[str, Any]) -> str:
    """The whole input, a key to a line."""
    lines = (f"{key}: {value if isinstance(value, str) else json.dumps(value)}" for key, value in tool_input.items())
    return clip("\n".join(lines), _LIMIT)


def questions(tool_input: dict[str, Any]) -> tuple[Question, ...]:
    try:
        return tuple(
            Question(
                str(entry["question"]),
                tuple(str(option["label"]) for option in entry.get("options", ())),
                bool(entry.get("multiSelect")),
                tuple(clip(str(option.get("description", "")), 1000) for option in entry.get("options", ())),
            )
            for entry in tool_input.get("questions", ())
        )
    except (TypeError, KeyError, AttributeError):
        return ()
