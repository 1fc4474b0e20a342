"""Keeps workers from changing crew itself, or the Python that it runs on."""

import os
import sys
from collections.abc import Iterator

import confine
from confine.model.errors import Refused
from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule
from confine.policy.programs import steps_to

_REASON = "crew itself runs from here, outside the sandbox; to lift this, install crew elsewhere with pipx"
_FIX = "Use --checkout, or install crew outside that folder, for example with: pipx install ."


def protect(profile: Profile) -> Iterator[Rule]:
    """Read-only rules for the parts of the installation in a writable place. Raises Refused if those won't do."""
    writable = [rule.path for rule in profile.rules if rule.access is Access.WRITE]
    package = os.path.dirname(os.path.abspath(confine.__file__))
    modules = [package, os.path.join(os.path.dirname(package), "tui"), *filter(os.path.isabs, sys.path)]
    for folder in map(os.path.realpath, modules):
        for place in writable:
            if within(place, folder):
                raise _exposed(place, f"crew loads its own code from {folder}")

    protected: list[str] = []
    for path in (sys.prefix, sys.base_prefix, *modules, sys.executable):
        *links, real = steps_to(path)
        for step in (*links, real):
            if profile.decide(step).access is not Access.WRITE or any(within(step, done) for done in protected):
                continue
            if step in links or step in writable or not os.path.exists(step):  # no mount can hold these
                raise _exposed(step, f"crew runs from {path}")
            protected.append(step)
    yield from (Rule(path, Access.READ, _REASON, guard=True, about="crew's own installation") for path in protected)


def _exposed(path: str, how: str) -> Refused:
    return Refused("crew_exposed", f"A worker could change {path}, and {how}.", _FIX, path)
