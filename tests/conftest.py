import sys
from pathlib import Path

import pytest

from tests.support.world import World


def pytest_sessionstart(session):
    if session.config.option.markexpr == "fast":
        return
    if sys.platform == "linux" and len(Path("/proc/net/route").read_text().splitlines()) > 1:
        pytest.exit("These tests run real agents, so they need a loopback-only network. Run scripts/test.", 1)


def pytest_collection_modifyitems(items):
    if sys.platform != "linux":
        items[:] = [item for item in items if not item.get_closest_marker("linux")]


@pytest.fixture
def world(request):
    world = World()
    if request.node.get_closest_marker("fast"):
        world.env["CREW_SANDBOX"] = "none"  # so that whatever it starts by mistake is refused
    yield world
    world.close()
