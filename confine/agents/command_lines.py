"""The command line that starts each engine."""

import shlex

from confine.model.errors import Refused

ENGINES = ("claude", "command", "acp", "codex")
PERMISSION_MODES = ("bypassPermissions", "acceptEdits", "manual", "default", "auto", "dontAsk", "plan")

# The first two would reach the lead. The last two would move the transcript into another project's folder.
_REMOVED_TOOLS = "SendMessage,ListAgents,EnterWorktree,ExitWorktree"


def claude(session_id: str, *, resume: bool, model: str | None, mode: str | None, budget: float | None) -> list[str]:
    return [
        "claude", "-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose",
        "--include-partial-messages", "--permission-prompt-tool", "stdio",
        "--permission-mode", mode or "bypassPermissions",
        "--disallowedTools", _REMOVED_TOOLS,
        "--resume" if resume else "--session-id", session_id,
        *([f"--model={model}"] if model else []),
        *(["--max-budget-usd", f"{max(budget, 1e-6):.6f}"] if budget is not None else []),
    ]  # fmt: skip


def shell(line: str) -> list[str]:
    return ["/bin/sh", "-c", line]


def agent(line: str | None) -> list[str]:
    try:
        if words := shlex.split(line or ""):
            return words
        problem = "The acp engine needs an agent's command"
    except ValueError as error:
        problem = f"The agent's command can't be read ({error})"
    raise Refused("engine_missing", f"{problem}.", "Give one like this: --agent 'gemini --acp'")
