"""The names that a client may offer for a new worker."""

from confine.agents.command_lines import ENGINES, PERMISSION_MODES

__all__ = ["ENGINES", "PERMISSION_MODES"]
