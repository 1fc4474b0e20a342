"""Whatever the user's git is set to run, crew's git runs nothing of a worker's. Plain git, as a control, does."""

import re

import pytest

from confine.model.errors import CrewError
from confine.policy.git import HOOK_EVENTS, NAMES_A_PROGRAM, Git
from tests.support.checkouts import Job, add_origin, commit, lay_out, sh, use_recent_git, work
from tests.support.world import PROJECT, leave_out, need, write


@pytest.fixture
def mark(world):
    """Is made by running `tool` at the top of the work tree, as a script that a worker has written would be."""
    use_recent_git(world)
    world.repository()
    commit(world, f"echo 'touch {world.home}/ran; exit 1' > tool; echo '* diff=own merge=own' > .gitattributes")
    return world.home / "ran"


@pytest.fixture
def config_hooks(world, mark):
    if "hook list" not in world.run("git", "hook", "-h").stdout:
        leave_out("the tests that need git 2.54 or later.")


def define_hook(world, command, *events, scope="--local"):
    world.git("config", scope, "hook.own.command", f"{command} #")
    for event in events:
        world.git("config", scope, "--add", "hook.own.event", event)


@pytest.mark.parametrize("scope", ["--local", "--global"])
def test_no_hook_from_config_runs_unconfined_when_work_is_landed_or_pushed(world, mark, config_hooks, scope):
    add_origin(world)
    job = Job(world, "echo new > new")
    events = ("post-index-change", "reference-transaction", "pre-push", "post-merge")
    define_hook(world, "sh tool || true", *events, scope=scope)
    job.pull_request()
    job.land()
    assert (world.folder / "new").exists()
    assert not mark.exists()
    world.run("git", "branch", "by-hand")
    assert mark.exists()


def test_a_checkout_has_the_hooks_from_config_for_each_of_their_events(world, config_hooks):
    define_hook(world, "echo ran >> .git/hook-log", "pre-commit", "post-commit")
    checkout = work(world, "git commit -q --allow-empty -m Work")
    assert (checkout / ".git/hook-log").read_text() == "ran\nran\n"


def test_a_hook_that_the_user_has_turned_off_stays_off_in_a_checkout(world, mark, config_hooks):
    define_hook(world, "sh tool", "pre-commit")
    world.git("config", "hook.own.enabled", "false")
    Job(world, "git commit -q --allow-empty -m Work")
    assert not mark.exists()


@pytest.mark.parametrize("defined", ["before", "after"])
def test_the_users_git_runs_no_global_hook_in_a_checkout(world, mark, config_hooks, defined):
    if defined == "before":
        define_hook(world, "sh tool", "pre-commit", scope="--global")
    job = Job(world)
    if defined == "after":
        define_hook(world, "sh tool", "pre-commit", scope="--global")
    world.git("commit", "--allow-empty", "-m", "By hand", cwd=job.folder)
    assert not mark.exists()
    job.run("git commit --allow-empty -m Work")
    assert mark.exists()


@pytest.mark.parametrize("changed", ["tool", ".pre-commit-config.yaml"])
def test_a_change_to_what_a_hook_from_config_runs_needs_trust(world, mark, changed):
    define_hook(world, "pre-commit run && sh tool", "pre-push")
    assert "--trust" in Job(world, f"echo '# more' >> {changed}").refusal()


@pytest.mark.parametrize(
    ("key", "command"),
    [
        ("core.fsmonitor", "status"),
        ("filter.own.clean", "add readme"),
        ("filter.own.process", "add readme"),
        ("filter.own.smudge", "checkout -- readme"),
        ("diff.own.textconv", "diff"),
        ("diff.own.command", "diff"),
        ("diff.external", "diff"),
        ("merge.own.driver", "merge-tree --write-tree main side"),
        ("trailer.own.cmd", "interpret-trailers --trailer own=x readme"),
        ("core.editor", "commit --allow-empty"),
        ("sequence.editor", "rebase -i --autostash HEAD~"),
        ("core.sshCommand", "ls-remote ssh://host.invalid/x"),
        ("core.alternateRefsCommand", "rev-list --alternate-refs"),
    ],
)
def test_crews_git_runs_no_program_that_a_setting_names(world, mark, key, command):
    sh(world, "git switch -qc side; echo side > readme; git commit -qam Side; git switch -q main")
    commit(world, "echo main > readme; echo 'readme filter=own' >> .gitattributes")
    sh(world, "git init -q --bare ~/other; echo ~/other/objects > .git/objects/info/alternates")
    world.git("config", key, "sh tool")
    write(world.folder / "readme", "edited\n")
    Git(world.places, str(world.folder), own_config=True).run(*command.split())
    assert not mark.exists()
    write(world.folder / "readme", "edited again\n")
    world.run("git", *command.split())
    assert mark.exists()


def over_ssh(world):
    """The remote is reached through whatever stands for ssh. No test here starts the real one."""
    add_origin(world)
    world.git("remote", "set-url", "origin", f"host.invalid:{world.home}/origin.git")
    world.git("config", "ssh.variant", "simple")


@pytest.mark.parametrize("command", ["sh tool", "sh ./tool", "sh {folder}/tool", "sh $PROJECT/tool", "linked"])
@pytest.mark.parametrize("name", ["core.sshCommand", "GIT_SSH_COMMAND"])
def test_a_push_reaches_its_remote_through_no_file_of_a_workers(world, mark, name, command):
    over_ssh(world)
    (world.folder / "tool").chmod(0o755)
    (world.bin / "linked").symlink_to(world.folder / "tool")
    world.env["PROJECT"] = str(world.folder)
    if name.isupper():
        world.env[name] = command.format(folder=world.folder)
    else:
        world.git("config", name, command.format(folder=world.folder))
    with pytest.raises(CrewError):
        Job(world, "echo new > new").pull_request()
    assert not mark.exists()
    world.run("git", "push", "origin", "main")
    assert mark.exists()


def test_a_push_goes_through_the_users_own_ssh_command(world, mark):
    over_ssh(world)
    write(world.bin / "tunnel", '#!/bin/sh\nexec sh -c "$2"\n').chmod(0o755)
    world.git("config", "core.sshCommand", "tunnel")
    Job(world, "echo new > new").pull_request()
    assert world.git("show", "crew/w:new", cwd=world.home / "origin.git") == "new"


def test_a_push_finds_a_remote_by_its_relative_path(world, mark):
    origin = add_origin(world)
    world.git("remote", "set-url", "origin", "../origin.git")
    Job(world, "echo new > new").pull_request()
    assert world.git("show", "crew/w:new", cwd=origin) == "new"


@pytest.mark.parametrize(
    "line",
    [
        "git config credential.helper $PWD/tool; git config --add credential.helper cache",
        "git config core.askPass $PWD/tool",
        "git config core.gitProxy $PWD/tool",
        "git config remote.origin.receivepack $PWD/tool",
        "git config lfs.customtransfer.own.path $PWD/tool",
        "git config protocol.ext.allow always; git config remote.origin.pushurl ext::$PWD/tool",
        "git config push.gpgSign true; git config gpg.program $PWD/tool",
        "ln -s $PWD/tool ~/origin.git/hooks/pre-receive",
        "git config --global hook.own.event update; git config --global hook.own.command $PWD/tool",
    ],
)
def test_a_push_that_would_run_a_file_of_a_workers_is_refused(world, mark, line):
    add_origin(world)
    sh(world, f"chmod +x tool; {line}")
    with pytest.raises(CrewError, match="a worker could have written"):
        Job(world, "echo new > new").pull_request()
    assert not mark.exists()


def test_the_git_that_gh_starts_is_guarded_too(world, mark):
    add_origin(world)
    write(world.bin / "gh", "#!/bin/sh\ngit status >/dev/null && git remote")
    world.git("config", "core.fsmonitor", f"sh {world.folder}/tool")
    assert Job(world, "echo new > new").pull_request() == "origin"
    assert not mark.exists()
    world.run("gh")
    assert mark.exists()


def test_signing_finds_no_file_of_a_workers(world, mark):
    job = Job(world, "echo new > new; git add .; git commit -qm New")
    sh(world, "git config commit.gpgSign true; git config gpg.format ssh")
    world.git("config", "gpg.ssh.defaultKeyCommand", "sh tool")
    assert "git commit -S" in job.refusal(squash=True)
    assert not mark.exists()
    world.run("git", "commit", "--allow-empty", "-m", "By hand")
    assert mark.exists()


def test_an_extension_of_lfs_in_the_work_tree_is_not_run(world, mark):
    need("git-lfs")
    commit(world, "git lfs install; git lfs track '*.bin'")
    job = Job(world, "echo large > new.bin")
    for side in ("clean", "smudge"):
        world.git("config", f"lfs.extension.own.{side}", f"sh {world.folder}/tool")
    assert "filter failed on new.bin" in job.refusal()
    assert not mark.exists()


def test_a_partial_clone_fetches_through_no_file_of_a_workers(world):
    lay_out(world, "partial")
    sh(world, "cd ~/origin; git switch -qc side; echo side > top; git commit -qam Side; cd ~/work; git fetch -q")
    write(world.folder / "tool", f"touch {world.home}/ran")
    world.git("config", "remote.origin.uploadpack", "sh tool; git-upload-pack")
    job = Job(world, start="origin/side")
    assert (job.folder / "top").read_text() == "side\n"
    assert not (world.home / "ran").exists()


def manual_of(page):
    path = PROJECT / f".tools/git/man/man{page[-1]}/{page}"
    return path.read_text().replace("\\-", "-") if path.exists() else leave_out("the tests that read git's manual.")


def test_every_hook_in_gits_manual_is_known():
    assert set(re.findall(r'^\.SS "([a-z0-9-]+)"', manual_of("githooks.5"), re.MULTILINE)) == set(HOOK_EVENTS)


def test_every_setting_that_git_names_like_a_program_is_known(world):
    use_recent_git(world)
    keys = world.git("help", "--config").lower().split()
    like_a_program = [key for key in keys if re.search(r"(cmd|command|program|helper|hook|editor|\.driver)$", key)]
    unknown = [key for key in like_a_program if not re.fullmatch(NAMES_A_PROGRAM, key) and "." in key]
    assert [key for key in unknown if not key.startswith("advice.")] == []
