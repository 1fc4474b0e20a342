import sys
from collections import Counter
from functools import cache

import pytest

from confine.model import guarantees
from confine.model.errors import Refused
from confine.policy.places import Places
from confine.sandbox import select
from tests.support.world import World, leave_out


def pytest_sessionstart(session):
    if session.config.option.markexpr == "fast" or sys.platform != "linux":
        return
    from tests.support import fences

    if not fences.is_cut_off():
        pytest.exit("These tests run real agents, so they must be cut off from the network. Run scripts/test.", 1)


def pytest_collection_modifyitems(items):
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
    """The one that it is marked with, or else the one that crew would pick."""
    wanted = [name for name in guarantees.OF if test.get_closest_marker(name)]
    outcomes = {name: trials().get(name, Refused("sandbox_unavailable", "It is not chosen.", "")) for name in wanted}
    problems = {name: found.reason for name, found in (outcomes or trials()).items() if isinstance(found, Refused)}
    working = [name for name in outcomes or trials() if name not in problems]
    if not working or (wanted and problems):
        leave_out(f"the tests that need {' or '.join(problems)}. {' '.join(problems.values())}")
    return working[0]


@pytest.fixture
def world(request):
    # A fast test gets no back end, so that whatever it starts by mistake is refused.
    backend = "none" if request.node.get_closest_marker("fast") else backend_for(request.node)
    world = World()
    world.env["CREW_SANDBOX"] = backend
    yield world
    world.close()
