"""Repositories of each layout, and checkouts of them in which a plain shell plays the worker."""

import subprocess
from pathlib import Path

import pytest

from confine.launch.hook_sandbox import HookSandbox
from confine.model.changes import Landing
from confine.model.errors import CrewError
from confine.model.forge import Proposal
from confine.policy.given import checkouts
from confine.workspace.workspace import Workspace
from tests.support.world import PROJECT, leave_out, need, write
from tui.look.outcomes import sentence

IDENTITY = "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
LAYOUTS = {
    "plain": "git clone -q ~/origin .",
    "subfolder": "git clone -q ~/origin .",
    "linked": "git clone -q ~/origin ~/first; git -C ~/first switch -q --detach; git -C ~/first worktree add -q ~/work main",  # noqa: E501
    "bare": "git clone -q --bare ~/origin .",
    "sparse": "git clone -q --sparse ~/origin .; git sparse-checkout set --sparse-index src docs",
    "partial": "git clone -q --filter=blob:none --sparse file://$HOME/origin .; git sparse-checkout set src docs",
    "shallow": "git clone -q --depth 1 file://$HOME/origin .",
    "borrowing": "git clone -q --shared ~/origin .",
    "reftable": "git clone -q --ref-format=reftable ~/origin .",
    "sha256": "git clone -q ~/origin .",
}


def sh(world, line, cwd=None):
    """The user's own shell."""
    done = world.run("sh", "-ec", line, cwd=cwd)
    assert done.returncode == 0, (line, done.stdout, done.stderr)
    return done.stdout.strip()


def commit(world, line, message="Mine"):
    sh(world, f"{line}\ngit add -A; git commit -qm '{message}'")


def use_recent_git(world):
    own = PROJECT / ".tools/git/bin/git"
    (world.bin / "git").symlink_to(own if own.exists() else need("git"))
    if "ref-format" not in world.run("git", "init", "-h").stdout:
        leave_out("the tests that need git 2.45 or later.")


def lay_out(world, layout):
    """Makes the world's folder a clone of ~/origin. Returns the folder to start in."""
    if layout == "reftable":
        use_recent_git(world)
    write(world.home / ".gitconfig", IDENTITY + '[protocol "file"]\nallow = always\n')
    sh(
        world,
        f"""git init -q --object-format={"sha256" if layout == "sha256" else "sha1"} ~/origin; cd ~/origin
        git config uploadpack.allowFilter true; mkdir -p src/deep docs far
        for f in top src/a src/b src/deep/c docs/d far/e; do seq 12 | sed "s|^|$f |" > $f; git add .; done
        git commit -qm One; echo '*.log' > .gitignore; git add .; git commit -qm Two; git tag -m v1 v1; cd ~/work
        {LAYOUTS[layout]}""",
    )
    return world.folder / "src" if layout == "subfolder" else world.folder


def add_origin(world):
    """A remote at ~/origin.git, and a `gh` that does nothing."""
    write(world.bin / "gh", "#!/bin/sh\n").chmod(0o755)
    sh(world, "git clone -q --bare . ~/origin.git; git remote add origin ~/origin.git; git fetch -q origin")
    return world.home / "origin.git"


def state_of(world):
    """All that the user has, but for objects that nothing names."""
    paths = (path for path in world.folder.rglob("*") if "objects" not in path.parts)
    contents = {path: path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes() for path in paths}
    return contents, world.git("for-each-ref"), world.run("git", "ls-files", "--stage").stdout


class Job:
    """A checkout with no worker's record, and no sandbox but that of the user's hooks, which makes it quick."""

    def __init__(self, world, line="", name="w", folder=None, **options):
        self.world = world
        self.workspace = Workspace(
            world.places, name, str(world.data / "private" / name), HookSandbox(world.places, name)
        )
        self.checkout = self.workspace.create(str(folder or world.folder), **options)
        self.folder = Path(self.workspace.folder)
        if line:
            self.sh(line)

    def run(self, line):
        env = checkouts.environment(self.world.places, str(self.folder), self.world.env)
        done = subprocess.run(["sh", "-ec", line], cwd=self.folder, env=env, capture_output=True, errors="replace")
        return done.returncode, done.stdout + done.stderr

    def sh(self, line):
        code, output = self.run(line)
        assert code == 0, (line, output)
        return output.strip()

    def changes(self):
        return self.workspace.changes(self.checkout)

    def paths(self):
        return [file.path for file in self.changes().files]

    def shown(self):
        return "\n".join(text for _, text in self.changes().sections())

    def state(self):
        return self.workspace.state(self.checkout)

    def follow(self):
        self.workspace.follow(self.checkout)

    def update(self):
        return self.workspace.update(self.checkout, self.run)

    def land(self, **how):
        return sentence(self.workspace.land(self.checkout, Landing(**how)))

    def branch(self, name=None):
        self.workspace.branch(self.checkout, name or self.checkout.branch)

    def pull_request(self):
        return sentence(self.workspace.pull_request(self.checkout, Proposal(), Proposal("The task")))

    def refusal(self, **how):
        """Why it does not land. Nothing of the user's may have changed."""
        before = state_of(self.world)
        with pytest.raises(CrewError) as raised:
            self.land(**how)
        assert state_of(self.world) == before
        return raised.value.with_fix

    def loss(self):
        """Why it can't be removed, if it can't."""
        try:
            self.workspace.check_can_remove(self.checkout)
        except CrewError as error:
            return error.reason
        return None


def work(world, line, name="w", **fields):
    """Runs a real worker in a checkout. Returns its folder."""
    world.command(line, name, wants_checkout=True, **fields)
    status = world.wait(name)
    assert status.state == "done", world.logs(name)
    return Path(status.folder)
