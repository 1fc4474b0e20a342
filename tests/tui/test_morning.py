"""The `notify` command and the summary."""

import json
import os
import shlex

import pytest

from confine.crews.accept import accept
from confine.keeper import notify
from confine.model.errors import CrewError
from confine.policy import trust
from tests.support.world import until, write
from tui.demo.model import bash


def notifying(world, *words):
    return write(world.home / ".config/crew/config.toml", f"notify = {json.dumps(list(map(str, words)))}\n")


def test_notify_gets_each_event_as_data_and_a_command_that_hangs_delays_nothing(world):
    told, gate = write(world.root / "told"), world.root / "gate"
    os.mkfifo(gate)
    notifying(world, "sh", "-c", f"cat >> {told}; cat {gate}; exit 3")

    def heard(count):
        lines = until(lambda: len(found := told.read_text().splitlines()) >= count and found)
        return [json.loads(line) for line in lines]

    hostile = f"$(touch {world.root}/ran) \\033[2J"
    world.command(f"cat {world.lead}; printf {shlex.quote(hostile)} >&2; exit 1", "bad")
    world.wait("bad")
    heard(2)
    world.turn([bash("touch file"), "Done."], permission_mode="manual")
    heard(3)
    world.crew("approve", "w")
    heard(4)
    world.workers.kill("w")
    world.confined("true")

    events = heard(4)
    kinds = [(each["worker"], each["event"]) for each in events]
    assert [*sorted(kinds[:2]), *kinds[2:]] == [("bad", "failed"), ("bad", "flag"), ("w", "asks"), ("w", "finished")]
    assert "$(touch" in str(events) and "\x1b" not in "".join(each["text"] for each in events)
    assert not (world.root / "ran").exists()
    with open(gate, "w"):
        pass
    until(lambda: (world.data / "notify.log").read_text().count("exited with code 3") == 4)


@pytest.mark.fast
def test_notify_runs_nothing_that_a_worker_could_have_written(world):
    world.workers.store.create()
    script = write(world.folder / "tell", "#!/bin/sh\n")
    script.chmod(0o755)
    forms = ([script], ["~/work/tell"], ["sh", script], ["sh", "-c", "cat | $HOME/work/tell"])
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
