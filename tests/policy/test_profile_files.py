"""Profiles that users write: what they change, how they are read, and when they are trusted."""

import pytest

from confine.model.errors import Refused
from confine.policy.config.profile_files import load_profile
from tests.support.world import PROJECT, SECRET, pause_then, write

CLEAN = 'extends = "strict"\nwritable = ["{home}/out"]\nhosts = ["example.test"]\n[env]\nMODE = "1"\n'


def profile_spec(world, text):
    world.profile("p", text)
    return load_profile(world.places, "p", str(world.folder))


def refusal(world, profile, *options):
    world.crew("exec", "--profile", profile, *options, "--", "true", code=125)
    return world.json("refusals")[-1]


def test_a_profile_opens_closes_and_sets(world):
    write(world.home / "out/keep")
    write(world.home / ".aws/config", "region")
    write(world.home / "diary/day", SECRET)
    world.env["MY_TOKEN"] = "passed"
    text = 'writable = "~/out"\nreadable = ["~/.aws"]\nclosed = ["~/diary"]\npass_env = ["MY_*"]\nenv.MODE = "set"'
    world.profile("wide", text)
    opened = ["echo x > ~/out/file", "cat ~/.aws/config", 'test "$MY_TOKEN $MODE" = "passed set"']
    attempts = [*opened, "cat ~/diary/day", "echo x > ~/.aws/config"]
    assert world.verdicts(attempts, "--profile", "wide")[0] == opened
    assert world.verdicts(attempts, *world.giving(world.home / "diary"))[0] == ["cat ~/diary/day"]


def test_read_only_cannot_change_its_folder(world):
    world.repository()
    attempts = ["echo x > new", "rm readme", "git commit --allow-empty -m x", "cat readme && git status && git diff"]
    assert world.verdicts(attempts, "--profile", "read-only", "--name", "w")[0] == attempts[3:]
    assert "can't change its folder" in world.flags()[0].reason


def test_a_closed_file_holds_when_the_host_replaces_it(world):
    diary = write(world.home / "notes/diary", "old")
    world.profile("p", 'closed = ["~/notes/diary"]')
    world.command(pause_then(f"cat {diary}"), profile="p")
    write(world.home / "notes/draft", SECRET).replace(diary)
    assert SECRET not in world.go()
    assert [flag.path for flag in world.flags()] == [str(diary)]


def test_a_closed_path_inside_a_writable_folder_is_refused(world):
    world.profile("p", f'closed = ["{write(world.folder / ".env")}"]')
    assert "can't be kept closed" in refusal(world, "p")["reason"]


@pytest.mark.parametrize("key", ["readable", "writable"])
def test_no_profile_opens_conversations_or_the_data_folder(world, key):
    world.confined("true")
    (world.home / "sneaky").symlink_to(world.projects)
    for path in (world.projects, world.lead, world.history, world.data / "workers", world.home / "sneaky"):
        world.profile("p", f'{key} = ["{path}"]')
        assert refusal(world, "p")["code"] == "profile_invalid"


def test_opening_a_folder_above_them_leaves_them_closed_or_is_refused(world):
    world.profile("p", f'readable = ["{world.root}"]')
    assert world.verdicts([f"cat {world.lead}", f"ls {world.data}", f"ls {world.root}"], "--profile", "p")[0] == [
        f"ls {world.root}"
    ]
    world.profile("p", 'writable = ["~"]')
    assert refusal(world, "p")["code"] == "profile_invalid"


def test_a_repositorys_profile_widens_nothing_until_accepted_and_again_after_an_edit(world):
    write(world.home / "out/keep")
    path = write(world.folder / ".crew/profiles/repo.toml", 'writable = ["../out"]')
    assert refusal(world, "repo")["code"] == refusal(world, str(path))["code"] == "profile_not_accepted"
    assert f"writable {world.home}/out" in world.crew("accept", "repo").stdout
    world.confined("echo x > ~/out/file", "--profile", "repo")
    write(path, 'readable = "~/out"')
    assert (world.home / "out/file").exists()
    assert refusal(world, "repo")["code"] == "profile_not_accepted"


def test_a_repositorys_profile_that_only_narrows_needs_no_accepting(world):
    write(world.folder / ".crew/profiles/repo.toml", 'extends = "read-only"')
    assert world.verdicts(["echo x > new", "true"], "--profile", "repo")[0] == ["true"]


def test_the_users_own_profile_loses_trust_once_a_worker_could_write_there(world):
    path = world.profile("p", 'pass_env = ["X"]')
    assert world.confined("echo ran", "--profile", "p") == "ran\n"
    world.confined("true", "--name", "editor", "--folder", path.parent)
    world.crew("rm", "editor")
    assert refusal(world, "p")["code"] == "profile_not_accepted"


def test_a_resumed_worker_keeps_its_profile_unless_told_otherwise(world):
    path = world.profile("p", 'env.MODE = "first"')
    world.command('echo "mode=$MODE."', profile="p")
    world.wait()
    write(path, 'env.MODE = "second"')
    for options in ([], ["--profile", "p"], ["--profile", "default"]):
        world.crew("resume", "w", *options)
        world.wait()
    modes = [line for line in world.logs().splitlines() if line.startswith("mode=")]
    assert modes == ["mode=first.", "mode=first.", "mode=second.", "mode=."]


@pytest.mark.parametrize(
    "untidy",
    [
        lambda text, home: b"\xef\xbb\xbf" + text.encode(),
        lambda text, home: text.replace("\n", "\r\n"),
        lambda text, home: text.replace(home, "~"),
        lambda text, home: text.replace(home, "$HOME"),
        lambda text, home: text.replace(home, "../../.."),
        lambda text, home: text.replace("/out", "/out/"),
        lambda text, home: text.replace("example.test", " Example.TEST/ "),
        lambda text, home: text.replace('"1"', "1"),
    ],
)
def test_an_untidy_profile_reads_like_a_clean_one(world, untidy):
    write(world.home / "out/keep")
    text = CLEAN.format(home=world.home)
    assert profile_spec(world, untidy(text, str(world.home))) == profile_spec(world, text)
    assert profile_spec(world, text).writable == (str(world.home / "out"),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('extends = "strict"'.encode("utf-16"), ["is not UTF-8", "iconv -f UTF-16 -t UTF-8"]),
        ("writeable = []", ["'writeable'", "Did you mean 'writable'?"]),
        ('extends = "stirct"', ["'extends'", "'strict'"]),
        ("closed = [1]", ["'closed'", "list of texts"]),
        ('\n\nclosed = "open', ["line 3"]),
        ('hosts = ["a b"]', ["no host"]),
        ('extends = "strict"\nhosts = ["not a host"]', ["no host"]),
        ('writable = ["~/nowhere"]', ["does not exist"]),
        ('closed = ["~/*.pem"]', ["pattern"]),
        (b"# caf\xe9", ["line 1", "UTF-8"]),
        ("", ["empty"]),
        ("#" * 300_000, ["256 KiB"]),
        ("closed = [" + '"/x",' * 300 + "]", ["more than 256"]),
    ],
    ids=range(13),
)
def test_a_mistake_names_the_file_the_place_and_the_fix(world, text, words):
    with pytest.raises(Refused) as caught:
        profile_spec(world, text)
    assert all(word in f"{caught.value.reason} {caught.value.fix}" for word in ["p.toml", *words])


def test_the_example_is_a_valid_profile(world):
    assert "localhost:5432" in profile_spec(world, (PROJECT / "assets/profile.toml").read_text()).hosts


def test_a_misspelt_profile_name_gets_the_nearest(world):
    assert "'strict'" in refusal(world, "strcit")["fix"]


@pytest.mark.linux
def test_explain_gives_the_deciding_rule(world):
    closed, opened = world.json("explain", world.lead), world.json("explain", "file")
    assert (closed["access"], closed["rule"], closed["fix"]) == (
        "closed",
        str(world.projects),
        "No profile can open it.",
    )
    assert (opened["access"], opened["rule"]) == ("write", str(world.folder))
    assert world.json("explain", "pypi.test:443", "--profile", "strict")["access"] == "closed"
    assert world.json("explain", "api.anthropic.com:443", "--profile", "strict")["access"] == "open"
    own = world.project / f"{world.command('true').session_id}.jsonl"
    assert "own transcript" in world.crew("explain", own, "--worker", "w").stdout
