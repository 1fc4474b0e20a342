"""Builds one worker's profile: every place it may touch, and why."""

import os
import sys
from collections.abc import Iterator

from msgspec import structs

import confine
from confine.model.errors import RefusalCode, Refused
from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule, in_order
from confine.model.profile_spec import ProfileSpec
from confine.policy import guards, host_layout
from confine.policy.given import checkouts, home, secrets, toolchains
from confine.policy.needs import Needs, closed, private_backing
from confine.policy.places import Places, steps_to

_LINKED = "a file that your agent's settings link to"
_CREWS_OWN = "crew itself runs from here, outside the sandbox; to lift this, install crew elsewhere with pipx"
_INSTALL_ELSEWHERE = "Use --checkout, or install crew outside that folder, for example with: pipx install ."


def build_profile(places: Places, profile_spec: ProfileSpec, needs: Needs) -> Profile:
    """Raises Refused if the result would promise something that can't be held."""
    system = list(toolchains.system_rules())
    of_agents = [*needs.closed, *needs.agent.rules]
    locked = [rule.path for rule in of_agents if rule.locked]
    fixed = [*_locked(places, needs), *(rule for rule in of_agents if any(within(rule.path, top) for top in locked))]
    fixed += secrets.conversation_rules(places, [needs.folder, *(rule.path for rule in (*of_agents, *fixed))])
    stores = list(secrets.rules(places, (needs.folder, *profile_spec.writable)))
    sockets = list(_socket_places(places, needs.private))
    profile_spec, of_config = _apart_from_config(places, profile_spec, Profile("", in_order([*system, *fixed])))
    chosen = [*_chosen(places, profile_spec), *of_config]
    _check_widening(profile_spec, fixed)
    _check_sockets_stay_private(sockets, profile_spec, needs.folder)
    home_is_readable = any(within(places.home, path) for path in profile_spec.readable)
    not_given = [*home.top_rules(places, needs.private, is_readable=home_is_readable), *_users_copy(places, needs)]
    rules = [*system, *not_given, *sockets, *stores, *of_agents]
    rules += checkouts.beside_rules(places, needs, [*stores, *chosen, *fixed])
    rules += [Rule(path, Access.READ, "the check names it") for path in needs.for_check]
    rules += [*_folder(places, profile_spec, needs), *chosen, *fixed]

    def so_far() -> Profile:
        return Profile(profile_spec.name, in_order(rules))

    has_own_git = _is_own_checkout(places, needs) or bool(needs.folder_copy and needs.users_copy)
    repository = None if has_own_git else guards.find_repository(places, needs.folder)
    rules += _rest_of_repository(places, needs.folder, repository, so_far())
    if works_in_place(places, profile_spec, needs):
        git_folder = list(guards.git_folder_rules(places, needs.folder, repository))
        if git_folder and not so_far().decide(git_folder[0].path).is_closed_by_name:
            rules += git_folder
        guarded = guards.inventory(places, needs.folder, repository, needs.guards)
        rules += [_with_own_layer(rule, needs.private) for rule in guards.held(guarded, so_far())]
        rules += chosen
    rules += host_layout.aliases([*not_given, *stores, *fixed], so_far())
    _check_folder_is_open(rules, needs.folder)
    _check_closed_holds(so_far(), needs.folder, chosen)
    rules += _protect_installation(so_far())
    rules += home.state_folders(places, needs.private, so_far())
    rules += list(home.tool_rules(places, needs.private, so_far()))
    rules += list(home.settings_rules(needs.settings, needs.private, so_far()))
    rules += _guard_link_targets(so_far(), needs.agent.links)
    named = (*needs.agent.links, *(path for copy in needs.settings for path in copy.files))
    rules += toolchains.named_files(places, so_far(), named, "your settings name it, or link to it")
    rules += toolchains.rules(places, so_far(), needs.programs, needs.users_copy)
    listed = (*needs.agent.hosts, *profile_spec.hosts)
    hosts, local_hosts = (
        (None, tuple(dict.fromkeys((*listed, *needs.named_hosts)))) if profile_spec.open_network else (listed, ())
    )
    nests = profile_spec.nested_sandboxes or bool(needs.agent.nests)
    return Profile(profile_spec.name, in_order(rules), hosts, nests, needs.agent.keychain, local_hosts)


def works_in_place(places: Places, profile_spec: ProfileSpec, needs: Needs) -> bool:
    """Whether it writes to a folder that the user's own tools run things from, with no merge between."""
    return profile_spec.writes_folder and not needs.folder_copy and not _is_own_checkout(places, needs)


def _is_own_checkout(places: Places, needs: Needs) -> bool:
    return needs.borrowed_objects is not None and checkouts.top_of(places, needs.folder) is not None


def _with_own_layer(rule: Rule, private: str) -> Rule:
    if rule.access is not Access.COPY:
        return rule
    return structs.replace(rule, backing=private_backing(private, "home", rule.path), seed="clone")


def _users_copy(places: Places, needs: Needs) -> Iterator[Rule]:
    """It needs a rule of its own where it lies in a given place, as /usr/src/app does."""
    if needs.users_copy and not within(places.home, needs.users_copy):
        yield Rule(
            needs.users_copy, Access.CLOSED, "your own copy of the repository is not its checkout", withheld=True
        )


def _rest_of_repository(
    places: Places, folder: str, repository: guards.Repository | None, profile: Profile
) -> list[Rule]:
    """A worker that starts in one package of a repository needs to read the rest, and its git folder."""
    if repository is None or within(places.home, repository.top):
        return []
    paths = (repository.top, repository.common)
    rest = list(toolchains.named_files(places, profile, paths, "the rest of the repository that it works in"))
    return rest if rest and guards.belongs_to(places, folder, repository) else []


def _locked(places: Places, needs: Needs) -> Iterator[Rule]:
    for data in (places.data, places.usual_data):
        if not within(places.checkouts, data):
            reason = "crew's data folder holds every worker's journal and tasks"
            yield from closed(data, reason, about="crew's records of its workers", locked=True)
    own, about = f"{needs.private}/checkouts", "another worker's checkout"
    yield Rule(places.checkouts, Access.OWN, "other workers' checkouts", own, locked=True, about=about)
    for path in needs.hidden:
        yield from closed(
            path, "the crew file holds hidden checks", about="a crew file with hidden checks", locked=True
        )
    for path in needs.check_scripts:
        yield from closed(path, "a hidden check names it", about="a file of a hidden check", locked=True)


def _socket_places(places: Places, private: str) -> Iterator[Rule]:
    # Read-only would not do for these: a Unix socket on a read-only mount still connects.
    sockets = "the host's sockets and temp files are out of reach; the worker has its own"
    for path in ("/dev", "/proc", "/run"):
        yield Rule(path, Access.PRIVATE, "the worker sees only its own processes, devices and sockets")
    named = filter(None, map(places.env.get, ("TMPDIR", "CLAUDE_CODE_TMPDIR", "XDG_RUNTIME_DIR")))
    for path in map(os.path.realpath, ("/var/tmp", *named, "/tmp")):
        if os.path.isdir(path) and path not in ("/", places.home):
            yield Rule(path, Access.PRIVATE, sockets, private_backing(private, "temp", path), temp=True)


def _folder(places: Places, profile_spec: ProfileSpec, needs: Needs) -> Iterator[Rule]:
    checkout = checkouts.top_of(places, needs.folder)
    folder = checkout if checkout and needs.borrowed_objects else needs.folder  # all of a checkout that is its own
    if checkout:
        yield checkouts.alternates_rule(places, checkout)
    if needs.folder_copy:
        yield Rule(folder, Access.PRIVATE, "a throwaway copy of the result", needs.folder_copy)
    elif not profile_spec.writes_folder:
        yield Rule(folder, Access.READ, f"profile {profile_spec.name} can't change its folder")
    else:
        yield Rule(folder, Access.WRITE, "the worker's folder")
        if folder == checkout:
            yield from checkouts.guard_rules(places, checkout)


def _apart_from_config(places: Places, profile_spec: ProfileSpec, fixed: Profile) -> tuple[ProfileSpec, list[Rule]]:
    """A plain file in Claude's config folder can be given to Claude. A project's other agents go without."""
    files = [
        path for path in profile_spec.readable if fixed.decide(path).path == places.config and os.path.isfile(path)
    ]
    if fixed.decide(places.config).access is Access.PRIVATE:
        files = list(filter(fixed.is_agents_plain_file, files))
    reason = f"profile {profile_spec.name} opens it"
    given = [Rule(path, Access.READ, reason, by_name=True) for path in files if fixed.is_agents_plain_file(path)]
    return structs.replace(
        profile_spec, readable=tuple(path for path in profile_spec.readable if path not in files)
    ), given


def _chosen(places: Places, profile_spec: ProfileSpec) -> Iterator[Rule]:
    readable = tuple(path for path in profile_spec.readable if path != places.home)  # that has rules of its own
    for access, paths in ((Access.READ, readable), (Access.WRITE, profile_spec.writable)):
        for path in paths:
            yield Rule(path, access, f"profile {profile_spec.name} opens it")
    for path in profile_spec.closed:
        yield from closed(
            path, f"profile {profile_spec.name} closes it", about=f"a place that profile {profile_spec.name} closes"
        )


def _guard_link_targets(profile: Profile, links: tuple[str, ...]) -> list[Rule]:
    """Settings that are linked from a dotfiles repository stay read-only, even if that is the worker's folder."""
    targets = filter(os.path.exists, map(os.path.realpath, links))
    return [
        Rule(target, Access.READ, "the lead's settings link here", guard=True, about=_LINKED)
        for target in targets
        if profile.decide(target).access is Access.WRITE
    ]


def _check_widening(profile_spec: ProfileSpec, fixed: list[Rule]) -> None:
    fix = f"Take the path out of profile {profile_spec.name}."
    for path in (*profile_spec.writable, *profile_spec.readable):
        if (real := os.path.realpath(path)) != path:  # resolved when the profile was read, so it has been swapped
            raise Refused("profile_invalid", f"{path} has become a link to {real}.", fix, path)
        for rule in fixed:
            if rule.locked and within(path, rule.path):
                raise Refused("profile_invalid", f"No profile can open {path}: {rule.reason}.", fix, path)


def _check_sockets_stay_private(sockets: list[Rule], profile_spec: ProfileSpec, folder: str) -> None:
    for path in (folder, *profile_spec.writable, *profile_spec.readable):
        if within(path, "/proc") or any(path == rule.path for rule in sockets):
            code: RefusalCode = "folder_overlaps_closed" if path == folder else "profile_invalid"
            reason = f"{path} holds the host's sockets or processes, through which a worker could reach the lead."
            raise Refused(code, reason, "Use a project's own folder instead.", path)


def _check_folder_is_open(rules: list[Rule], folder: str) -> None:
    for rule in rules:
        if rule.is_closed_by_name and within(folder, rule.path):
            reason = f"{folder} is within {rule.path}, which is closed: {rule.reason}."
            raise Refused("folder_overlaps_closed", reason, "Start the worker in another folder.", folder)


def _check_closed_holds(profile: Profile, folder: str, chosen: list[Rule]) -> None:
    """A mask inside a writable folder sits on the real entry, and falls off when the host replaces that entry."""
    for rule in profile.rules:
        outer = profile.enclosing(rule)
        if (rule.is_closed_by_name or rule.locked) and outer.access is Access.WRITE:
            by_profile = outer.path != folder or rule in chosen
            code: RefusalCode = "profile_invalid" if by_profile else "folder_overlaps_closed"
            reason = f"{rule.path} can't be kept closed inside the writable folder {outer.path} ({rule.reason})."
            raise Refused(code, reason, "Move it out, make a narrower folder writable, or use --checkout.", rule.path)


def _protect_installation(profile: Profile) -> Iterator[Rule]:
    """Keeps a worker from changing crew or its Python, where they lie in a writable place. Raises Refused."""
    writable = [rule.path for rule in profile.rules if rule.access is Access.WRITE]
    package = os.path.dirname(os.path.abspath(confine.__file__))
    modules = [package, os.path.join(os.path.dirname(package), "tui"), *filter(os.path.isabs, sys.path)]
    for folder in map(os.path.realpath, modules):
        for place in writable:
            if within(place, folder):
                raise _exposed(place, f"crew loads its own code from {folder}")

    protected: list[str] = []
    for path in (sys.prefix, sys.base_prefix, *modules, sys.executable):
        *links, real = steps_to(path)
        for step in (*links, real):
            if profile.decide(step).access is not Access.WRITE or any(within(step, done) for done in protected):
                continue
            if step in links or step in writable or not os.path.exists(step):  # no mount can hold these
                raise _exposed(step, f"crew runs from {path}")
            protected.append(step)
    for path in protected:
        yield Rule(path, Access.READ, _CREWS_OWN, guard=True, about="crew's own installation")


def _exposed(path: str, how: str) -> Refused:
    return Refused("crew_exposed", f"A worker could change {path}, and {how}.", _INSTALL_ELSEWHERE, path)
