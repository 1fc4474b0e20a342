"""What a hidden check names by path is closed to every worker, and open to the check."""

import json

import pytest

from confine.launch import hidden_checks
from confine.model.spec import Spec
from tests.support.checkouts import commit, sh, work
from tests.support.lead import lead_in
from tests.support.world import write

WORDS = "words of the script"
on_each_back_end = pytest.mark.parametrize(
    "back_end", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("bubblewrap", "landlock")]
)


@pytest.fixture(autouse=True)
def script(world):
    world.repository()
    return write(world.home / "checks/weeks.sh", f"test -e readme # {WORDS}\n")


def crew_file(world, path, **workers):
    tables = (
        f"[workers.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        for name, keys in workers.items()
    )
    defaults = f'[defaults]\nengine = "command"\ncheckout = true\nfolder = "{world.folder}"\n'
    return write(path, defaults + "".join(tables))


@on_each_back_end
@pytest.mark.parametrize("check", ["sh ~/checks/weeks.sh", 'for f in "$HOME/checks"; do sh $f/weeks.sh; done'])
def test_the_check_reads_it_and_its_worker_is_flagged_for_trying(world, script, check, back_end):
    work(world, f"cat {script}; true", check=check)
    assert world.status().check == "passed"
    assert WORDS not in world.logs()
    assert [(flag.severity, flag.allowable) for flag in world.flags()] == [("high", False)]


@on_each_back_end
def test_it_is_closed_even_to_a_worker_whose_profile_gives_its_folder(world, script, back_end):
    write(world.home / "checks/open", "open words")
    world.profile("wide", 'readable = ["~/checks"]')
    look = {"task": f"cat {script.parent}/*; true", "profile": "wide"}
    path = crew_file(world, world.folder / "crew.toml", first=look, w={"task": "true", "check": f"sh {script}"})
    world.crew("up", path)
    work(world, look["task"], "outsider", profile="wide")
    world.wait("first")
    assert world.wait().check == "passed"
    for name in ("first", "outsider"):
        assert "open words" in world.logs(name)
        assert WORDS not in world.logs(name)


def test_an_untracked_script_in_the_repository_is_not_copied_or_lent(world):
    commit(world, "echo secret.sh > .gitignore; echo '*.sh' > .worktreeinclude")
    write(world.folder / "secret.sh", f"true # {WORDS}\n")
    sh(world, "git stash -qa; git stash pop -q")
    objects = "git cat-file --batch-all-objects --batch | grep -a 'of the'"
    look = f"cat secret.sh; cat {world.folder}/secret.sh; {objects}; true"
    work(world, look, check=f"sh -e {world.folder}/secret.sh")
    assert world.status().check == "passed"
    assert WORDS not in world.logs()


@pytest.mark.parametrize(
    ("line", "named", "is_hidden"),
    [
        ("touch ~/expected.json", "--against=~/expected.json", True),
        ("ln -s checks/weeks.sh ~/link", "~/link", True),
        ("mkdir ~/bin; touch ~/bin/weeks.sh", "~/bin/weeks.sh", True),
        ("mkdir ~/bin; touch ~/bin/pytest", "~/bin/pytest", False),
        ("mkdir -p ~/env/bin; touch ~/env/pyvenv.cfg ~/env/bin/activate", "~/env/bin/activate", False),
        ("mkdir -p node_modules/.bin; touch node_modules/.bin/jest", "~/work/node_modules/.bin/jest", False),
        ("mkdir -p ~/.cache/pip", "~/.cache/pip", False),
        ("mkdir -p ~/jdk/bin ~/jdk/lib; touch ~/jdk/bin/java", "JAVA_HOME=~/jdk ~/jdk/bin/java", False),
        ("touch ~/.profile", "~/.profile", False),
        ("", "/bin/sh /dev/null /tmp / ~", False),
        ("", "readme ~/work/readme ~/work", False),
    ],
)
def test_what_counts_as_a_file_of_the_check(world, line, named, is_hidden):
    sh(world, line)
    world.env["PATH"] += f":{world.home}/bin"
    spec = Spec(folder=str(world.folder), wants_checkout=True, check=f"run {named}")
    assert bool(hidden_checks.files_of_check(world.places, spec).hidden) is is_hidden


def test_naming_a_secret_store_or_a_conversation_does_not_open_it(world):
    write(world.home / ".ssh/id", "a key")
    work(world, "true", check=f"! cat ~/.ssh/id && ! cat {world.lead} && ! ls {world.data}/workers")
    assert world.status().check == "passed"


@pytest.mark.parametrize("readable", ["the script", "the crew file"])
def test_a_crew_is_refused_while_a_running_worker_can_read_its_checks(world, script, readable):
    plans = world.home / "plans/crew.toml"
    crew_file(world, plans, w={"task": "true", "check": f"sh {script}" if readable == "the script" else "ls"})
    given, closed = (script.parent, plans.parent) if readable == "the script" else (plans.parent, script.parent)
    world.profile("wide", f'readable = ["{given}"]\nclosed = ["{closed}"]')
    world.command("sleep 100", "early", profile="wide", wants_checkout=True)
    assert "crew kill early" in world.crew("up", plans, code=125).stderr
    assert [status.name for status in world.workers.all()] == ["early"]
    world.crew("kill", "early")
    world.crew("up", plans)
    world.crew("resume", "early")
    world.crew("up", plans)
    assert world.wait().check == "passed"


def test_so_is_a_single_worker(world, script):
    world.command("sleep 100", "early", folder=str(script.parent))
    assert "crew kill early" in world.crew("start", "--check", f"sh {script}", "hello", code=125).stderr


def test_no_worker_starts_in_the_folder_of_a_script_that_is_in_use(world, script):
    world.command("sleep 100", check=f"sh {script}", wants_checkout=True)
    assert "A hidden check" in world.crew("exec", "--folder", script.parent, "--", "true", code=125).stderr
    world.workers.kill("w")
    world.crew("exec", "--folder", script.parent, "--", "true")


def test_a_crew_file_that_a_worker_could_have_written_opens_nothing_to_a_check(world, script):
    world.confined("true")
    path = crew_file(world, world.folder / "crew.toml", w={"task": "true", "check": f"sh {script}"})
    assert "crew accept" in world.crew("up", code=1).stderr
    assert f"reads {script}" in world.crew("accept", path).stdout
    world.crew("up")


async def test_a_leads_check_reads_nothing_outside_the_leads_folder(world, script):
    own = write(world.folder / "own.sh", "true")
    async with lead_in(world, world.folder) as call:
        options = {"task": "true", "engine": "command", "checkout": True, "name": "w"}
        assert "outside the lead's folder" in await call("start_worker", check=f"cat {script}", **options)
        await call("start_worker", check=f"sh {own}", **options)
    assert world.wait().check == "passed"
