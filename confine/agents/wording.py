"""Puts a tool call, or a hook or MCP server that failed, into words for a person."""

import json
from collections.abc import Iterator
from typing import Any

from confine.model.events import Notice, Question
from confine.model.text import clip, one_line

_SUMMARY_KEYS = ("command", "file_path", "notebook_path", "pattern", "path", "url", "query", "description", "skill")
_EDIT_KEYS = ("old_string", "new_string")
_LONGEST_INPUT = 8000
LONGEST_ALWAYS = 1000
"""A longer rule is not offered as "always", since a person has to be able to read all of what they allow."""
_MOST_TOLD = 100
_LONGEST_WORDS = 600


def summarise_input(tool_input: dict[str, Any]) -> str:
    """The command or the path: what a person needs to recognise the call."""
    found = [value for key in _SUMMARY_KEYS if isinstance(value := tool_input.get(key), str)]
    words = found[:2] if "pattern" in tool_input else found[:1] or [q.text for q in questions(tool_input)]
    return clip(" ".join(words), _LONGEST_INPUT)


def describe_input(tool_input: dict[str, Any]) -> str:
    """The whole input, a key to a line. An edit's two texts come last, as a diff."""
    rest, edit = dict(tool_input), []
    if all(isinstance(rest.get(key), str) and len(rest[key]) < _LONGEST_INPUT for key in _EDIT_KEYS):
        from difflib import unified_diff  # or every command's start would load it

        old, new = (rest.pop(key).split("\n") for key in _EDIT_KEYS)
        edit = list(unified_diff(old, new, n=len(old)))[3:]  # without its headings
    lines = [f"{key}: {value if isinstance(value, str) else json.dumps(value)}" for key, value in rest.items()]
    return clip("\n".join([*lines, *edit]), _LONGEST_INPUT)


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


def unanswerable(agent: str, request: str) -> Notice:
    return Notice(f"{agent} asked what crew can't answer, and was refused: {one_line(request, 100)}", "warning")


def out_of_credit(reason: str) -> str:
    return f"{reason.rstrip('.')}. Waiting won't mend that: add credit or raise the account's limit, then resume."


class FailureNotices:
    """Tells of hooks and MCP servers that went wrong, which the agent itself would pass over.

    A hook fails in the same way at each tool call, so each sentence is told once in a launch.
    """

    def __init__(self) -> None:
        self._told: set[str] = set()

    def tell(self, sentence: str) -> Iterator[Notice]:
        sentence = one_line(sentence, 2 * _LONGEST_WORDS)
        if sentence not in self._told:
            self._told = {*self._told, sentence} if len(self._told) < _MOST_TOLD else {sentence}
            yield Notice(sentence, "warning")

    def of_hook(self, name: str, what: str, words: str) -> Iterator[Notice]:
        """It keeps the end of the hook's own words, since that is where a traceback names the cause."""
        words = " ".join(words[-4 * _LONGEST_WORDS :].split())[-_LONGEST_WORDS:]
        return self.tell(f"A hook ({name}) {what}" + (f": {words}" if words else "."))
