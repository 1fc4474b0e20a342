"""The user's repository, as their own git describes it."""

import os
import re
from functools import cached_property

from confine.model.errors import CrewError
from confine.model.paths import within
from confine.policy import programs, trust
from confine.policy.places import Places
from confine.workspace.git import Git

_UNFINISHED = {
    "rebase-merge": "rebase", "rebase-apply/applying": "am", "rebase-apply": "rebase", "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert", "sequencer": "cherry-pick", "BISECT_LOG": "bisect",
}  # fmt: skip
_SIGNERS = r"gpg\.(.*\.)?program|gpg\.ssh\.defaultkeycommand"


class NoRepository(CrewError):
    pass


class Repository:
    def __init__(self, places: Places, folder: str) -> None:
        """The repository that holds `folder`. Raises NoRepository."""
        self.places = places
        git = Git(places, folder, own_config=True)
        questions = ("--git-dir", "--git-common-dir", "--git-path", "objects", "--git-path", "hooks")
        done = git.unguarded().run("rev-parse", "--is-bare-repository", "--path-format=absolute", *questions)
        if done.returncode:
            said = os.fsdecode(done.stderr).partition("\n")[0].removeprefix("fatal: ")
            raise NoRepository(f"git finds no repository at {folder}: {said}.", "Name a folder in a git repository.")
        bare, *paths = os.fsdecode(done.stdout).removesuffix("\n").split("\n")
        if len(paths) != 4:
            raise NoRepository(f"The path {folder!r} holds a line break.", "Rename that folder.")
        self.git_folder, self.common, self.objects, self.hooks = paths
        self.bare = bare == "true"
        top = self.git_folder if self.bare else git.maybe("rev-parse", "--show-toplevel")
        if top is None:
            raise NoRepository(f"{folder} is inside git's own folder.", "Name a folder of the work tree.")
        self.top = top
        self.git = git.using(folder=top, GIT_DIR=self.git_folder)

    @classmethod
    def at(cls, places: Places, top: str) -> "Repository":
        """The repository that a checkout was made from, and not one that happens to be above that place."""
        try:
            repository = cls(places, top)
            if repository.top == top:
                return repository
        except NoRepository:
            pass
        raise NoRepository(f"The repository {top} has been moved or removed.", f"Put it back at {top}.")

    @cached_property
    def settings(self) -> list[tuple[str, str]]:
        """Every setting in git's order, with includes followed."""
        pairs = (field.partition("\n") for field in self.git.unguarded().fields("config", "--list", "-z"))
        return [(key, value if has_value else "true") for key, has_value, value in pairs]

    def matching(self, pattern: str) -> dict[str, str]:
        return {key: value for key, value in self.settings if re.fullmatch(pattern, key)}

    def is_on(self, key: str) -> bool:
        return bool(self.matching(re.escape(key))) and self.git.maybe("config", "--type=bool", key) == "true"

    def may_fast_forward(self, branch: str) -> bool:
        """Whether `git merge` on that branch would. A branch's own options go before `merge.ff`."""
        options = dict(self.settings).get(f"branch.{branch}.mergeoptions", "").split()
        chosen = [option for option in options if option in ("--ff", "--no-ff", "--ff-only")]
        if chosen:
            return chosen[-1] != "--no-ff"
        return not self.matching(r"merge\.ff") or self.git.maybe("config", "--type=bool", "merge.ff") != "false"

    @property
    def is_partial(self) -> bool:
        return bool(self.matching(r"remote\..*\.promisor|extensions\.partialclone"))

    @property
    def identity(self) -> dict[str, str]:
        return {"user.name": "crew", "user.email": "crew@localhost"} | self.matching(r"user\.(name|email)")

    def refs(self) -> dict[str, str]:
        """Branches, tags and remote-tracking refs. A symbolic one has the value `ref: NAME`."""
        shape = "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
        lines = self.git("for-each-ref", shape, "refs/heads", "refs/tags", "refs/remotes").split("\n")
        return {name: value for name, _, value in (line.partition(" ") for line in lines if line)}

    def tips(self) -> list[str]:
        """Everything that the user keeps by name."""
        return [*self.git("for-each-ref", "--format=%(objectname)").split(), *filter(None, [self.resolve("HEAD")])]

    def resolve(self, name: str) -> str | None:
        return self.git.maybe("rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}")

    def branch(self) -> str | None:
        ref = self.git.maybe("symbolic-ref", "-q", "HEAD")
        return ref and ref.removeprefix("refs/heads/")

    def work_trees(self) -> dict[str, str]:
        """The branches that are checked out, and where."""
        found, folder = {}, ""
        for field in self.git.fields("worktree", "list", "--porcelain", "-z"):
            key, _, value = field.partition(" ")
            if key == "worktree":
                folder = value
            elif key == "branch":
                found[value.removeprefix("refs/heads/")] = folder
        return found

    def without_filters(self) -> Git:
        """git for the work tree. A filter that ran there could pick up a file of a worker's."""
        off = {"clean": "", "smudge": "", "process": "", "required": "false"}
        return self.git.using({f"filter.{name}.{key}": value for name in self.filters for key, value in off.items()})

    @cached_property
    def filters(self) -> set[str]:
        commands = self.matching(r"filter\..*\.(clean|smudge|process)")
        return {key.removeprefix("filter.").rpartition(".")[0] for key, command in commands.items() if command}

    def is_exposed(self, command: str) -> bool:
        """Whether a shell line names, by its whole path, a file that a worker could have written."""
        exposed = trust.exposed_places(self.places)
        named = [self.places.expand(word, "/") for word in words_of(command) if word.startswith(("/", "~/"))]
        return any(within(step, place) for path in named for step in programs.steps_to(path) for place in exposed)

    def check_programs(self, pattern: str) -> None:
        """Raises if one of these settings would have git run a file of a worker's."""
        for key, command in self.matching(pattern).items():
            paths = [word for word in words_of(command) if "/" in word and not word.startswith(("/", "~/"))]
            if self.is_exposed(command) or any(os.path.isfile(f"{self.top}/{path}") for path in paths):
                reason = f"crew won't run git's {key} ({command}), because a worker could have written it."
                raise CrewError(reason, "Install that program in a folder where no worker has worked.")

    def signing_options(self) -> list[str]:
        """For `git commit-tree`, which leaves this setting to its caller."""
        if not self.is_on("commit.gpgsign"):
            return []
        self.check_programs(_SIGNERS)
        return ["-S"]


def words_of(command: str) -> list[str]:
    """Whatever might be a path in a shell line, quoted or not. Too many is harmless, so this does not parse."""
    command = re.sub(r"\$\{?HOME\}?", "~", command)
    quoted = re.findall(r'"([^"]+)"', command) + re.findall(r"'([^']+)'", command)
    return [*quoted, *re.findall(r"""[^\s'"`;|&<>()=!]+""", command)]


def unfinished_operation(git_folder: str) -> str | None:
    """git has no command that answers this. Its own prompt script looks for the same files."""
    return next((name for marker, name in _UNFINISHED.items() if os.path.lexists(f"{git_folder}/{marker}")), None)
