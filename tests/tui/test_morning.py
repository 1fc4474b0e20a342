"""The `notify` command and the summary."""

import json
import shlex
import time

import pytest

from confine import files
from confine.crews.accept import accept
from confine.keeper import notify
from confine.model.errors import CrewError
from confine.model.events import Flag
from confine.model.removed import DAY
from confine.policy import trust
from tests.support.pilot import dashboard
from tests.support.world import until, write
from tests.tui.test_day import on_record
from tui.demo.model import bash


def notifying(world, *words):
    return write(world.home / ".config/crew/config.toml", f"notify = {json.dumps(list(map(str, words)))}\n")


def test_notify_gets_each_event_as_data_and_a_command_that_hangs_delays_nothing(world):
    told, gate = write(world.root / "told"), world.root / "gate"
    notifying(world, "sh", "-c", f"cat >> {told}; until [ -e {gate} ]; do sleep 0.2; done; exit 3")

    def heard(count):
        lines = until(lambda: len(found := told.read_text().splitlines()) >= count and found)
        return [json.loads(line) for line in lines]

    hostile = f"$(touch {world.root}/ran) \\033[2J"
    world.command(
        f"cat {world.project}/$(seq -s ' {world.project}/' 12); printf {shlex.quote(hostile)} >&2; exit 1", "bad"
    )
    world.wait("bad")
    heard(11)
    world.turn([bash("touch file"), "Done."], permission_mode="manual")
    heard(12)
    world.crew("approve", "w")
    heard(13)
    world.workers.kill("w")
    world.confined("true")

    events = heard(13)
    kinds = [(each["worker"], each["event"]) for each in events]
    assert sorted(kinds[:11]) == [("bad", "failed"), *[("bad", "flag")] * 10]
    assert kinds[11:] == [("w", "asks"), ("w", "finished")]
    assert "$(touch" in str(events) and "\x1b" not in "".join(each["text"] for each in events)
    assert not (world.root / "ran").exists()
    write(gate)
    until(lambda: (world.data / "notify.log").read_text().count("exited with code 3") == 13)


@pytest.mark.fast
def test_a_notify_command_that_never_ends_or_is_missing_is_logged(world, monkeypatch):
    monkeypatch.setattr(notify, "_PATIENCE", 0.05)
    on_record(world, "w")
    for words, said in ((["sleep", 1000], "was stopped after"), (["./tell"], "is not installed")):
        notifying(world, *words)
        notify.tell(world.places, world.status(), "finished", "has finished")
        until(lambda said=said: said in (world.data / "notify.log").read_text())
    until(lambda: not world.processes())


@pytest.mark.fast
def test_notify_runs_nothing_that_a_worker_could_have_written(world):
    world.workers.store.create()
    script = write(world.folder / "tell", "#!/bin/sh\n")
    script.chmod(0o755)
    forms = [[script], ["~/work/tell"], ["sh", script], ["sh", "-c", "cat | $HOME/work/tell"]]
    forms += [["true", word] for word in (f"-sK{script}", f"@{script}", f"PATH=/usr/bin:{world.folder}")]
    for words in forms:
        notifying(world, *words)
        assert notify.command(world.places)
    trust.note_writable(world.places, [str(world.folder)])
    for words in forms:
        notifying(world, *words)
        with pytest.raises(CrewError, match="a worker could have written"):
            notify.command(world.places)

    settings = notifying(world, "true")
    settings.rename(world.folder / "dotfile")
    settings.symlink_to(world.folder / "dotfile")
    with pytest.raises(CrewError, match="has not been accepted"):
        notify.command(world.places)
    assert accept(world.places, str(settings), "/")[1] == ["notifies with: true"]
    assert notify.command(world.places)[0].endswith("/true")


@pytest.mark.fast
async def test_the_summary_has_what_happened_since_the_last_look_by_crew(world):
    now, night = time.time(), {"crew": "/shop/night.toml"}
    old = {"created": now - 3 * DAY}
    on_record(world, "earlier", finished=now - 2 * DAY, cost_usd=7.0, **old, **night)
    on_record(world, "across", finished=now - 60, cost_usd=5.0, result="## Done\n**Fixed** it", **old, **night)
    write(world.data / "workers/across/spent.jsonl", f"[{now - 2 * DAY}, 3, 0]\n[{now - DAY}, 2, 0]\n")
    on_record(world, "broken", finished=now - 30, check="failed", cost_usd=0.5, flags=1, **night)
    flag = Flag(id=1, worker="broken", time=now - 40, path="/key", reason="secret", process="cat", source="sandbox")
    files.save(world.record("broken").flags_path, [flag])
    on_record(world, "gone", finished=now - 20, tokens=900)
    world.workers.remove("gone")
    world.host.summaries.note_look(now - 1.5 * DAY)

    crew, alone = world.json("summary")["crews"]
    assert (crew["finished"], crew["failed"], crew["blocked"], crew["cost_usd"]) == (["across"], ["broken"], 1, 2.5)
    assert (alone["crew"], alone["tokens"], alone["workers"][0]["removed"]) == (None, 900, True)
    said = world.crew("summary").stdout
    assert "/shop/night.toml: 1 failed, 1 finished, 1 attempt blocked, $2.50" in said and "Fixed it" in said
    assert "nothing has happened" in world.crew("summary").stdout
    assert "$12.50" in world.crew("summary", "--since", "4d").stdout
    assert "is not a time" in world.crew("summary", "--since", "25:00", code=2).stderr

    world.host.summaries.note_look(now - 1.5 * DAY)
    async with dashboard(world) as screen:
        await screen.sees("2 workers stopped while you were away")
        await screen.press("w")
        await screen.sees(r"1 attempt blocked, \$2.50.*\n.*broken +✗ failed +⚑ 1", r"gone .*\(removed\)")
        await screen.press("[")
        await screen.sees("earlier +✓ finished")
        await screen.press("enter")
        await screen.sees("╭─ broken")


@pytest.mark.fast
async def test_the_summary_lasts_until_it_is_read_and_has_what_was_tidied_away_or_still_waits(world):
    now, summaries = time.time(), world.host.summaries
    crew = {"crew": "/clients/acme-corporation/platform-services/billing/night.toml", "created": now - 3 * DAY}
    on_record(world, "waits", finished=now - 2 * DAY, question="Go on?", **crew)
    on_record(world, "tidied", state="killed", finished=now - 60, question="More?", tokens=2500, **crew)
    on_record(world, "errored", state="killed", finished=now - 60, outcome="errored", **crew)
    on_record(world, "stopped", state="killed", finished=now - 60, outcome="cut_off", **crew)
    world.workers.remove("tidied")
    summaries.note_use(now - DAY)

    async with dashboard(world) as screen:
        await screen.press("j")
    assert summaries.last_looked() == now - DAY
    async with dashboard(world) as screen:
        await screen.press("w", "k")
        await screen.sees("▌waits +◆ waiting", "errored +✗ failed", "tidied +✓ finished +2500", "2,500 tokens")
        assert "stopped " not in screen.screen()
    assert summaries.last_looked() >= now
