"""The command as installed. scripts/check-wheel runs this against a wheel and a git URL too."""

import ast
import sys

from confine import __version__
from tests.support.world import PROJECT, SECRET
from tui.demo.model import bash


def test_a_real_worker_runs_and_is_flagged(world):
    assert world.crew("--version").stdout == f"crew {__version__}\n"
    world.model.scripts["peek"] = [bash(f"cat {world.lead}"), "Closed."]
    world.crew("start", "--name", "w", "peek")
    assert world.crew("wait", "w").stdout == "idle\n"
    assert [flag["path"] for flag in world.json("flags")] == [str(world.lead)]
    assert SECRET not in world.sent_to_model()


def imports_of(folder):
    for path in (PROJECT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    def banned(folder, *prefixes):
        return [name for name in imports_of(folder) if name.startswith(prefixes)]

    assert banned("confine", "tui", "textual", "rich", "click") == []
    for folder in ("policy", "sandbox", "engines", "watch"):
        assert banned(f"confine/{folder}", "confine.workers", "confine.crews") == []
    assert banned("confine/policy", "confine.sandbox", "confine.engines", "confine.watch") == []


def test_listing_imports_nothing_heavy(world):
    trace = world.run(sys.executable, "-X", "importtime", "-m", "tui", "list").stderr
    imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "click" in imported and not imported & {"textual", "rich", "asyncio", "acp", "mcp", "watchfiles", "mfusepy"}
