"""A worker's profile in words: first a few plain lines, and then every rule."""

import os
from collections.abc import Container

from confine.model import guarantees
from confine.model.events import Flag
from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule
from confine.model.shown import Machine, Worker
from confine.model.text import one_line
from tui.look import words

_MOST_NAMED = 4
_RANK = (Access.WRITE, Access.CLOSED, Access.OWN, Access.PRIVATE, Access.COPY, Access.READ)


def in_brief(worker: Worker, profile: Profile, flags: list[Flag], machine: Machine) -> list[tuple[str, str]]:
    def paths(rules: list[Rule]) -> list[str]:
        return [one_line(machine.abbreviate(rule.path)) for rule in rules]

    def chosen(access: Access) -> list[Rule]:
        by_profile = f"profile {profile.name} "
        return [rule for rule in profile.rules if rule.access is access and rule.reason.startswith(by_profile)]

    config, folder = os.path.dirname(machine.projects), profile.decide(worker.folder)
    written = [rule for rule in profile.rules if rule.access is Access.WRITE and not rule.engine_only]
    written = [rule for rule in written if not within(rule.path, config)]
    written = [rule for rule in written if not any(within(rule.path, each.path) for each in written if each != rule)]
    is_guarded = any(rule.guard and within(rule.path, folder.path) for rule in profile.rules)
    can_change = [
        *paths(written),
        *["but not what your own tools would run there"] * (is_guarded and folder in written),
    ]
    can_read = paths(chosen(Access.READ))
    has_home = not profile.decide(machine.home).access.hides
    held = guarantees.OF.get(worker.sandbox or "")
    lines = {
        "can change": [*can_change, "its own conversation, home and temp files"],
        "can read": [*can_read, *["your home folder"] * has_home, "the system, your tools and their settings"],
        "can't read": [
            *paths(chosen(Access.CLOSED)),
            f"other conversations or workers, or {'known stores of keys' if has_home else 'the rest of your home'}",
        ],
        "can reach": [words.network_of(profile)],
        "can start": ["sandboxes of its own"] * profile.nested_sandboxes,
        "was refused": _refused(worker, flags, machine),
        "lacks": [f"on {worker.sandbox}: {'; '.join(held.lacking)}"] if held and held.lacking else [],
    }
    return [(label, "\n".join(said)) for label, said in lines.items() if said]


def _refused(worker: Worker, flags: list[Flag], machine: Machine) -> list[str]:
    raised = sorted((flag for flag in flags if not flag.routine), key=lambda flag: flag.severity != "high")
    said = []
    for flag in raised[:_MOST_NAMED]:
        path = machine.abbreviate(flag.path)
        said += [f"to {words.wanted(flag)}", path] if flag.severity == "high" else [f"to {words.verb(flag)} {path}"]
    said += [f"and {len(raised) - _MOST_NAMED:,} more"] * (len(raised) > _MOST_NAMED)
    if worker.monitor_problems:
        said.append(f"not every attempt could be seen: {worker.monitor_problems[0]}")
    return list(map(one_line, said)) or ["nothing"]


def in_full(profile: Profile, machine: Machine, present: Container[str]) -> list[tuple[Access, str, str]]:
    """Each reason with its paths. Of those that are not on this machine, such as another system's, only the number."""
    groups: dict[tuple[Access, str], list[Rule]] = {}
    for rule in sorted(profile.rules, key=lambda rule: (not rule.conversations, _RANK.index(rule.access))):
        groups.setdefault((rule.access, rule.reason), []).append(rule)
    found = []
    for (access, reason), rules in groups.items():
        paths = [machine.abbreviate(rule.path) + "*" * rule.prefix for rule in rules if rule.path in present]
        if absent := len(rules) - len(paths):
            paths.append(f"{words.plural(absent, 'path')} that {'is' if absent == 1 else 'are'} not there now")
        found.append((access, reason, one_line(", ".join(paths), 20_000)))
    return found
