"""The requests on which Codex waits: what each asks of a person, and how that is answered."""

import shlex
from typing import Any

from msgspec import Struct

from confine.agents.codex import turn
from confine.agents.forms import Form
from confine.agents.protocol import Emit
from confine.agents.wording import LONGEST_ALWAYS
from confine.model.events import Answer, Ask, Question, ToolCall
from confine.model.text import clip

_COMMAND = "item/commandExecution/requestApproval"
EDIT = "item/fileChange/requestApproval"
_QUESTIONS = "item/tool/requestUserInput"
_OF_SERVER = "mcpServer/elicitation/request"
"""Also how Codex asks before it calls an MCP tool."""


class _Option(Struct):
    label: str
    description: str = ""


class _Question(Struct):
    id: str
    question: str
    options: list[_Option] | None = None

    def for_a_person(self) -> Question:
        labels = tuple(clip(option.label, 200) for option in self.options or ())
        descriptions = tuple(clip(option.description, 1000) for option in self.options or ())
        return Question(clip(self.question, 4000), labels, descriptions=descriptions)


class Request(Struct, rename="camel"):
    thread_id: str = ""
    item_id: str = ""
    command: str | None = None
    reason: str | None = None
    proposed_execpolicy_amendment: list[str] | None = None
    questions: list[_Question] = []
    server_name: str = ""
    message: str = ""
    requested_schema: dict[str, Any] | None = None
    url: str | None = None

    def is_answerable(self, method: str) -> bool:
        if method == _OF_SERVER:
            return self.requested_schema is not None or self.url is not None
        return method in (_COMMAND, EDIT, _QUESTIONS)

    def ask(self, ask_id: str, method: str, call: ToolCall | None) -> Ask:
        reason = clip(self.reason or "", 1000)
        if method == _COMMAND:
            line = clip(turn.shell_line(self.command), 8000) if self.command else call.summary if call else reason
            return Ask(ask_id, "Bash", line, reason, always=self._always)
        if method == EDIT:
            return Ask(ask_id, "Edit", call.summary if call else reason, call.detail if call else "")
        if method == _OF_SERVER:
            return self._form.ask(ask_id, call.detail if call else "")
        questions = tuple(question.for_a_person() for question in self.questions)
        is_approval = any(question.id.startswith("mcp_tool_call_approval") for question in self.questions)
        return Ask(
            ask_id,
            "MCP" if is_approval else "AskUserQuestion",
            " ".join(question.text for question in questions),
            questions=questions,
        )

    def reply(self, method: str, answer: Answer, emit: Emit) -> dict[str, Any]:
        if method == _QUESTIONS:
            replies = zip(self.questions, answer.texts if answer.allow else (), strict=False)
            return {"answers": {question.id: {"answers": [text]} for question, text in replies}}
        if method == _OF_SERVER:
            return {"content": None} | self._form.reply(answer, emit)
        if answer.allow and answer.always and self._always:  # Codex saves the rule in the worker's own home
            rule = {"execpolicy_amendment": self.proposed_execpolicy_amendment}
            return {"decision": {"acceptWithExecpolicyAmendment": rule}}
        return {"decision": "accept" if answer.allow else "decline"}

    @property
    def _form(self) -> Form:
        return Form(self.server_name, self.message, self.requested_schema, self.url)

    @property
    def _always(self) -> str:
        start = shlex.join(self.proposed_execpolicy_amendment or ())
        if turn.shell_line(start) != start:  # a line that Codex could not take apart
            return "this same command line"
        return f"commands that start with {start}" if 0 < len(start) <= LONGEST_ALWAYS else ""
