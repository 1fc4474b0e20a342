"""hosts.toml: its mistakes, and who may write it."""

import re
import sys

import pytest

from confine.model.errors import CrewError
from confine.policy.config.hosts_file import Address, load_hosts
from tests.support.sshd import list_hosts
from tests.support.world import write

GOOD = '[hosts.box]\nssh = ["-p", "2222", "-oUser=me", "-vi", "key", "box"]\ncommand = "~/bin/crew"\n'


@pytest.mark.fast
def test_it_reads_the_same_however_it_was_saved(world):
    for content in (GOOD.encode(), GOOD.replace("\n", "\r\n").encode("utf-8-sig")):
        write(list_hosts(world), content)
        assert load_hosts(world.places) == [
            Address("box", ("-p", "2222", "-oUser=me", "-vi", "key", "box"), "~/bin/crew")
        ]


@pytest.mark.fast
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[host.box]\nssh = "a"', "Did you mean 'hosts'"),
        ('[hosts]\nbox = "a"', r"Write \[hosts.NAME\]"),
        ("[hosts.box]", "'ssh' is missing"),
        ('[hosts.box]\nssh = "a"\ncomand = "b"', "Did you mean 'command'"),
        ('[hosts.box]\nssh = "a"\ncommand = ""', "'command' can't be"),
        ('[hosts.box.example.com]\nssh = "a"', "a name without dots"),
        ('[hosts.box]\nssh = "a"\n[hosts.box]\nssh = "b"', "only once"),
        ('[hosts.box]\nssh = "a"\nssh = "b"', "only once"),
        ('[hosts.box]\nssh = ["-p", 2222, "a"]', "quotes around numbers"),
        ('[hosts.any]\nssh = "a"', "can't be a host's name"),
        ('[hosts."a:b"]\nssh = "a"', "can't be a host's name"),
        ('[hosts.box]\nssh = "ssh me@box"', "as a list"),
        ('[hosts.box]\nssh = "me@box:2222"', "has a port"),
        ('[hosts.box]\nssh = ["ssh", "box"]', "starts with ssh"),
        ('[hosts.box]\nssh = ["box", "ls"]', "one destination"),
        ('[hosts.box]\nssh = ["box", "-p"]', "needs a value"),
        ('[hosts.box]\nssh = ["-vA", "box"]', "forwards nothing"),
        ('[hosts.box]\nssh = ["--", "box"]', "forwards nothing"),
    ],
)
def test_a_mistake_is_named_with_its_fix(world, text, words):
    list_hosts(world, text)
    with pytest.raises(CrewError) as caught:
        load_hosts(world.places)
    assert "hosts.toml" in caught.value.reason and re.search(words, caught.value.with_fix)


@pytest.mark.fast
def test_without_the_file_none_of_this_is_loaded(world):
    script = "import sys; from tui.cli import crew; crew(['list'], standalone_mode=False); print(list(sys.modules))"
    assert "confine.remote" not in world.run(sys.executable, "-c", script).stdout
    assert "names no host" in world.crew("start", "--host", "box", "task", code=1).stderr
    list_hosts(world)
    assert "confine.remote" in world.run(sys.executable, "-c", script).stdout


def test_no_worker_can_change_it_and_one_that_could_have_needs_accepting(world):
    file = list_hosts(world, "[hosts]\n")
    assert world.verdicts([f"echo >> {file}", f"touch {file}.new", "touch own"])[0] == ["touch own"]
    assert world.crew("list").stderr == ""

    file.unlink()
    file.symlink_to(write(world.folder / "hosts.toml", "[hosts]\n"))
    listed = world.crew("list")
    assert f"crew accept {file}" in listed.stderr and "worker-1" in listed.stdout
    world.crew("accept", file)
    assert world.crew("list").stderr == ""
    world.confined("echo '# mine' >> hosts.toml")
    assert file.read_text() == "[hosts]\n"
    write(file, "[hosts]\n# changed\n")
    assert "crew accept" in world.crew("list").stderr
