"""What a merge does to the user's repository, and when it refuses."""

import pytest
from msgspec import structs

from confine.model.errors import CrewError
from confine.model.spec import Spec
from tests.support.checkouts import Job, commit, sh, state_of
from tests.support.world import need, write

TWO_COMMITS = 'for n in one two; do echo $n > $n; git add .; git commit -qm "Add $n"; done'


@pytest.fixture(autouse=True)
def repository(world):
    world.repository(readme="hello\n", other="other\n", third="third\n")


def test_the_users_edits_to_other_files_stay_as_they_are(world):
    job = Job(world, "echo theirs >> readme; mkdir new; echo x > new/file")
    sh(world, "echo staged >> other; git add other; echo more >> other; rm third; echo u > untracked")
    before = world.git("status", "--porcelain"), world.git("diff"), world.git("diff", "--cached")
    job.land()
    assert (world.git("status", "--porcelain"), world.git("diff"), world.git("diff", "--cached")) == before
    assert (world.folder / "new/file").exists() and not (world.folder / ".git/crew-landing").exists()


@pytest.mark.parametrize(
    ("mine", "theirs", "words"),
    [
        ("echo x >> readme", "echo y >> readme", "uncommitted changes in readme"),
        ("echo x >> readme; git add .", "rm readme", "uncommitted changes in readme"),
        ("rm readme", "echo y >> readme", "uncommitted changes in readme"),
        ("git update-index --assume-unchanged readme; echo x >> readme", "rm readme", "uncommitted changes"),
        ("git update-index --skip-worktree readme; echo x >> readme", "echo y > readme", "uncommitted changes"),
        ("echo .env > .git/info/exclude; echo key > .env", "echo y > .env; git add -f .env", "untracked file .env"),
        ("mkdir d; echo x > d/mine", "echo y > d", "untracked file d/mine"),
        ("echo x > d", "mkdir d; echo y > d/f", "untracked file d"),
        ("mkdir ~/elsewhere; ln -s ~/elsewhere d", "mkdir d; echo y > d/f", "untracked file d"),
        ("git switch -q --detach", "echo y > f", "not on a branch"),
        ("git bisect start", "echo y > f", "middle of a git bisect"),
    ],
)
def test_nothing_of_the_users_is_overwritten(world, mine, theirs, words):
    job = Job(world, theirs)
    sh(world, mine)
    assert words in job.refusal()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("git rebase main", "middle of a git rebase"),
        ("git merge main", "middle of a git merge"),
        ("git cherry-pick main", "middle of a git cherry-pick"),
        ("git format-patch -1 --stdout main | git am -3", "middle of a git am"),
        ("echo x > readme; git stash; git reset --hard main; git stash pop", "unresolved conflicts in readme"),
    ],
)
def test_an_unfinished_operation_is_refused_by_name(world, line, words):
    job = Job(world, "echo theirs > readme; git commit -qam Theirs")
    commit(world, "echo ours > readme")
    job.follow()
    assert job.run(line)[0] and words in job.refusal(force=True, trust=True)
    assert words in job.changes().notes[0] and job.state() == "conflicts"


def test_squash_makes_one_commit_and_later_work_lands_on_top(world):
    job = Job(world, TWO_COMMITS + "; echo three > three")
    job.land(squash=True)
    assert world.git("log", "--format=%B", "-1") == "Add one, three and two\n\n- Add one\n- Add two"
    assert world.git("rev-list", "--count", "HEAD") == "2" and job.loss() is None and job.state() == "landed"
    job.sh("echo changed > one; rm two")
    job.land(message="Tidy up")
    assert world.git("log", "--format=%s", "-1") == "Tidy up" and world.git("rev-list", "--count", "HEAD") == "3"
    assert (world.folder / "one").read_text() == "changed\n" and not (world.folder / "two").exists()


def test_a_message_goes_on_the_merge_commit(world):
    Job(world, TWO_COMMITS).land(message="Bring both")
    assert world.git("log", "--format=%s", "--topo-order").splitlines() == ["Bring both", "Add two", "Add one", "Start"]


def test_crews_commits_are_signed_if_the_user_signs(world):
    need("ssh-keygen")
    job = Job(world, "echo x > new")
    commit(world, "echo y > ours")
    sh(world, "git config gpg.format ssh; git config user.signingKey ~/key; git config commit.gpgSign true")
    assert "git commit -S" in job.refusal()
    sh(world, "ssh-keygen -q -t ed25519 -N '' -f ~/key")
    job.update()
    assert "gpgsig" in job.sh("git cat-file commit HEAD")
    job.sh("echo z > newer")
    job.land()
    made = world.git("rev-list", "HEAD", "^HEAD@{1}").split()
    assert len(made) == 3 and all("gpgsig" in world.git("cat-file", "commit", name) for name in made)


@pytest.mark.parametrize(
    ("setting", "path"),
    [
        ("git config core.hooksPath .githooks", ".githooks/post-checkout"),
        ("git config core.hooksPath .husky/_; mkdir -p .husky/_; touch .husky/_/pre-push", ".husky/pre-push"),
        ("mkdir tools; touch tools/lint; ln -s ../../tools/lint .git/hooks/pre-commit", "tools/lint"),
        ("mkdir tools; touch tools/lint; echo 'exec tools/lint' > .git/hooks/pre-commit", "tools/lint"),
        ("mkdir real; touch real/x; rm -r .git/hooks; ln -s ../real .git/hooks", "real/pre-commit"),
        ("echo 'pre-commit run' > .git/hooks/pre-commit", ".pre-commit-config.yaml"),
        ("git config include.path ../.gitconfig", ".gitconfig"),
        ("git config diff.x.textconv ./show.sh", "show.sh"),
        ("true", ".claude/settings.json"),
        ("true", "pkg/.mcp.json"),
        ("true", ".codex/config.toml"),
        ("true", "pkg/.codex/hooks.json"),
        ("mkdir c; touch c/x; ln -s $PWD/c ~/.config", "c/nvim/init.lua"),
        ("touch mine; mkdir -p ~/.config/fish/conf.d; ln -s $PWD/mine ~/.config/fish/conf.d/mine.fish", "mine"),
        ("touch tool; mkdir -p ~/.local/bin; ln -s $PWD/tool ~/.local/bin/tool", "tool"),
        ("touch bashrc; ln -s $PWD/bashrc ~/.bashrc", "bashrc"),
        ("mkdir fish; touch fish/x; mkdir -p ~/.config; ln -s $PWD/fish ~/.config/fish", "fish/conf.d/new.fish"),
        ("""touch go.sh; echo '{"command": "$CLAUDE_PROJECT_DIR/go.sh"}' > .mcp.json""", "go.sh"),
    ],
)  # fmt: skip
def test_a_file_that_the_users_tools_will_run_is_named_and_needs_trust(world, setting, path):
    commit(world, f"{setting}; echo more >> other")
    job = Job(world, f"mkdir -p $(dirname {path}); echo '# new' >> {path}; echo x >> readme")
    assert [file.path for file in job.changes().files if file.guarded] == [path]
    assert path in (words := job.refusal(force=True)) and "--trust" in words
    assert path in job.land(trust=True) and "# new" in (world.folder / path).read_text()


def test_what_agents_editors_and_ci_run_needs_trust_and_their_other_files_do_not(world):
    run = [
        ".crew/project.toml", ".envrc", ".gemini/settings.json", ".github/workflows/ci.yml", ".gitlab-ci.yml",
        ".pre-commit-config.yaml", ".vscode/tasks.json", ".worktreeinclude", "opencode.json", "pkg/.ENVRC",
    ]  # fmt: skip
    inert = [".github/CODEOWNERS", ".vscode/extensions.json", "docs/envrc"]
    job = Job(world, f"for path in {' '.join(run + inert)}; do mkdir -p $(dirname $path); echo '# x' > $path; done")
    assert [file.path for file in job.changes().files if file.guarded] == run


def test_a_link_in_place_of_an_editors_folder_needs_trust(world):
    job = Job(world, "mkdir -p pkg/mine; touch pkg/mine/tasks.json; ln -s mine pkg/.vscode")
    assert "pkg/.vscode, pkg/mine/tasks.json" in job.refusal()


@pytest.mark.parametrize("setting", ["merge.ff only", "branch.main.mergeOptions --ff-only"])
def test_no_merge_commit_is_made_where_only_fast_forwards_are_allowed(world, setting):
    sh(world, f"git config {setting}")
    first, second = Job(world, TWO_COMMITS), Job(world, "echo x > new; git add .; git commit -qm New", "second")
    assert "only fast-forwards" in first.refusal(message="Both")
    commit(world, "echo y > ours")
    assert "rebase on main, or make the work one commit: crew merge --squash w" in first.refusal()
    first.land(squash=True)
    second.follow()
    second.sh("git rebase -q main")
    second.land()
    assert world.git("log", "--format=%s").splitlines() == ["New", "Add one and two", "Mine", "Start"]


@pytest.mark.parametrize(
    ("task", "line", "squash", "message"),
    [
        ("# Fix the \x1b[31mparser.\nIt drops tabs.", "echo x > new", False, "Fix the parser"),
        ("Fix it", TWO_COMMITS, True, "Fix it\n\n- Add one\n- Add two"),
        ("Fix it", f"{TWO_COMMITS}; rm other; echo x > readme", False, "Update other and readme"),
        ("Fix it. " + "x" * 65, "echo x > new", False, "Fix it\n\nFix it.\n" + "x" * 65),
        ("", "echo x > a; git add a; git commit -qm \"$(printf 'A\\033[2J\\033]0;t\\007')\"", True, "A"),
        ("", "touch \"$(printf 'a\\033b')\"", False, "Add a\\x1bb"),
        ("", "touch a; git add a; git commit -qm \"$(printf 'A\\033[2Jb\\007')\"", False, "Ab\ufffd"),
    ],
)
def test_a_message_comes_from_the_task_and_the_work(world, task, line, squash, message):
    job = Job(world, line)
    job.checkout = structs.replace(job.checkout, title=Spec(folder="", task=task).title)
    job.land(squash=squash)
    assert world.git("log", "-1", "--format=%B") == message


def test_a_commit_with_control_bytes_reaches_no_branch(world):
    job = Job(world, "touch a; git add a; git commit -qm A --author \"$(printf 'Me\\033[2J <a@b.test>')\"")
    with pytest.raises(CrewError, match="holds control characters"):
        job.branch("work")
    assert world.git("branch", "--list", "work") == ""


def test_a_link_in_place_of_the_hooks_folder_needs_trust(world):
    world.git("config", "core.hooksPath", "tools/hooks")
    assert "tools" in Job(world, "mkdir -p mine/hooks; touch mine/hooks/pre-commit; ln -s mine tools").refusal()


def test_a_branch_takes_the_work_and_leaves_the_users_files_alone(world):
    job = Job(world, TWO_COMMITS + "; echo three > three")
    write(world.folder / "readme", "editing")
    job.workspace.branch(job.checkout, "crew/w")
    assert world.git("show", "crew/w:three") == "three" and world.git("status", "--porcelain") == "M readme"
    assert job.loss() is None
    job.sh("git commit -q --amend -m Reworded; echo four > four")
    job.workspace.branch(job.checkout, "crew/w")
    assert world.git("show", "crew/w:four") == "four"

    world.git("branch", "mine")
    before = state_of(world)
    for name, words in {
        "main": "checked out",
        "mine": "already a branch",
        "a..b": "can't be",
        "-f": "can't be",
    }.items():
        with pytest.raises(CrewError, match=words):
            job.workspace.branch(job.checkout, name)
    assert state_of(world) == before


def test_update_brings_the_branch_in_or_leaves_the_conflict_for_the_worker(world):
    job = Job(world, "echo theirs > readme; echo x > new")
    assert not job.update().was_behind
    commit(world, "echo y > ours")
    assert job.update().conflicts == () and job.sh("cat ours; git status --porcelain") == "y"
    commit(world, "echo ours > readme")
    assert job.update().conflicts == ("readme",) and "<<<<" in job.sh("cat readme")
    job.sh("echo both > readme; git commit -qa --no-edit")
    job.land()
    assert world.git("show", "HEAD:readme") == "both" and (world.folder / "new").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("echo x > untracked", "its changes"),
        ("git switch -qc side; git commit -q --allow-empty -m Side; git switch -q crew/w", "side"),
        ("git switch -q main; git commit -q --allow-empty -m Main; git switch -q crew/w", "main"),
        ("echo x >> readme; git stash -q", "a stash"),
        ("echo x > new; git add new; rm new", "a staged version"),
        ("git init -q nested", "the repository nested"),
        ("echo deps > .git/info/exclude; git init -q deps/inner", "the repository deps/inner"),
    ],
)
def test_removal_names_what_would_be_lost(world, line, words):
    assert words in Job(world, line).loss()


def test_a_nested_repository_that_was_added_and_merged_is_still_not_dropped(world):
    job = Job(world, "git init -q lib; git -C lib commit -q --allow-empty -m Only; git add -A; git commit -qm All")
    assert "lib is a repository of its own" in job.land() and "the repository lib" in job.loss()


@pytest.mark.parametrize(
    "line",
    [
        "echo x > new; git add new; git commit -qm New; git switch -q main",
        "git switch -q --detach; echo x > new; git add new; git commit -qm New; git tag -m t t; git switch -q crew/w",
        "echo x > new; git stash -qu",
        "echo x > new; git add new; rm new",
    ],
)
def test_the_fix_for_a_refused_removal_leads_to_one(world, line):
    job = Job(world, line)
    with pytest.raises(CrewError) as raised:
        job.workspace.check_can_remove(job.checkout)
    first = raised.value.fix.removeprefix("Run ").partition(", then crew merge w")[0]
    assert first in job.land() or "rm new" in line
    sh(world, f"GIT_EDITOR='echo Kept >' {first}")
    job.land()
    assert job.loss() is None and world.git("log", "--oneline", "--", "new")


@pytest.mark.parametrize(
    ("setting", "parents"),
    [("merge.ff false", 2), ("merge.ff no", 2), ("branch.main.mergeOptions --no-ff", 2), ("merge.ff only", 1)],
)
def test_a_merge_commit_is_made_if_the_user_always_makes_one(world, setting, parents):
    sh(world, f"git config {setting}")
    Job(world, TWO_COMMITS).land()
    assert len(world.git("log", "-1", "--format=%P").split()) == parents
    Job(world, "echo x > new", "squashed").land(squash=True)
    assert len(world.git("log", "-1", "--format=%P").split()) == 1


def test_work_outlives_the_linked_work_tree_that_it_started_in(world):
    sh(world, "git worktree add -q ~/linked -b topic")
    job = Job(world, "echo x > new", folder=world.home / "linked")
    job.land()
    sh(world, "git worktree remove ~/linked")
    assert job.loss() is None and job.state() == "landed" and "topic already has all" in job.land()
    job.sh("echo y > newer")
    assert job.loss() and job.paths() == ["newer"] and "Switch to topic" in job.refusal()
    sh(world, "git worktree add -q ~/another topic")
    assert "into topic" in job.land() and (world.home / "another/newer").exists()
    sh(world, "git worktree remove ~/another; git merge -q topic; git branch -d topic")
    assert job.loss() is None
    job.sh("echo z > newest")
    job.branch()
    assert world.git("show", "crew/w:newest") == "z"
