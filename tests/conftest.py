import sys
from collections import Counter
from functools import cache

import pytest

from confine.model import guarantees
from confine.model.errors import Refused
from confine.policy.places import Places
from confine.sandbox import select
from tests.support.world import World, leave_out

_NOT_CHOSEN = Refused("sandbox_unavailable", "CREW_SANDBOX names another.", "")
FIRST_TIER = {
    "tests": "installed manual",
    "agents": "claude protocols",
    "flags": "blocked_writes ledger routine",
    "keeper": "format_1 step",
    "policy": "conversations network tool_settings",
    "sandbox": "backend choosing conversations guards home landlock like_outside network",
    "tui": "flags journeys look outcomes terminal",
    "workspace": "confinement landing undo",
}
"""The files that a plain `scripts/test` runs, by folder. Every other test counts as `long`."""


def pytest_sessionstart(session):
    if session.config.option.markexpr == "fast" or sys.platform != "linux":
        return
    from tests.support import fences

    if not fences.is_cut_off():
        pytest.exit("These tests run real agents, so they must be cut off from the network. Run scripts/test.", 1)


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") not in FIRST_TIER.get(item.path.parent.name, "").split():
            item.add_marker("long")
    if sys.platform != "linux":
        on_linux = ("linux", "bubblewrap", "landlock")
        items[:] = [item for item in items if not any(map(item.get_closest_marker, on_linux))]


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.items():
        terminalreporter.write_line(f"Left out, {count} of them: {reason.removeprefix('Skipped: ')}")


@cache
def trials():
    return dict(select.trials(Places.from_env()))


def backend_for(test):
    """The strongest that works, of those that its marks allow."""
    named = [name for name in guarantees.OF if test.get_closest_marker(name)]
    needed = [mark.args[0] for mark in test.iter_markers("holds")]
    able = [name for name in named or trials() if all(getattr(guarantees.OF[name], held) for held in needed)]
    outcomes = {name: trials().get(name, _NOT_CHOSEN) for name in able}
    problems = {name: found.reason for name, found in outcomes.items() if isinstance(found, Refused)}
    working = [name for name in able if name not in problems]
    if not working or (named and problems):
        leave_out(f"the tests that need {' or '.join(problems) or 'another back end'}. {' '.join(problems.values())}")
    return working[0]


@pytest.fixture
def backend(request):
    """A fast test gets none, so that whatever it starts by mistake is refused."""
    return "none" if request.node.get_closest_marker("fast") else backend_for(request.node)


@pytest.fixture
def world(backend):
    world = World()
    world.env["CREW_SANDBOX"] = backend
    yield world
    world.close()
