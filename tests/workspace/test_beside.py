"""A project's `beside` folders, such as ../lib, work from a checkout and are read-only."""

import pytest

from tests.support.checkouts import sh, work
from tests.support.world import SECRET, write

on_each_back_end = pytest.mark.parametrize(
    "back_end", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("bubblewrap", "landlock")]
)


def ask_for(world, *names, folder=None, more=""):
    path = write((folder or world.folder) / ".crew/project.toml", f"beside = {list(names)}\n{more}")
    return world.crew("accept", path).stdout


def refusal(world):
    return world.crew("start", "--engine", "command", "--checkout", "true", code=125).stderr


@pytest.fixture(autouse=True)
def library(world):
    world.repository(**{"src/code": ""})
    return write(world.home / "lib/code", "the library\n")


@on_each_back_end
def test_the_set_up_line_the_worker_and_its_check_find_it(world, back_end):
    assert "shows ../lib" in ask_for(world, "../lib/", more='setup = "cp ../lib/code at-set-up"')
    check = "grep library ../../lib/code && grep library ../got"
    work(world, "ls ../../lib && cp ../../lib/code ../got", folder=str(world.folder / "src"), check=check)
    assert world.status().check == "passed"
    assert world.flags() == []
    world.crew("merge", "w")
    assert (world.folder / "got").read_text() == "the library\n"
    assert (world.folder / "at-set-up").read_text() == "the library\n"


@on_each_back_end
def test_neither_it_nor_its_link_can_be_changed(world, library, back_end):
    ask_for(world, "../lib")
    attempts = ["echo x >> ../lib/code", "touch ../lib/new", "rm ../lib", "ln -s ~ ../more", "echo x >> .git/config"]
    checkout = work(world, "".join(f"({line}) && exit 1\n" for line in attempts) + "git commit --allow-empty -m Mine")
    assert library.read_text() == "the library\n"
    assert (checkout.parent / "lib").readlink() == library.parent


@on_each_back_end
def test_two_projects_and_a_worker_named_lib_each_have_their_own(world, back_end):
    other = world.home / "more/deep/app"
    write(world.home / "more/deep/lib/code", "another library\n")
    write(world.home / "more/shared/proto/code", "a protocol\n")
    sh(world, f"git clone -q . {other}")
    ask_for(world, "../lib")
    ask_for(world, "../lib", "../../shared/proto", folder=other)
    first = work(world, "cp ../lib/code got", "lib")
    second = work(world, f"! cat {first}/got && cat ../lib/code ../../shared/proto/code > got", folder=str(other))
    assert (first / "got").read_text() == "the library\n"
    assert (second / "got").read_text() == "another library\na protocol\n"


def test_removing_the_worker_leaves_the_folder_and_no_link(world, library):
    ask_for(world, "../lib")
    work(world, "true")
    world.crew("rm", "w")
    assert library.exists()
    assert not (world.root / "data-checkouts/w").exists()


def test_a_worker_in_place_gets_it_too(world, library):
    ask_for(world, "../lib")
    world.command("cat ../lib/code")
    assert world.wait().state == "done"
    assert "the project asks for it" in world.record().profile().decide(str(library)).reason


def test_it_needs_accepting(world):
    write(world.folder / ".crew/project.toml", 'beside = ["../lib"]')
    assert "crew accept" in refusal(world)


@pytest.mark.parametrize("name", ["..", "../..", "lib", "/etc", "~/lib", ""])
def test_only_a_folder_outside_the_repository_can_be_named(world, name):
    write(world.folder / ".crew/project.toml", f"beside = {[name]}")
    assert "'beside'" in refusal(world)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("../missing", "is not a folder"),
        ("../work/src", "overlaps the repository"),
        ("../../home", "overlaps the repository"),
        ("../.ssh", "hidden folder"),
        ("../keys", "hidden folder"),
        ("../.claude/projects", "hidden folder"),
        ("../../data", "of crew's"),
    ],
)
def test_it_never_opens_the_home_a_secret_store_or_a_conversation(world, name, words):
    write(world.home / ".ssh/id", SECRET)
    (world.home / "keys").symlink_to(".ssh")
    ask_for(world, name)
    assert words in refusal(world)


def test_a_profile_that_closes_it_is_not_overruled(world):
    write(world.home / "private/lib/code")
    world.profile("careful", 'closed = ["~/private"]')
    ask_for(world, "../private/lib")
    done = world.crew("start", "--engine", "command", "--checkout", "--profile", "careful", "true", code=125)
    assert "profile careful closes it" in done.stderr
