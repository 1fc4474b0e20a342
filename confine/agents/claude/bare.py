"""Claude's bare mode, which is to become the default of `claude -p`. No switch is known that turns it off."""

from confine.model.errors import CrewError

QUERY = "get_hooks_listing"
"""Its answer has `bareMode` in that mode alone."""
HEADLESS = ("--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
"""Without `-p`, as Claude's own SDK starts it."""
TESTED_CLAUDE = "2.1.358"


def problem() -> CrewError:
    reason = "Claude Code starts in bare mode, which skips your hooks, CLAUDE.md, plugins and subscription."
    fix = f"Unset CLAUDE_CODE_SIMPLE if you have set it. Otherwise update crew, or run: claude install {TESTED_CLAUDE}"
    return CrewError(reason, fix)
