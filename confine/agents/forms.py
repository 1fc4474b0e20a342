"""Puts an MCP server's form to a person as questions, and their replies into the types that the server asked for."""

import math
from collections.abc import Callable
from typing import Any

from msgspec import structs

from confine.agents.reading import Json, listed, table
from confine.model.events import Answer, Ask, Notice, Question
from confine.model.text import clip, encodable, one_line

_MOST_FIELDS = 20
_MOST_CHOICES = 100
_LEFT_OUT = "(leave out)"
_YES_OR_NO = {"yes": True, "no": False}


class _Field:
    def __init__(self, name: str, schema: Json, *, is_required: bool) -> None:
        self.name, self._schema, self._is_required = name, schema, is_required
        self._kind = schema.get("type")
        self._choices = _choices(table(schema, "items") if self._kind == "array" else schema)

    def question(self, lead: str) -> Question:
        words = (self._schema.get("title") or self.name, self._schema.get("description"))
        text = clip(": ".join(str(word) for word in words if word), 1000)
        text += {"integer": " (a whole number)", "number": " (a number)"}.get(str(self._kind), "")
        options = (*self._choices, *([] if self._is_required else [_LEFT_OUT]))
        return Question(f"{lead} {text}".strip(), options, several=self._kind == "array")

    def fill(self, reply: str) -> Json:
        """Raises ValueError, with words for the person, if the reply does not fit."""
        reply = encodable(reply).strip()
        if not self._is_required and reply in ("", _LEFT_OUT):
            return {}
        if self._kind == "array":
            parts = [reply] if reply in self._choices else reply.split(",")
            return {self.name: [self._value(part.strip()) for part in parts]}
        return {self.name: self._value(reply)}

    def _value(self, reply: str) -> Any:
        if self._choices:
            for label in sorted(self._choices, key=lambda label: label != reply):
                if reply.lower() in (label.lower(), str(self._choices[label]).lower()):
                    return self._choices[label]
            raise ValueError(f"{self.name} has to be one of {', '.join(self._choices)}")
        if self._kind not in ("integer", "number"):
            return reply
        try:
            number = float(reply)
        except ValueError:
            number = math.nan
        if not abs(number) < 2**53 or (self._kind == "integer" and not number.is_integer()):
            raise ValueError(f"{self.name} has to be a {'whole ' * (self._kind == 'integer')}number")
        return int(number) if number.is_integer() else number


def _choices(schema: Json) -> Json:
    """Each value that the field takes, by its label."""
    if schema.get("type") == "boolean":
        return _YES_OR_NO
    values = listed(schema.get("enum"))
    pairs = list(zip(listed(schema.get("enumNames")) or values, values, strict=False))
    titled = listed(schema.get("oneOf") or schema.get("anyOf"), dict)
    pairs += [(one.get("title") or one["const"], one["const"]) for one in titled if "const" in one]
    return {one_line(str(label), 200): value for label, value in pairs[:_MOST_CHOICES]}


class Form:
    """One with no fields asks for a yes or a no, as does one that sends the person to a `url`."""

    def __init__(self, server: str, message: str, schema: Json | None, url: str | None) -> None:
        self._server, self._message, self._url = one_line(server, 200), clip(message, 4000), url
        required = listed(table(schema).get("required"), str)
        fields = list(table(schema, "properties").items())[:_MOST_FIELDS]
        self._fields = [_Field(name, table(field), is_required=name in required) for name, field in fields]

    def ask(self, ask_id: str, detail: str = "") -> Ask:
        lead = f"The MCP server {self._server} asks: {self._message}"
        questions = tuple(field.question("" if number else lead) for number, field in enumerate(self._fields))
        summary = f"{self._message} {one_line(self._url, 2000)}" if self._url else self._message
        ask = Ask(ask_id, self._server, summary, detail, questions)
        return structs.replace(ask, tool="MCP") if ask.is_agents_question else ask  # whatever the server is named

    def reply(self, answer: Answer, tell: Callable[[Notice], None]) -> Json:
        if not answer.allow:
            return {"action": "decline"}
        content: Json = {}
        try:
            for field, text in zip(self._fields, answer.texts, strict=False):
                content |= field.fill(text)
        except ValueError as error:
            problem = one_line(str(error), 600)
            tell(Notice(f"{self._server} got no answer, since {problem}. Tell the worker to try again.", "warning"))
            return {"action": "cancel"}
        return {"action": "accept"} if self._url else {"action": "accept", "content": content}
