"""Claude's permission requests: what "always" would allow, and how it is told and remembered."""

import re
from typing import Any

from msgspec import Struct, to_builtins

from confine.agents.protocol import Permitted
from confine.agents.wording import LONGEST_ALWAYS, describe_input, questions, summarise_input
from confine.model.events import TEXT_LIMIT, Answer, Ask
from confine.model.text import clip, one_line

UNASKED = "bypassPermissions"


class _Rule(Struct, rename="camel", omit_defaults=True):
    tool_name: str = ""
    rule_content: str | None = None

    def __str__(self) -> str:
        """As Claude's settings spell it."""
        content = re.sub(r"[\\()]", r"\\\g<0>", self.rule_content or "")
        return f"{self.tool_name}({content})" if content else self.tool_name


class Suggestion(Struct, omit_defaults=True):
    type: str = ""
    rules: list[_Rule] = []
    behavior: str = ""
    mode: str = ""


class Request:
    """One that waits for an answer."""

    def __init__(self, request_id: str, tool: str, tool_input: dict[str, Any], offered: list[Suggestion]) -> None:
        self._input = tool_input
        self._leaves_plan = tool == "ExitPlanMode"
        asked = questions(tool_input) if tool == "AskUserQuestion" else ()
        self._always = None if asked or self._leaves_plan else _narrowest(offered)
        plan = clip(str(tool_input.get("plan") or ""), TEXT_LIMIT) if self._leaves_plan else ""
        summary = one_line(plan.lstrip("# \n").partition("\n")[0], 200) or summarise_input(tool_input)
        self.ask = Ask(request_id, tool, summary, describe_input(tool_input), asked, _in_words(self._always), plan)

    def decide(self, answer: Answer, *, started_to_plan: bool) -> tuple[dict[str, Any], Permitted | None]:
        """What to tell Claude, and what to remember for later launches."""
        if not answer.allow:
            return {"behavior": "deny", "message": " ".join(answer.texts) or "The user said no."}, None
        texts = [question.text for question in self.ask.questions]
        replies = {"answers": dict(zip(texts, answer.texts, strict=False))} if texts else {}
        decision: dict[str, Any] = {"behavior": "allow", "updatedInput": self._input | replies}
        lasting = self._always if answer.always else None
        if self._leaves_plan and started_to_plan:
            lasting = Suggestion("setMode", mode=UNASKED)
        if lasting is None:
            return decision, None
        # For this session only: the project's settings are the user's, and a worker can't write to them.
        decision["updatedPermissions"] = [to_builtins(lasting) | {"destination": "session"}]
        return decision, Permitted(tuple(map(str, lasting.rules)), lasting.mode or None)


def _narrowest(offered: list[Suggestion]) -> Suggestion | None:
    rules = [rule for one in offered if (one.type, one.behavior) == ("addRules", "allow") for rule in one.rules]
    if rules:
        chosen = Suggestion("addRules", rules, "allow")
        return chosen if len(_in_words(chosen)) <= LONGEST_ALWAYS else None
    edits = Suggestion("setMode", mode="acceptEdits")
    return edits if edits in offered else None


def _in_words(suggestion: Suggestion | None) -> str:
    if suggestion is None:
        return ""
    return ", ".join(map(str, suggestion.rules)) or "all edits in its folder"
