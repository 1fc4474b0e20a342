"""Rules that follow from how this machine is laid out: second paths to one folder, and programs in hidden places."""

import os
import re
import sys
from collections.abc import Iterable, Iterator

from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule
from confine.policy.places import Places
from confine.policy.programs import steps_to

_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def aliases(rules: Iterable[Rule]) -> list[Rule]:
    """Close the other paths at which a bind mount shows a closed place, as WSL's /mnt/wslg/distro does."""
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
            elif within(other_root, on_device):
                alias = other_point
            else:
                continue
            if alias != rule.path:
                found.append(
                    Rule(alias, Access.CLOSED, f"another mount of {rule.path}", locked=rule.locked, about=rule.about)
                )
    return found


def mount_table() -> list[tuple[str, str, str]]:
    """Each mount's device, its root on that device, and its mount point. Empty where there is no /proc."""
    try:
        with open("/proc/self/mountinfo", errors="surrogateescape") as file:
            rows = [line.split(" ") for line in file]
    except OSError:
        return []
    return [(row[2], _unescape(row[3]), _unescape(row[4])) for row in rows]


def bound_sockets() -> set[str]:
    """The Unix sockets with a name that are open now. Empty where there is no /proc."""
    try:
        with open("/proc/net/unix", errors="surrogateescape") as file:
            rows = [line.rstrip("\n").split(None, 7) for line in file]
    except OSError:
        return set()
    return {row[7] for row in rows if len(row) == 8 and row[7].startswith("/")}


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code.group(1), 8)), field)


def _rebase(path: str, old: str, new: str) -> str:
    return os.path.normpath(os.path.join(new, path.removeprefix(old).lstrip("/")))


def keep_running(profile: Profile, places: Places, programs: Iterable[str]) -> Iterator[Rule]:
    """Show, read-only, what a private temp folder would hide and the worker needs."""

    def hidden(path: str) -> bool:
        rule = profile.decide(path)
        in_a_private_place = rule.access is Access.PRIVATE and rule.path not in (path, "/dev", "/proc")
        return in_a_private_place and not profile.is_locked(path) and os.path.exists(path)

    wanted = [sys.base_prefix, os.path.realpath(sys.executable), *programs]
    for folder in filter(os.path.isabs, places.env.get("PATH", "").split(os.pathsep)):
        folder = os.path.normpath(folder)
        wanted.append(folder)
        is_the_users = hidden(folder) or within(folder, places.home)
        if is_the_users and os.path.isdir(folder) and os.access(folder, os.R_OK):
            wanted += [entry.path for entry in os.scandir(folder) if entry.is_symlink()]
    spellings = {spelling for path in wanted for spelling in (path, *steps_to(path))}
    shown = {next(filter(hidden, (*_installation(path), path))) for path in spellings if hidden(path)}
    for path in shown:
        if shown.isdisjoint(parents(path)):
            yield Rule(path, Access.READ, "a program is installed here")
    for path in map(os.path.realpath, ("/etc/resolv.conf", *filter(None, map(places.env.get, _CERTIFICATES)))):
        if hidden(path) and shown.isdisjoint(parents(path)):
            yield Rule(path, Access.READ, "name look-ups or certificates need it")


def _installation(path: str) -> Iterator[str]:
    """The folders that may hold the rest of the program at `path`, widest first."""
    for folder in reversed((path, *parents(path))):
        if os.path.basename(folder) == "node_modules":
            yield folder
        elif os.path.basename(folder) == "bin" and os.path.isdir(f"{os.path.dirname(folder)}/lib"):
            yield os.path.dirname(folder)
