"""Whatever rule a file that gives things adds by mistake, no plan comes out that opens another conversation."""

import pytest

from confine.launch.plan import plan_line
from confine.launch.worker_plan import make_plan
from confine.model.errors import Refused
from confine.model.profile import Access, Rule
from confine.model.spec import Spec
from confine.policy.given import toolchains
from tests.support.world import LEAD, OWN, write

pytestmark = pytest.mark.fast

MISTAKES = {
    "a transcript": lambda world: (world.lead, Access.READ, {}),
    "a transcript, as if it were its own": lambda world: (world.lead, Access.WRITE, {"by_name": True}),
    "a transcript's side folder": lambda world: (world.project / LEAD, Access.WRITE, {"by_name": True}),
    "a transcript, spelled another way": lambda world: (f"{world.config}/a/../projects/p", Access.READ, {}),
    "a project's memory": lambda world: (world.project / "memory", Access.WRITE, {"by_name": True}),
    "each name with a prefix": lambda world: (world.project / OWN, Access.WRITE, {"by_name": True, "prefix": True}),
    "a project": lambda world: (world.project, Access.COPY, {}),
    "the projects folder": lambda world: (world.projects, Access.READ, {}),
    "the projects folder, only withheld": lambda world: (world.projects, Access.CLOSED, {"withheld": True}),
    "the projects folder, as any closed place": lambda world: (world.projects, Access.CLOSED, {}),
    "the history": lambda world: (world.history, Access.READ, {}),
    "the config folder": lambda world: (world.config, Access.WRITE, {}),
    "the folder around that": lambda world: (world.home, Access.WRITE, {}),
    "a private place with no backing": lambda world: (world.project, Access.PRIVATE, {"by_name": True}),
    "a private place backed by a project": lambda world: ("/mine", Access.PRIVATE, {"backing": str(world.project)}),
}


def give(monkeypatch, path, access, options):
    monkeypatch.setattr(toolchains, "rules", lambda *_: [Rule(str(path), access, "a mistake", **options)])


def plan(world, **fields):
    return make_plan(world.places, Spec(name="w", folder=str(world.folder), task="x", **fields))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_rule_that_would_open_a_conversation_is_refused(world, monkeypatch, mistake):
    worker = plan(world)
    give(monkeypatch, *MISTAKES[mistake](world))
    with pytest.raises(Refused, match="would leave your conversations open"):
        plan(world)
    with pytest.raises(Refused, match="would leave your conversations open"):
        plan_line(world.places, "w", "true", worker.profile_spec, worker.needs)


def test_the_same_rule_for_any_other_file_is_kept(world, monkeypatch):
    notes = write(world.home / "notes.jsonl")
    give(monkeypatch, notes, Access.READ, {})
    assert plan(world).profile.decide(str(notes)).access is Access.READ


def test_a_worker_gets_the_conversation_that_it_had_before(world):
    write(world.own, "{}\n")
    assert plan(world, session_id=OWN, launched=True).profile.decide(str(world.own)).access is Access.WRITE
