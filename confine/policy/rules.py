"""Builds one worker's profile: every place it may touch, and why."""

import os
from collections.abc import Iterator

from confine.model.errors import RefusalCode, Refused
from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule, in_order
from confine.model.shape import Shape
from confine.policy import checkouts, host_layout, installation
from confine.policy.guards import guard_rules
from confine.policy.needs import Needs
from confine.policy.places import Places

SECRET_STORES = (
    ".ssh", ".aws", ".gnupg", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".pypirc", ".pgpass",
    ".vault-token", ".password-store", ".config/gh", ".config/gcloud", ".config/op", ".config/git/credentials",
    ".local/share/keyrings", ".cargo/credentials.toml", ".terraform.d/credentials.tfrc.json", ".mozilla",
    ".config/google-chrome", ".config/chromium", ".bash_history", ".zsh_history", ".local/share/fish/fish_history",
)  # fmt: skip
CACHES = (".cache", ".npm")
TOOLCHAIN_CACHES = (".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository")


def build_profile(places: Places, shape: Shape, needs: Needs) -> Profile:
    """Raises Refused if the result would promise something that can't be held."""
    of_agents = [*needs.closed, *needs.agent.rules]
    locked = [rule.path for rule in of_agents if rule.locked]
    fixed = [*_locked(places, needs), *(rule for rule in of_agents if any(within(rule.path, top) for top in locked))]
    fixed += host_layout.aliases(fixed)
    secrets = list(_secrets(places))
    sockets = list(_socket_places(places, needs.private))
    chosen = list(_chosen(shape))
    _check_widening(shape, fixed)
    _check_sockets_stay_private(sockets, shape, needs.folder)
    rules = [
        Rule("/", Access.READ, "outside the worker's folder, files are read-only"),
        Rule(places.home, Access.READ, "the home folder is read-only"),
        *_caches(places, needs.private),
        *sockets,
        *secrets,
        *host_layout.aliases(secrets),
        *of_agents,
        *_folder(places, shape, needs),
        *chosen,
        *fixed,
    ]
    hosts = None if shape.open_network else (*needs.agent.hosts, *shape.hosts)
    draft = Profile(shape.name, in_order(rules))
    _check_folder_is_open(rules, needs.folder)
    _check_closed_holds(draft, needs.folder, chosen)
    rules += installation.protect(draft)
    rules += _link_targets(draft, needs.agent.links)
    rules += host_layout.keep_running(draft, places, needs.programs)
    nests = shape.nested_sandboxes or needs.agent.nests
    return Profile(shape.name, in_order(rules), hosts, nests, needs.agent.keychain)


def closed(path: str, reason: str, *, locked: bool = False) -> list[Rule]:
    """Close a name and, if it is a link, what it points to."""
    name = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return [Rule(spelling, Access.CLOSED, reason, locked=locked) for spelling in {name, os.path.realpath(path)}]


def _locked(places: Places, needs: Needs) -> Iterator[Rule]:
    for data in (places.data, places.usual_data):
        if not within(places.checkouts, data):
            yield from closed(data, "crew's data folder holds every worker's journal and tasks", locked=True)
    yield Rule(places.checkouts, Access.OWN, "other workers' checkouts", f"{needs.private}/checkouts", locked=True)
    for path in needs.hidden:
        yield from closed(path, "the crew file holds hidden checks", locked=True)


def _secrets(places: Places) -> Iterator[Rule]:
    for store in SECRET_STORES:
        yield from closed(f"{places.home}/{store}", "it holds keys, passwords or typed commands")


def _socket_places(places: Places, private: str) -> Iterator[Rule]:
    # Read-only would not do for these: a Unix socket on a read-only mount still connects.
    sockets = "the host's sockets and temp files are out of reach; the worker has its own"
    for path in ("/dev", "/proc", "/run"):
        yield Rule(path, Access.PRIVATE, "the worker sees only its own processes, devices and sockets")
    named = filter(None, map(places.env.get, ("TMPDIR", "CLAUDE_CODE_TMPDIR", "XDG_RUNTIME_DIR")))
    for path in map(os.path.realpath, ("/var/tmp", *named, "/tmp")):
        if os.path.isdir(path) and path not in ("/", places.home):
            yield Rule(path, Access.PRIVATE, sockets, _backing(private, "temp", path))


def _caches(places: Places, private: str) -> Iterator[Rule]:
    caches = [f"{places.home}/{name}" for name in CACHES]
    caches += [path for name in TOOLCHAIN_CACHES if os.path.isdir(os.path.dirname(path := f"{places.home}/{name}"))]
    for path in map(os.path.realpath, (*caches, *filter(None, [places.env.get("XDG_CACHE_HOME")]))):
        reason = "a cache of the worker's own, so that it can't poison the lead's"
        yield Rule(path, Access.PRIVATE, reason, _backing(private, "cache", path))


def _backing(private: str, kind: str, path: str) -> str:
    """Backing folders are siblings. One inside another could be swapped for a link before the next launch."""
    return f"{private}/{kind}{path.replace('-', '--').replace('/', '-')[-200:]}"


def _folder(places: Places, shape: Shape, needs: Needs) -> Iterator[Rule]:
    checkout = checkouts.top_of(places, needs.folder)
    folder = checkout if checkout and needs.borrowed_objects else needs.folder  # all of a checkout that is its own
    if checkout:
        yield checkouts.lent_rule(places, checkout)
    elif needs.borrowed_objects:
        yield Rule(needs.borrowed_objects, Access.READ, "the checkout borrows the repository's objects")
    if needs.folder_copy:
        yield Rule(folder, Access.PRIVATE, "a throwaway copy of the result", needs.folder_copy)
    elif not shape.writes_folder:
        yield Rule(folder, Access.READ, f"profile {shape.name} can't change its folder")
    else:
        yield Rule(folder, Access.WRITE, "the worker's folder")
        if folder == checkout:
            yield from checkouts.guard_rules(places, checkout)
        else:
            yield from guard_rules(folder, borrows=needs.borrowed_objects is not None)


def _chosen(shape: Shape) -> Iterator[Rule]:
    for access, paths in ((Access.READ, shape.readable), (Access.WRITE, shape.writable)):
        for path in paths:
            yield Rule(path, access, f"profile {shape.name} opens it")
    for path in shape.closed:
        yield from closed(path, f"profile {shape.name} closes it")


def _link_targets(profile: Profile, links: tuple[str, ...]) -> Iterator[Rule]:
    """Keep settings that are linked from a dotfiles repository in view, and read-only even if that is the folder."""
    for target in map(os.path.realpath, links):
        rule = profile.decide(target)
        hidden = rule.access is Access.PRIVATE and rule.path != target and not profile.is_locked(target)
        if os.path.exists(target) and (hidden or rule.access is Access.WRITE):
            yield Rule(target, Access.READ, "the lead's settings link here", guard=not hidden)


def _check_widening(shape: Shape, fixed: list[Rule]) -> None:
    fix = f"Take the path out of profile {shape.name}."
    for path in (*shape.writable, *shape.readable):
        if (real := os.path.realpath(path)) != path:  # resolved when the profile was read, so it has been swapped
            raise Refused("profile_invalid", f"{path} has become a link to {real}.", fix, path)
        for rule in fixed:
            if rule.locked and within(path, rule.path):
                raise Refused("profile_invalid", f"No profile can open {path}: {rule.reason}.", fix, path)


def _check_sockets_stay_private(sockets: list[Rule], shape: Shape, folder: str) -> None:
    for path in (folder, *shape.writable, *shape.readable):
        if within(path, "/proc") or any(path == rule.path for rule in sockets):
            code: RefusalCode = "folder_overlaps_closed" if path == folder else "profile_invalid"
            reason = f"{path} holds the host's sockets or processes, through which a worker could reach the lead."
            raise Refused(code, reason, "Use a project's own folder instead.", path)


def _check_folder_is_open(rules: list[Rule], folder: str) -> None:
    for rule in rules:
        if rule.access is Access.CLOSED and within(folder, rule.path):
            reason = f"{folder} is within {rule.path}, which is closed: {rule.reason}."
            raise Refused("folder_overlaps_closed", reason, "Start the worker in another folder.", folder)


def _check_closed_holds(profile: Profile, folder: str, chosen: list[Rule]) -> None:
    """A mask inside a writable folder sits on the real entry, and falls off when the host replaces that entry."""
    for rule in profile.rules:
        outer = profile.enclosing(rule)
        if (rule.access is Access.CLOSED or rule.locked) and outer.access is Access.WRITE:
            by_profile = outer.path != folder or rule in chosen
            code: RefusalCode = "profile_invalid" if by_profile else "folder_overlaps_closed"
            reason = f"{rule.path} can't be kept closed inside the writable folder {outer.path} ({rule.reason})."
            raise Refused(code, reason, "Move it out, make a narrower folder writable, or use --checkout.", rule.path)
