"""Makes a worker's own repository, which works like the user's clone and can change nothing in it."""

import os
from collections.abc import Callable, Collection, Sequence

from msgspec import Struct, structs

from confine.model.errors import CrewError
from confine.model.paths import within
from confine.model.spec import Checkout, Submodule, Unmerged
from confine.policy import trust
from confine.policy.git import Git, listing
from confine.policy.places import Places
from confine.workspace.git import entries, objects, settings
from confine.workspace.git.checkout_paths import CheckoutPaths, read_text, ref_files, write_text
from confine.workspace.git.filters import Drivers
from confine.workspace.git.repository import NoRepository, Repository
from confine.workspace.git.shadow import Shadow, init_repository
from confine.workspace.make import following, project

_OR_IN_PLACE = "or let the worker change the folder itself: --in-place, or checkout = false."


class Start(Struct, frozen=True):
    """One of the things that a checkout starts from."""

    name: str
    commit: str
    holder: Shadow | None = None
    """The shadow that has the commit, unless the user's repository does."""


class Limits(Struct, frozen=True):
    """What the worker's profile keeps from it, which its checkout must not bring along."""

    hidden: Collection[str] = ()
    """Files that hold hidden checks."""
    may_read: Callable[[str], bool] = lambda path: True
    sent_files: str | None = None
    """Holds all the files to copy in, if another machine has chosen and sent them."""


def plan_checkout(places: Places, folder: str, name: str, start: str | None = None) -> Checkout:
    """What a checkout made from `folder` would be. `start` is a branch, tag or commit. Creates nothing."""
    try:
        repository = Repository(places, folder)
    except NoRepository as error:
        raise CrewError(error.reason, f"Start in a git repository, {_OR_IN_PLACE}") from None
    if within(repository.top, places.checkouts):
        reason = f"{folder} is in another worker's checkout."
        raise CrewError(reason, "Start in your own repository, and name that worker with --from.")
    base = repository.resolve(start or "HEAD")
    if base is None and start:
        base = _remote_branch(repository, start)
        if base is None:
            reason = f"{repository.top} has no branch, tag or commit {start!r}, and no worker of that name has work."
            raise CrewError(reason, "See what there is with: git branch --all")
    if base is None:
        reason = f"{folder} is not in a git repository that has a commit, so there is nothing to make a checkout from."
        raise CrewError(reason, f"Commit something there, {_OR_IN_PLACE}")
    inside = not repository.bare and folder != repository.top and within(folder, repository.top)
    return Checkout(
        repository=repository.top,
        objects=os.path.realpath(repository.objects),
        branch=f"crew/{name}",
        base=base,
        target=repository.branch(),
        subfolder=os.path.relpath(folder, repository.top) if inside else "",
        setup=project.setup_line(repository, base),
        beside=project.neighbours(places, repository.top),
    )


def make_checkout(
    places: Places, checkout: Checkout, paths: CheckoutPaths, limits: Limits, starts: Sequence[Start] = ()
) -> Checkout:
    """Without `starts`, it starts from its base. Returns it with its true base and its submodules."""
    trust.note_repository(places, checkout.repository)
    os.makedirs(paths.folder, exist_ok=True)
    shadow = Shadow(places, checkout, paths)
    repository, notes = shadow.need_repository(), shadow.notes
    starts = starts or [Start("HEAD", checkout.base)]
    holders = [start.holder for start in starts if start.holder]
    notes.seen = list(dict.fromkeys(commit for holder in holders for commit in holder.notes.seen))
    for start in starts:
        if repository.is_partial and start.holder is None:
            have = repository.git("hash-object", "-t", "tree", "--stdin") if repository.bare else "HEAD"
            repository.fetch_missing(have, start.commit)
    base, unmerged = _merge_starts(shadow, starts[0], starts[1:])
    shadow.checkout = checkout = structs.replace(checkout, base=base, unmerged=unmerged)
    notes.given = following.share_refs(shadow, limits.hidden)
    if holders or len(starts) > 1:
        following.share_history(shadow, [base, *(left.commit for left in unmerged)])
    _make_git_folder(shadow)
    write_files(shadow, checkout.base, paths.folder, f"{paths.git_folder}/index")

    if limits.sent_files:
        checkout = structs.replace(checkout, sent_files=limits.sent_files)
        notes.brought = project.bring(limits.sent_files, project.files_in(limits.sent_files), paths.folder)
    else:
        wanted = project.files_to_bring(repository, project.load_project(places, repository.top), checkout.subfolder)
        notes.brought = project.bring(repository.top, wanted, paths.folder, limits.may_read)
    notes.fingerprints = project.fingerprints(paths.folder, notes.brought, checkout.base)
    if any(path.endswith(project.CLAUDES_OWN) for path in notes.brought):
        exclude = f"{paths.git_folder}/info/exclude"
        write_text(exclude, read_text(exclude) + "".join(f"\n**/{name}\n" for name in project.CLAUDES_OWN))
    shadow.save()
    _make_start_folder(paths, checkout)
    return structs.replace(checkout, submodules=_make_submodules(shadow, limits))


def write_files(shadow: Shadow, tree: str, folder: str, index: str) -> None:
    """Fill an empty folder as the user's git would."""
    git = shadow.in_folder(folder, index)
    git("read-tree", "--reset", "-u", tree)
    if not (shadow.repository and shadow.repository.filters and _may_name_a_filter(shadow, git)):
        return
    found = entries.staged(git)
    drivers = Drivers(shadow, shadow.target())
    names = drivers.filtered((entry.path for entry in found if entry.is_file), also=git)
    if names:
        failed = drivers.smudge(found, names, folder)
        git("checkout-index", "-f", "-z", "--stdin", stdin=listing(failed))
        # Note the new files' times, with a filter that gives the answer that is already known.
        entries.stage(git, [entry for entry in found if entry.path in names])
        known = {f"filter.{name}.clean": "git cat-file blob :0:%f" for name in names.values()}
        git.using(known).run("update-index", "-q", "--ignore-submodules", "--refresh")


def _merge_starts(shadow: Shadow, first: Start, others: Sequence[Start]) -> tuple[str, tuple[Unmerged, ...]]:
    """A commit with all that merges cleanly, and what is left for the worker. `shadow` then has all the commits."""
    tip, unmerged = first.commit, []
    for start in (first, *others):
        if start.holder:
            objects.send(start.holder.git, shadow.git, [start.commit], shadow.tips(), shadow.paths.shadow)
    for other in others:
        if shadow.git.contains(tip, other.commit):
            continue
        if shadow.git.contains(other.commit, tip):
            tip = other.commit
            continue
        tree, conflicts = Drivers(shadow, shadow.target()).merge(tip, other.commit)
        if conflicts:
            unmerged.append(Unmerged(other.name, other.commit, conflicts[:200]))
        else:
            tip = shadow.commit_as_user(tree, [tip, other.commit], f"Merge the work of {other.name}")
    return tip, tuple(unmerged)


def _may_name_a_filter(shadow: Shadow, git: Git) -> bool:
    """Installing LFS defines a filter for every repository. Asking about each file is slow, so look for a use first."""
    everywhere = [f"{shadow.paths.shadow}/info/attributes", git.maybe("config", "core.attributesFile") or ""]
    tracked = git.fields("ls-files", "-z", "--", ":(glob)**/.gitattributes")
    if any("filter" in read_text(path) for path in everywhere):
        return True
    return any("filter" in (git.maybe("cat-file", "blob", f":0:{path}") or "") for path in tracked)


def _remote_branch(repository: Repository, name: str) -> str | None:
    """As for `git switch`, a branch that only one remote has goes by its short name."""
    found = [ref for ref in repository.refs() if ref.startswith("refs/remotes/") and ref.split("/", 3)[-1] == name]
    return repository.resolve(found[0]) if len(found) == 1 else None


def _make_git_folder(shadow: Shadow) -> None:
    paths, checkout, repository = shadow.paths, shadow.checkout, shadow.need_repository()
    init_repository(shadow.git, paths.git_folder, checkout.base)
    settings.write_settings(repository, paths)
    contents = {
        "objects/info/alternates": f"{paths.alternates}/objects\n",
        **ref_files(shadow.notes.given),
        f"refs/heads/{checkout.branch}": f"{checkout.base}\n",
        "HEAD": f"ref: refs/heads/{checkout.branch}\n",
        "shallow": shadow.shallow_commits(),
    }
    if repository.is_on("core.sparsecheckout"):
        contents["info/sparse-checkout"] = read_text(f"{repository.git_folder}/info/sparse-checkout")
        write_text(f"{paths.shadow}/info/sparse-checkout", contents["info/sparse-checkout"])
    for name, text in contents.items():
        if text:
            write_text(f"{paths.git_folder}/{name}", text)
    if paths.git_folder != f"{paths.folder}/.git":
        write_text(f"{paths.folder}/.git", f"gitdir: {os.path.relpath(paths.git_folder, paths.folder)}\n")


def _make_start_folder(paths: CheckoutPaths, checkout: Checkout) -> None:
    """The folder that the user started in may be new, and so not in the commit."""
    start = os.path.normpath(f"{paths.folder}/{checkout.subfolder}")
    if os.path.realpath(start) != start or os.path.isfile(start):
        reason = f"{checkout.subfolder} is not a folder in commit {checkout.base[:12]}."
        raise CrewError(reason, f"Start in {checkout.repository} instead.")
    os.makedirs(start, exist_ok=True)


def _make_submodules(shadow: Shadow, limits: Limits) -> tuple[Submodule, ...]:
    """Check out each submodule that the user has. The worker can fetch the others itself."""
    paths, checkout, places = shadow.paths, shadow.checkout, shadow.places
    git = Git(places, paths.folder)  # no worker has been here yet
    names = _submodule_names(git, checkout.base)
    if not names:
        return ()
    present = entries.staged(git)
    commits = {entry.path: entry.blob for entry in present if entry.mode == entries.SUBMODULE and entry.path in names}
    git.run("--literal-pathspecs", "submodule", "--quiet", "init", "--", *commits)
    made = []
    for path, name in names.items():
        try:
            inner = Repository.at(places, f"{checkout.repository}/{path}") if path in commits else None
        except NoRepository:
            continue
        if inner is None or inner.resolve(commits[path]) is None:
            continue
        planned = Checkout(inner.top, os.path.realpath(inner.objects), checkout.branch, commits[path])
        submodule = Submodule(name, path, planned)
        if not _is_plain(name) or os.path.lexists(paths.of(submodule).git_folder):
            continue
        made.append(Submodule(name, path, make_checkout(places, planned, paths.of(submodule), limits)))
    return tuple(made)


def _submodule_names(git: Git, commit: str) -> dict[str, str]:
    listed = git.maybe("config", "-z", f"--blob={commit}:.gitmodules", "--get-regexp", r"^submodule\..*\.path$") or ""
    pairs = (field.partition("\n") for field in listed.split("\0")[:-1])
    return {path: key.removeprefix("submodule.").removesuffix(".path") for key, _, path in pairs}


def _is_plain(name: str) -> bool:
    """A submodule's name becomes a path, and comes with the repository."""
    return all(part not in ("", ".", "..") for part in name.split("/"))
