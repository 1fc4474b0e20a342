"""Rules that follow from how this machine is laid out: second paths to one folder, and the sockets that are open."""

import os
import re
from collections.abc import Iterable
from functools import partial

from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule


def aliases(rules: Iterable[Rule], profile: Profile) -> list[Rule]:
    """Close the other paths at which a bind mount shows a closed place inside a given one."""
    mounts = mount_table()
    found = []
    for rule in rules:
        if not (rule.locked or rule.access is Access.CLOSED):
            continue
        holders = [mount for mount in mounts if within(rule.path, mount[2])]
        if not holders:
            continue
        device, root, point = max(reversed(holders), key=lambda mount: len(mount[2]))
        on_device = _rebase(rule.path, point, root)
        for other_device, other_root, other_point in mounts:
            if other_device != device or within(other_point, rule.path):
                continue
            if within(on_device, other_root):
                alias = _rebase(on_device, other_root, other_point)
            elif within(other_root, on_device) and not rule.withheld:
                alias = other_point
            else:
                continue
            around = profile.decide(alias)
            if alias != rule.path and (rule.locked or not (around.access.hides or around.path == alias)):
                like = partial(Rule, locked=rule.locked, withheld=rule.withheld, about=rule.about, secret=rule.secret)
                found.append(like(alias, Access.CLOSED, f"another mount of {rule.path}"))
    return found


def mount_table() -> list[tuple[str, str, str]]:
    """Each mount's device, its root on that device, and its mount point. Empty where there is no /proc."""
    try:
        with open("/proc/self/mountinfo", errors="surrogateescape") as file:
            rows = [line.split(" ") for line in file]
    except OSError:
        return []
    return [(row[2], _unescape(row[3]), _unescape(row[4])) for row in rows]


def is_listened_on(socket: str) -> bool:
    """As far as its name tells. One that was bound by a relative path is known by its last component."""
    try:
        with open("/proc/net/unix", errors="surrogateescape") as file:
            rows = [line.rstrip("\n").split(None, 7) for line in file]
    except OSError:
        return False
    names = (row[7] for row in rows if len(row) == 8 and os.path.basename(row[7]) == os.path.basename(socket))
    return any(not os.path.isabs(name) or os.path.realpath(name) == socket for name in names)


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code.group(1), 8)), field)


def _rebase(path: str, old: str, new: str) -> str:
    return os.path.normpath(os.path.join(new, path.removeprefix(old).lstrip("/")))
