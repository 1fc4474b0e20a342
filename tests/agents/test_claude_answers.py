"""Answers that last, plan mode, the cost during a turn, and the user's slash commands."""

import json
import re

import pytest

from confine.host.host import Host
from confine.model import events
from confine.model.shown import SlashCommand
from confine.model.spec import Caps
from tests.support.world import until, write
from tui.demo.model import Call, bash


def test_always_holds_for_the_like_and_across_a_resume_and_for_nothing_else(world):
    steps = [bash("git init -q one"), bash("git init -q two"), bash("mkfifo three"), "Made."]
    (ask,) = world.turn(steps, permission_mode="manual").asks
    assert "git init" in ask.always and ask.always in world.crew("approve", "--always", "w").stdout
    until(lambda: [ask.summary for ask in world.status().asks] == ["mkfifo three"])
    world.crew("approve", "w")
    world.wait()
    world.workers.kill("w")
    world.model.scripts["again"] = [bash("git init -q four"), bash("mkfifo five")]
    world.crew("send", "w", "again")
    assert [ask.summary for ask in world.wait().asks] == ["mkfifo five"] and (world.folder / "four").exists()
    assert world.flags() == [] and not (world.folder / ".claude/settings.local.json").exists()


def test_a_question_has_its_options_descriptions_and_no_always(world):
    options = [{"label": "Redis", "description": "Fast"}, {"label": "Disk", "description": "Lasts"}]
    question = {"question": "Where?", "header": "Store", "multiSelect": False, "options": options}
    (ask,) = world.turn([Call("AskUserQuestion", {"questions": [question]})]).asks
    assert (ask.questions[0].descriptions, ask.always) == (("Fast", "Lasts"), "")


def test_in_plan_mode_nothing_changes_until_the_plan_is_approved_and_then_it_asks_no_more(world):
    def follow_its_plan_file(request):
        found = re.search(r"(/[^ ]+/plans/[\w-]+\.md)", json.dumps(request))
        if found:
            steps[1] = Call("Write", {"file_path": found[1], "content": "# Add a file\n\nWith touch."})

    early = Call("Write", {"file_path": str(world.folder / "early"), "content": ""})
    steps = [early, None, Call("ExitPlanMode", {}), bash("touch late"), "Built."]
    world.model.on_request = follow_its_plan_file
    assert world.turn(steps, permission_mode="plan").asks[0].tool == "Write"
    world.crew("deny", "w")
    (ask,) = until(lambda: [ask for ask in world.status().asks if ask.plan])
    assert (ask.summary, ask.plan) == ("Add a file", "# Add a file\n\nWith touch.")
    world.crew("approve", "w")
    assert world.wait().result == "Built." and [path.name for path in world.folder.iterdir()] == ["late"]
    world.workers.kill("w")
    world.model.scripts["more"] = [bash("touch later"), "Built more."]
    world.crew("send", "w", "more")
    assert world.wait().result == "Built more." and (world.folder / "later").exists() and world.flags() == []


def test_cost_moves_during_a_turn_outlasts_a_kill_and_a_cap_can_be_raised_meanwhile(world):
    price = world.turn(["One call."], "meter").cost_usd
    waits = bash("touch ready; until [ -e go ]; do sleep 0.02; done")
    world.model.scripts |= {"the job": [waits, *[bash("true")] * 3, bash("touch far; sleep 100")]}
    world.model.scripts["did not finish"] = [bash("touch far; sleep 100")]
    world.start("the job", caps=Caps(cost_usd=2.5 * price))
    assert until(lambda: world.status().cost_usd) == pytest.approx(price, rel=0.1)
    assert world.status().finished is None
    assert "stops at $50.00" in world.crew("cap", "w", "--max-cost", "50").stdout
    write(world.folder / "go")
    until((world.folder / "far").exists)
    world.keeper().kill()
    calls = len(world.requests) - 1
    world.model.scripts["did not finish"] = ["Finished."]
    until(lambda: world.status().state == "lost")
    world.crew("resume", "w")
    status = world.wait()
    assert status.result == "Finished." and status.finished >= world.events(events.TurnEnded)[-1].time
    assert status.cost_usd == status.day_cost == pytest.approx((calls + 1) * price, rel=0.1)


@pytest.mark.fast
def test_slash_commands_are_the_users_the_projects_and_those_of_plugins_that_are_on(world):
    write(world.config / "commands/ship.md", "\ufeff---\r\ndescription: 'Ship it'\r\nargument-hint: [tag]\r\n---\r\nGo")
    write(world.config / "skills/pdf/SKILL.md", "---\nname: pdf\ndescription: >\n  Reads\n  PDFs\n---\n")
    write(world.config / "skills/inner/SKILL.md", "---\nuser-invocable: false\n---\n")
    write(world.folder / ".claude/commands/db/migrate.md", "# Migrate \x1b[31mit\n")
    plugins = {f"{name}@shop": [{"installPath": str(world.home / name)}] for name in ("on", "off")}
    write(world.config / "plugins/installed_plugins.json", json.dumps({"plugins": plugins}))
    write(world.config / "settings.json", '{"enabledPlugins": {"on@shop": true, "off@shop": false}}')
    for name in ("on", "off"):
        write(world.home / name / "commands/lint.md", "Lint")
    assert Host(world.places).machine.slash_commands(str(world.folder / "sub")) == [
        SlashCommand("db:migrate", "Migrate it"),
        SlashCommand("on:lint", "Lint"),
        SlashCommand("pdf", "Reads PDFs"),
        SlashCommand("ship", "Ship it", "[tag]"),
    ]
