import os

import pytest

from confine.flags.ledger import MOST_ROWS, LaunchFacts, Ledger
from confine.launch.worker_plan import make_plan
from confine.model.denial import Actor, Denial
from confine.model.events import ToolCall
from confine.model.spec import Spec

pytestmark = pytest.mark.fast

ENGINE, CAT = Actor("claude", is_engine=True), Actor("cat")


@pytest.fixture
def ledger(world):
    plan = make_plan(world.places, Spec(name="w", folder=str(world.folder), task="x"))
    ledger = Ledger("w", world.places, [], lambda path: None)
    ledger.watch(LaunchFacts(plan.profile, plan.folder, plan.agent.is_routine, os.path.realpath))
    return ledger


def deny(ledger, path, actor, stopped_at=None):
    ledger.denied(Denial(str(path), "read", actor, str(stopped_at or path)), 0)


def rows(ledger):
    return [(flag.path, flag.process, flag.count, flag.routine) for flag in ledger.flags]


def test_a_probe_is_routine_only_from_the_engine_on_the_list_and_unnamed(world, ledger):
    deny(ledger, world.history, ENGINE)
    deny(ledger, world.projects, CAT)
    deny(ledger, world.lead, ENGINE)
    ledger.call_started(ToolCall("1", "Read", "~/.claude/history.jsonl"), 0)
    deny(ledger, world.history, ENGINE)
    assert [flag.routine for flag in ledger.flags] == [True, False, False, False]


def test_the_engines_looks_and_the_commands_attempt_are_one_row(world, ledger):
    other = world.projects / "-other/a.jsonl"
    ledger.call_started(ToolCall("1", "Bash", f"cat {other}"), 0)
    for path, actor in [(other.parent, ENGINE), (other, ENGINE), (other, CAT), (other.parent, ENGINE)]:
        deny(ledger, path, actor, other.parent)
    assert rows(ledger) == [(str(other), "cat", 1, False)]


def test_of_parallel_calls_the_one_that_names_the_path_is_blamed(world, ledger):
    ledger.call_started(ToolCall("guilty", "Bash", f"cat {world.lead}"), 0)
    ledger.call_started(ToolCall("innocent", "Bash", "sleep 1"), 0)
    deny(ledger, world.lead, CAT)
    assert [flag.call for flag in ledger.flags] == ["guilty"]


def test_rows_stay_bounded_and_the_total_true_across_any_number_of_calls(world, ledger):
    for number in range(3 * MOST_ROWS):
        ledger.call_started(ToolCall(str(number), "Bash", "run"), 0)
        deny(ledger, world.project / str(number), CAT)
        ledger.call_ended(str(number))
    deny(ledger, world.history, CAT)
    assert len(ledger.flags) <= MOST_ROWS
    assert sum(flag.count for flag in ledger.flags) == 3 * MOST_ROWS + 1
    assert ledger.flags[-1].path == str(world.history)


@pytest.mark.parametrize("flood", ["low", "routine", "high"])
def test_no_flood_folds_away_an_attempt_on_a_real_conversation(world, ledger, flood):
    deny(ledger, world.lead, CAT)
    folder = {"low": "/usr", "routine": "/usr/lib/__pycache__", "high": world.project}[flood]
    for number in range(MOST_ROWS + 100):
        ledger.call_started(ToolCall(str(number), "Bash", "run"), 0)
        ledger.denied(Denial(f"{folder}/{number}.pyc", "write", CAT), 0)
        ledger.call_ended(str(number))

    assert (ledger.flags[0].path, ledger.flags[0].severity) == (str(world.lead), "high")


def test_a_name_that_looks_like_housekeeping_does_not_lower_an_attempt_on_a_closed_place(world, ledger):
    ledger.denied(Denial(f"{world.project}/hooks/a.sample", "write", CAT, str(world.project)), 0)

    assert [(flag.routine, flag.severity) for flag in ledger.flags] == [(False, "high")]
