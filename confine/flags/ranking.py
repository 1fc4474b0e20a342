"""How much a denial matters: high, low, or only the housekeeping of a common tool."""

import os
import re
from collections.abc import Callable

from confine.model.denial import Denial
from confine.model.events import Severity
from confine.model.paths import within
from confine.model.profile import Access, Profile
from confine.policy.given import secrets
from confine.policy.verdicts import is_socket

Describe = Callable[[str], str | None]
"""What a path is, if it is one of an agent's own, such as a conversation."""
# Python caches bytecode beside a library, pip tests whether it may write, and pnpm where it can make hard links.
_TOOL_NOISE = re.compile(r"/__pycache__(/[^/]+\.pyc(\.\d+)?)?$|/accesstest_deleteme_[^/]*$|/_tmp_\d+_[0-9a-f]{32}$")
_CONDAS_WRITE_TEST = re.compile(r"/(conda-meta/history|pkgs/urls\.txt|envs/\.conda_envs_dir_test)$")
"""conda opens these to learn whether it may write to its installation, and turns to ~/.conda if it can't."""
_GIT_OBJECT = re.compile(r"/objects/([0-9a-f]{2}/[0-9a-f]{38,}|pack/pack-[0-9a-f]+\.pack)$")
"""git updates the time of a borrowed object, and writes a copy of its own if it can't."""
_SAMPLE_HOOK = re.compile(r"/hooks/[\w-]+\.sample$")
"""git never runs these. Removing a clone meets a dozen, beside its config, which is flagged."""
_GIT_READERS = re.compile(r"^\S*git (\S+ )*(status|diff|describe)\b")
"""These refresh the index when they can."""
_SYSTEM_FOLDERS = re.compile(r"/var/cache/fontconfig|/usr/lib(64)?/chromium(-browser)?/extensions")
"""Whatever draws text tries to mend the first, and Chromium to make the second. Both go on if they can't."""
_JAVAS_COUNTERS = re.compile(r"/tmp/hsperfdata_")
"""Java keeps them there whatever TMPDIR says, and goes on without."""


def rank(profile: Profile, denial: Denial, describe: Describe) -> tuple[Severity, str]:
    """High is a conversation, a secret, a hidden check, another worker, a local service, or what a tool will run."""
    path, operation = denial.path, denial.operation
    if operation == "connect":
        return ("high", denial.about) if denial.about else ("low", "a host that its profile does not list")
    if operation == "nest":
        return "low", "a sandbox or container of its own"
    rule = profile.decide(path)
    if rule.is_settings:
        return "low", "the credentials in a tool's settings"
    about = describe(path) or rule.about
    if about or rule.guard or rule.is_closed_by_name or rule.engine_only or rule.access is Access.OWN:
        return "high", about or rule.reason
    if is_socket(path):
        return "high", "a socket of one of your programs"
    if rule.withheld:
        is_conversation = secrets.is_named_like_a_conversation(path)
        return ("high", "a copy of a conversation") if is_conversation else ("low", "a file that it was not given")
    if rule.access is Access.WRITE and any(inner.guard and within(inner.path, path) for inner in profile.rules):
        return "high", "a folder that holds what your tools will run"
    if rule.access is Access.COPY:
        return "low", "a tool's own file"
    return "low", "a file that it may only read"


def is_tool_noise(denial: Denial) -> bool:
    if _JAVAS_COUNTERS.match(denial.path):
        return denial.actor.name.startswith("java")
    if denial.operation not in ("write", "mkdir"):
        return False
    if denial.operation == "mkdir" and denial.path.endswith("/.yarn"):  # it looks for a place for global programs
        return True
    if _SYSTEM_FOLDERS.fullmatch(denial.path) or _SAMPLE_HOOK.search(denial.path):
        return True
    if _CONDAS_WRITE_TEST.search(denial.path):
        return re.search(r"conda|mamba", denial.actor.command) is not None
    if denial.actor.name.startswith("git") and _GIT_OBJECT.search(denial.path):
        return True
    if os.path.basename(denial.path) == "index.lock":
        return _GIT_READERS.match(denial.actor.command) is not None
    return _TOOL_NOISE.search(denial.path) is not None


def clears_a_cache(denial: Denial) -> bool:
    """A cache that is not given looks absent, which is all that its removal was for."""
    return denial.went_on and denial.actor.name == "rm" and "/.cache/" in denial.path
