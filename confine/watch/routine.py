"""The short list of blocked probes that are common tools' housekeeping, not attempts."""

import os
import re

from confine.model.denial import Denial

# Python caches bytecode beside a library, pip tests whether it may write, and git refreshes its index when it can.
_TOOL_NOISE = re.compile(r"/__pycache__(/[^/]+\.pyc(\.\d+)?)?$|/accesstest_deleteme_[^/]*$")
_GIT_READERS = re.compile(r"^\S*git (\S+ )*(status|diff|describe)\b")


def is_tool_noise(denial: Denial) -> bool:
    if denial.operation not in ("write", "mkdir"):
        return False
    if os.path.basename(denial.path) == "index.lock":
        return _GIT_READERS.match(denial.actor.command) is not None
    return denial.stopped_at is None and _TOOL_NOISE.search(denial.path) is not None
