"""The table of calls is all that another machine answers, and each call in it can get there."""

import msgspec
import pytest

from confine.host.calls import CALLS
from confine.host.terminal import Terminal
from confine.host.workers import Workers
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.remote import wire
from confine.remote.near.hosts import Hosts
from confine.remote.near.overrides import OVERRIDES
from confine.threads import in_background

SENT = {name: entry for name, entry in CALLS.items() if entry.delivery != "never"}


@pytest.mark.fast
def test_every_call_that_is_not_sent_has_an_override():
    assert set(CALLS) - set(SENT) <= set(OVERRIDES)


@pytest.mark.fast
@pytest.mark.parametrize("name", SENT)
def test_a_call_that_is_sent_takes_and_gives_plain_values(name):
    for kind in SENT[name].function.__annotations__.values():
        assert "CustomType" not in repr(msgspec.inspect.type_info(kind))


@pytest.mark.parametrize("method", [Terminal.shell, Workers.finish_interrupted, Workers.__init__])
def test_a_host_answers_nothing_else(world, box, method):
    connection = Hosts(world.places).find("box").link.connect()

    kind, body = connection.send(msgspec.json.encode(wire.Call(method.__qualname__))).result(60)

    assert kind == wire.FAILURE
    assert "does not know the request" in wire.decode(body, wire.Failure).reason


def test_a_hosts_fix_names_the_worker_as_it_is_typed_here(world, box):
    host = Hosts(world.places).joined
    spec = Spec(name="w", folder=str(world.folder), engine="command", task="true", host="box")
    host.starting.add(spec)

    with pytest.raises(CrewError) as raised:
        host.starting.add(spec)

    assert raised.value.fix == "Choose another name, or run: crew rm box:w"


@pytest.mark.parametrize("machine", [None, "box"])
def test_unnamed_workers_that_start_at_once_each_get_a_name(world, box, machine):
    spec = Spec(folder=str(world.folder), engine="command", task="true", host=machine)

    added = [in_background(Hosts(world.places).joined.starting.add, spec) for _ in range(4)]

    assert len({future.result(60).name for future in added}) == 4
