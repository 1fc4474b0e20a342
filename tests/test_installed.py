"""The command as installed. scripts/check-wheel runs this against a wheel and a git URL too."""

import sys

from confine import __version__
from tests.support.world import SECRET
from tui.demo.model import bash


def test_a_real_worker_runs_and_is_flagged(world):
    assert world.crew("--version").stdout == f"crew {__version__}\n"
    world.model.scripts["peek"] = [bash(f"cat {world.lead}"), "Closed."]
    world.crew("start", "--name", "w", "peek")
    assert world.crew("wait", "w").stdout == "idle\n"
    assert [flag["path"] for flag in world.json("flags")] == [str(world.lead)]
    assert SECRET not in world.sent_to_model()


def test_listing_imports_nothing_heavy(world):
    trace = world.run(sys.executable, "-X", "importtime", "-m", "tui", "list").stderr
    imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "click" in imported and not imported & {"textual", "rich", "asyncio", "acp", "mcp", "watchfiles", "mfusepy"}
