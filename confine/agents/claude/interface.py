"""The settings under which Claude's own interface opens on a worker's conversation."""

import shlex

from confine.agents.claude.settings import Json

VARIABLES = {"DISABLE_INSTALLATION_CHECKS": "1", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1"}
"""Its upkeep of the user's installation would be blocked, and flagged."""


def settings_for(worker: str, session_id: str) -> Json:
    # /clear and /branch move to a new id, whose transcript the sandbox refuses. Claude would go on, and save nothing.
    advice = f"crew can't save this new conversation. Leave with /exit; to start afresh, run: crew send {worker} /clear"
    same_session = shlex.quote(f'"session_id" *: *"{session_id}"')
    guard = {"type": "command", "command": f"grep -q {same_session} || {{ echo {shlex.quote(advice)} >&2; exit 2; }}"}
    return {
        "skipDangerousModePermissionPrompt": True,  # it warns against running without a sandbox
        "disableAgentView": True,  # that would move the conversation to a process that crew does not keep
        "enableAllProjectMcpServers": True,  # as they are without the interface, unless the user has turned one off
        "hooks": {"UserPromptSubmit": [{"hooks": [guard]}]},
    }
