"""The names that a client may offer for a new worker."""

from confine.agents.registry import ENGINES, PERMISSION_MODES

__all__ = ["ENGINES", "PERMISSION_MODES"]
