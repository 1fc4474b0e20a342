"""The user's repository, as their own git describes it."""

import os
import re
import shlex
from functools import cached_property

from confine.model.errors import CrewError
from confine.model.paths import within
from confine.policy.git import FILTERS, SIGNERS, TRANSPORT_VARIABLES, TRANSPORTS, Git, Setting, is_exposed
from confine.policy.mentions import words_of
from confine.policy.places import Places

_UNFINISHED = {
    "rebase-merge": "rebase", "rebase-apply/applying": "am", "rebase-apply": "rebase", "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert", "sequencer": "cherry-pick", "BISECT_LOG": "bisect",
}  # fmt: skip
_RECEIVING_HOOKS = ("pre-receive", "update", "proc-receive", "post-receive", "post-update", "reference-transaction")


class NoRepository(CrewError):
    pass


class NotInRepository(NoRepository):
    """git has found none, as against one that it can't read."""


class Repository:
    def __init__(self, places: Places, folder: str) -> None:
        """The repository that holds `folder`. Raises NoRepository."""
        self.places = places
        git = Git(places, folder, own_config=True)
        questions = ("--git-dir", "--git-common-dir", "--git-path", "objects", "--git-path", "hooks")
        done = git.run("rev-parse", "--is-bare-repository", "--path-format=absolute", *questions)
        if done.returncode:
            said = os.fsdecode(done.stderr).partition("\n")[0].removeprefix("fatal: ")
            kind = NotInRepository if "not a git repository" in said else NoRepository
            raise kind(f"git finds no repository at {folder}: {said}.", "Name a folder in a git repository.")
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

    @property
    def settings(self) -> list[Setting]:
        return self.git.configured()

    def matching(self, pattern: str) -> dict[str, str]:
        return {key: value for key, value in self.settings if re.fullmatch(pattern, key)}

    def is_on(self, key: str) -> bool:
        return bool(self.matching(re.escape(key))) and self.git.maybe("config", "--type=bool", key) == "true"

    def fast_forwarding(self, branch: str) -> str:
        """The option that `git merge` on that branch would go by. A branch's own go before `merge.ff`."""
        options = dict(self.settings).get(f"branch.{branch}.mergeoptions", "").split()
        chosen = [option for option in options if option.strip("'\"") in ("--ff", "--no-ff", "--ff-only")]
        if chosen:
            return chosen[-1].strip("'\"")
        setting = self.matching(r"merge\.ff").get("merge.ff")
        if setting == "only":
            return "--ff-only"
        is_off = setting is not None and self.git.maybe("config", "--type=bool", "merge.ff") == "false"
        return "--no-ff" if is_off else "--ff"

    @property
    def is_partial(self) -> bool:
        return bool(self.matching(r"remote\..*\.promisor|extensions\.partialclone"))

    @property
    def identity(self) -> dict[str, str]:
        return {"user.name": "crew", "user.email": "crew@localhost"} | self.matching(r"user\.(name|email)")

    def refs(self) -> dict[str, str]:
        """Branches, tags and remote-tracking refs. A symbolic one has the value `ref: NAME`."""
        layout = "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
        lines = self.git("for-each-ref", layout, "refs/heads", "refs/tags", "refs/remotes").split("\n")
        return {name: value for name, _, value in (line.partition(" ") for line in lines if line)}

    def refs_beside(self, branch: str) -> dict[str, str]:
        """Those that a repository can have together with a branch of this name."""
        own = f"refs/heads/{branch}"
        return {name: value for name, value in self.refs().items() if not (within(name, own) or within(own, name))}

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

    @cached_property
    def filters(self) -> set[str]:
        commands = self.matching(FILTERS)
        return {key.removeprefix("filter.").rpartition(".")[0] for key, command in commands.items() if command}

    def signing(self) -> Git | None:
        """git for `commit-tree -S`, if the user signs. That command leaves the setting to its caller."""
        if not self.is_on("commit.gpgsign"):
            return None
        self._check_programs(self.matching(SIGNERS))
        return self._away()

    def online(self) -> Git:
        """git that reaches the user's remotes with their sign-in. Raises if it would run a file of a worker's."""
        self._check_programs(self.transports())
        return self._away().online()

    def pushing_to(self, remote: str) -> Git:
        """As `online`. A push may also be signed, and a remote on this machine runs its hooks here."""
        if self.matching(r"push\.gpgsign"):
            self._check_programs(self.matching(SIGNERS))
        git = self.online()
        for url in self.push_addresses(remote):
            path = self.places.expand(url.removeprefix("file://"), self.top)
            found = next(filter(os.path.exists, (path, f"{path}.git")), None)
            if found:
                self._check_programs(Repository(self.places, found)._run_on_receiving())
                # A relative address would otherwise be looked for beside the empty work tree.
                git = git if url.startswith(("/", "~", "file://")) else git.using({f"url.{path}.insteadOf": url})
        return git

    def push_addresses(self, remote: str) -> list[str]:
        return self.git("remote", "get-url", "--push", "--all", "--", remote).split("\n")

    def transports(self) -> dict[str, str]:
        """The commands through which git reaches a remote, by the setting or variable that names each."""
        addresses = [(key, url) for key, url in self.settings if "ext::" in url or key.startswith("url.ext::")]
        commands = [(key, value) for key, value in self.settings if re.fullmatch(TRANSPORTS, key)]
        commands += [(key, f"{key} {url}".replace("ext::", " ")) for key, url in addresses]
        commands += [(name, self.places.env[name]) for name in TRANSPORT_VARIABLES if name in self.places.env]
        # A key such as credential.helper may have several values, and git runs them all.
        return {key: "; ".join(value for other, value in commands if other == key) for key, _ in commands}

    def fetch_missing(self, old: str, new: str) -> None:
        """A partial clone may lack the files that differ. Counting the changed lines makes git fetch them."""
        counting = ("diff-tree", "-r", "--shortstat", old, new)
        if self.is_partial and self.git.run(*counting).returncode:
            self.online().run(*counting)

    def _away(self) -> Git:
        """git in an empty folder. A signing key that is named from the top of the work tree gets its whole path."""
        keys = {key: f"{self.top}/{name}" for key, name in self.matching(r"user\.signingkey").items()}
        return self.git.away().using({key: path for key, path in keys.items() if os.path.isfile(path)})

    def _run_on_receiving(self) -> dict[str, str]:
        hooks = {f"{name} hook": f"{self.hooks}/{name}" for name in _RECEIVING_HOOKS}
        commands = {name: shlex.quote(path) for name, path in hooks.items() if os.path.exists(path)}
        names = [key.removesuffix(".event") for key, event in self.settings if event in _RECEIVING_HOOKS]
        for pattern in (*(rf"{re.escape(name)}\.command" for name in names), r"core\.alternaterefscommand"):
            commands |= self.matching(pattern)
        return commands

    def _check_programs(self, commands: dict[str, str]) -> None:
        for key, command in commands.items():
            paths = [word for word in words_of(command) if "/" in word and not word.startswith(("/", "~/"))]
            if is_exposed(self.places, command) or any(os.path.isfile(f"{self.top}/{path}") for path in paths):
                reason = f"crew won't run git's {key} ({command}), because a worker could have written it."
                raise CrewError(reason, "Install that program in a folder where no worker has worked.")


def unfinished_operation(git_folder: str) -> str | None:
    """git has no command that answers this. Its own prompt script looks for the same files."""
    return next((name for marker, name in _UNFINISHED.items() if os.path.lexists(f"{git_folder}/{marker}")), None)
