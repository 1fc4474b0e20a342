"""What would be lost with a checkout, and how to keep it."""

import os
import re
import shlex
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from confine.model.changes import name_some, spell_out_name
from confine.model.errors import CrewError
from confine.model.paths import within
from confine.model.spec import Checkout
from confine.no_links import entered, open_plain
from confine.policy.git import Git, GitFailed, revisions
from confine.policy.git_config import render
from confine.policy.places import Places
from confine.workspace.git.checkout_paths import CheckoutPaths
from confine.workspace.git.entries import read_entries
from confine.workspace.git.repository import NoRepository, Repository
from confine.workspace.git.settings import CONVERSIONS
from confine.workspace.git.shadow import Shadow, Snapshot
from confine.workspace.read.snapshot import pointers_in, reading_worker

# Whether other people can fetch the commits that the work records for its submodules.


def check_submodules(shadow: Shadow, tip: str, above: str = "") -> None:
    """Raises if `tip` brings a submodule's commit that is on none of that submodule's remote-tracking refs."""
    repository = shadow.need_repository()
    for path, commit in _new_pointers(shadow, tip).items():
        answers, users = [], None
        with suppress(NoRepository):
            users = Repository.at(shadow.places, f"{repository.top}/{path}")
        if users and users.resolve(commit):
            answers.append(is_on_a_remote(users.git, [commit], users.refs()))
        else:
            users = None
        site = shadow.site.nested(path)
        if site:
            lender = shadow.submodules.get(path, shadow)
            answers.append(is_on_a_remote(reading_worker(site, lender.git), [commit], site.refs()))
        if answers and not any(answers):
            raise _unfetchable(above + path, commit, shadow.checkout.branch, users, f"{shadow.site.folder}/{path}")
        if users and path in shadow.submodules:
            check_submodules(shadow.submodules[path], commit, f"{above}{path}/")


def is_on_a_remote(git: Git, commits: list[str], refs: dict[str, str]) -> bool:
    remote = _remote_tips(refs)
    wanted = set(commits) - set(remote)
    if not wanted:
        return True
    done = git.run("rev-list", "-1", "--stdin", stdin=revisions(wanted, remote))
    return not done.returncode and not done.stdout


def _remote_tips(refs: dict[str, str]) -> list[str]:
    return [value for name, value in refs.items() if name.startswith("refs/remotes/") and not value.startswith("ref: ")]


def _new_pointers(shadow: Shadow, tip: str) -> dict[str, str]:
    """What was already recorded where the unpushed history begins is not this push's doing."""
    pointers = pointers_in(shadow.git, tip)
    if not pointers:
        return {}
    pushed = _remote_tips(shadow.need_repository().refs())
    listed = shadow.git("rev-list", "--boundary", "--stdin", stdin=revisions([tip], pushed)).split()
    starts = [line[1:] for line in listed if line.startswith("-")] if listed else [shadow.checkout.base]
    known = {pair for start in starts for pair in pointers_in(shadow.git, start).items()}
    return {path: commit for path, commit in pointers.items() if (path, commit) not in known}


def _unfetchable(path: str, commit: str, branch: str, users: Repository | None, in_checkout: str) -> CrewError:
    remotes = users.git("remote").split() if users else []
    remote = remotes[0] if remotes and "origin" not in remotes else "origin"
    folder = os.path.normpath(users.top if users else in_checkout)
    push = shlex.join(["git", "-C", folder, "push", remote, f"{commit[:12]}:refs/heads/{branch}"])
    reason = f"Nobody could fetch the submodule {spell_out_name(path)}: its commit {commit[:12]} is on no remote."
    return CrewError(reason, f"Nothing was pushed. Push that commit, then run this again: {spell_out_name(push)}")


# Repositories that a worker has made inside its checkout.
#
# The user's `git status` runs git in each one that the index names, and editors look for the rest. No sandbox can keep
# a file read-only before it exists, so their settings and hooks are put aside once the worker stops. So is a named pipe
# that any git would open, and wait on for ever.

ASIDE = ".disarmed"
_READ_BY_GIT = (".gitignore", ".gitattributes", ".gitmodules")
_HARMLESS = (
    rf"{CONVERSIONS}|core\.(repositoryformatversion|bare|logallrefupdates|worktree|sparsecheckout(cone)?)"
    r"|extensions\.(objectformat|refstorage)|user\.(name|email)|(commit|tag)\.gpgsign|lfs\.repositoryformatversion"
    r"|remote\..*\.(url|fetch|tagopt)|branch\..*\.(remote|merge)|submodule\.(.*\.)?(url|active)"
)


def foreign_repositories(site: CheckoutPaths, checkout: Checkout) -> list[str]:
    """Every work tree in the checkout that crew did not make, ignored or not."""
    made = {known.folder: known.git_folder for known in _sites(site, checkout)}
    work_trees = (folder for folder, names in _walk(site.folder) if _is_work_tree(names))
    found = [folder for folder in work_trees if made.get(folder) != _git_folder(folder)]
    return sorted(os.path.relpath(folder, site.folder) for folder in found)


def disarm(places: Places, site: CheckoutPaths, checkout: Checkout) -> list[str]:
    """Put aside whatever git would run in those repositories. Returns the paths. Nothing is deleted."""
    guarded = {known.git_folder for known in _sites(site, checkout)}
    moved = []
    for folder, names in _walk(site.folder):
        for path in (f"{folder}/{name}" for name in _READ_BY_GIT if name in names):
            moved += _put_aside(path) if stat.S_ISFIFO(os.lstat(path).st_mode) else []
        if not _is_work_tree(names):
            continue
        common = _common_folder(_git_folder(folder))
        if within(common, site.folder) and common not in guarded:
            moved += _disarm_git_folder(places, common)
        elif common not in guarded:
            moved += _put_aside(f"{folder}/.git")
    if os.path.lexists(f"{site.folder}/HEAD") and os.path.lexists(f"{site.folder}/refs"):
        # With `.git` broken, git would take the checkout itself for a bare repository.
        common = _common_folder(site.folder)
        moved += _disarm_git_folder(places, common) if common == site.folder else _put_aside(f"{site.folder}/HEAD")
    return moved


def _sites(site: CheckoutPaths, checkout: Checkout) -> Iterator[CheckoutPaths]:
    yield site
    for submodule in checkout.submodules:
        yield from _sites(site.of(submodule), submodule.checkout)


def _is_work_tree(names: list[str]) -> bool:
    return any(name.lower() == ".git" for name in names)


def _walk(top: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder outside a `.git`, with the names in it."""
    for parent, folders, names in os.walk(top):
        yield parent, [*folders, *names]
        for inner in (f"{parent}/{name}" for name in folders):
            if not os.access(inner, os.R_OK) and not os.path.islink(inner):  # git needs no listing to get in
                with suppress(OSError):
                    os.chmod(inner, os.lstat(inner).st_mode | 0o500)
        folders[:] = [name for name in folders if name.lower() != ".git"]


def _git_folder(folder: str) -> str:
    return _pointed_to(os.path.realpath(f"{folder}/.git"), folder, "gitdir: ") or os.path.realpath(f"{folder}/.git")


def _common_folder(git_folder: str) -> str:
    if os.path.islink(f"{git_folder}/commondir"):
        return "/"
    return _pointed_to(f"{git_folder}/commondir", git_folder, "") or git_folder


def _pointed_to(path: str, relative_to: str, prefix: str) -> str | None:
    try:
        with open_plain(path) as file:
            text = os.fsdecode(file.read(2**20).partition(b"\0")[0]).rstrip("\r\n").removeprefix(prefix)
    except OSError:
        return None
    return os.path.realpath(os.path.join(relative_to, text))


def _disarm_git_folder(places: Places, folder: str) -> list[str]:
    moved = []
    hooks, config = f"{folder}/hooks", f"{folder}/config"
    if os.path.islink(hooks) or (os.path.isdir(hooks) and any(name[-7:] != ".sample" for name in os.listdir(hooks))):
        moved += _put_aside(hooks)
    if not os.path.lexists(config):
        return moved
    listed = None
    with suppress(OSError), open_plain(config) as file:
        done = Git(places, "/").run("config", "--file", "-", "--no-includes", "--list", "-z", stdin=file)
        listed = None if done.returncode else os.fsdecode(done.stdout).split("\0")[:-1]
    pairs = [(key, value) for key, _, value in (field.partition("\n") for field in listed or [])]
    harmless = [(key, value) for key, value in pairs if re.fullmatch(_HARMLESS, key) and "::" not in value]
    if listed is None or harmless != pairs:
        moved += _put_aside(config)
        CheckoutPaths(folder, folder, "", "").write("config", render(harmless))
    return moved


def _put_aside(path: str) -> list[str]:
    parent, name = os.path.split(path)
    aside = name + ASIDE
    while os.path.lexists(f"{parent}/{aside}"):
        aside += "+"
    os.chmod(parent, os.stat(parent).st_mode | 0o700)
    with entered(parent) as folder:
        os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
    return [path]


# What would be lost with a checkout, and how to keep it.


class Loss(Struct, frozen=True):
    what: str
    first: str | None = None
    """The command that must come before a merge can bring it."""
    can_be_merged: bool = True

    def remedy(self, worker: str) -> str:
        if not self.can_be_merged:
            return "Push its work or move it out of the checkout"
        return f"Run {self.first}, then crew merge {worker}" if self.first else f"Run crew merge {worker}"


class Losses:
    """Of one repository, without its submodules."""

    def __init__(self, shadow: Shadow, snapshot: Snapshot) -> None:
        self._shadow, self._snapshot = shadow, snapshot
        self._git = reading_worker(shadow.site, shadow.git)
        tips, notes = shadow.tips(), shadow.notes
        carried = shadow.carried_to(tips)
        if any(map(self._has_it_all, carried)):  # on a branch other than the one that the tip is made for
            carried.append(snapshot.tip)
        self._kept = [*tips, *carried]
        self._users = [commit for commit in (*notes.seen, *notes.given_commits) if commit not in notes.own]

    def of_the_work(self) -> Loss | None:
        git, tip = self._git, self._snapshot.tip
        lost = set(git.commits([tip], self._kept))
        if lost & set(self._shadow.notes.own) or (lost and git.commits([tip], [*self._kept, *self._users])):
            return Loss("its changes")
        if self._snapshot.staged_only:
            return Loss("a staged version of a file", self._command("commit"))
        return None

    def of_other_refs(self) -> Loss | None:
        refs = {name: value for name, value in self._shadow.site.refs().items() if not name.startswith("refs/remotes/")}
        others = set(self._git.commits(refs.values(), [*self._kept, *self._users, self._snapshot.tip]))
        if not others:
            return None
        # An annotated tag's value is not a commit.
        names = [name for name, value in refs.items() if value in others] or [
            name for name, value in refs.items() if self._git.maybe("rev-parse", f"{value}^{{commit}}") in others
        ]
        if names[0] == "refs/stash":
            return Loss("a stash", self._command("stash", "pop"))
        short = names[0].split("/", 2)[-1]
        where = [short] if names[0].startswith("refs/heads/") else ["--detach", names[0]]
        return Loss(spell_out_name(short), self._command("switch", *where))

    def of_repositories(self, *, search: bool) -> Loss | None:
        """With `search`, ignored folders are looked through too."""
        shadow, snapshot = self._shadow, self._snapshot
        found = foreign_repositories(shadow.site, shadow.checkout) if search else list(snapshot.nested)
        recorded = tuple(f"{path}/" for path in pointers_in(shadow.git, snapshot.whole_tree)) if found else ()
        lost = [path for path in found if not (f"{path}/".startswith(recorded) and self._can_be_cloned_again(path))]
        return Loss(f"the repository {name_some(lost)}", can_be_merged=False) if lost else None

    def _has_it_all(self, commit: str) -> bool:
        is_alike = self._git.maybe("rev-parse", f"{commit}^{{tree}}") == self._snapshot.whole_tree
        return is_alike and self._git.contains(commit, self._snapshot.head)

    def _command(self, *words: str) -> str:
        return spell_out_name(shlex.join(["git", "-C", self._shadow.site.folder, *words]))

    def _can_be_cloned_again(self, path: str) -> bool:
        """Whether a submodule that the worker fetched itself holds nothing but what its remotes have."""
        site = self._shadow.site.nested(path)
        refs = site.refs() if site else {}
        head = site and site.head(refs)
        if not site or not head:
            return False
        if not is_on_a_remote(reading_worker(site, self._shadow.git), [head, *refs.values()], refs):
            return False
        try:
            return self._is_clean(site, head)
        except (OSError, GitFailed):
            return False

    def _is_clean(self, site: CheckoutPaths, head: str) -> bool:
        with tempfile.TemporaryDirectory(dir=self._shadow.site.shadow) as scratch:
            git = reading_worker(site, self._shadow.in_folder(site.folder, f"{scratch}/index"))
            git = git.using({"core.sparseCheckout": "false"})
            with open_plain(f"{site.git_folder}/index") as original, open(f"{scratch}/index", "wb") as copy:
                shutil.copyfileobj(original, copy)
            if read_entries(git, "diff-index", "--cached", head):
                return False
            os.unlink(f"{scratch}/index")  # a new one has no file times or marks, so every file is compared
            git("read-tree", head)
            git.run("update-index", "-q", "--ignore-submodules", "--refresh")
            return not read_entries(git, "diff-files") and not git("ls-files", "--others", "--exclude-standard")
