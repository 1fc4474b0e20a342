"""How far a lead reaches: its own folder and its own profile, and no further through any worker."""

import math
import os

from msgspec import structs

from confine.host.host import Host
from confine.model.errors import CrewError, Refused
from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule
from confine.model.profile_spec import ProfileSpec
from confine.model.spec import Spec

_START_ELSEWHERE = "Start it in the project's top folder, make it read_only, or ask the user to start it."


class Reach:
    """Each `check_` method raises CrewError. None looks at a session id, since a restarted lead has a new one."""

    def __init__(self, host: Host, folder: str, profile: str) -> None:
        self._host = host
        self._profile = profile
        self.folder = folder

    def profile_spec(self) -> ProfileSpec:
        return self._host.machine.profile_spec(self._profile, self.folder)

    def sees(self, name: str) -> bool:
        try:
            self.check_read(name)
        except (CrewError, OSError):
            return False
        return True

    def check_read(self, name: str) -> None:
        if not within(self._host.workers.spec(name).source_folder, self.folder):
            raise CrewError(f"{name} works outside the lead's folder {self.folder}.", "Ask the user.")

    def check_steer(self, name: str) -> None:
        self.check_read(name)
        spec = self._host.workers.spec(name)
        if spec.lead is None:
            raise CrewError(f"{name} was started by the user, not by a lead.", "Ask the user.")
        extras = _extras(
            spec.profile_spec or self._host.machine.profile_spec(spec.profile, spec.folder),
            self.profile_spec(),
            self.folder,
        )
        if extras:
            raise CrewError(f"{name} has a wider profile than this lead: it may {', '.join(extras)}.", "Ask the user.")

    def check_message(self, name: str) -> None:
        """A message can launch the worker again, and another worker may have made its folder a link by now."""
        self.check_steer(name)
        spec = self._host.workers.spec(name)
        if spec.checkout is None:
            self.check_folder(structs.replace(spec, folder=os.path.realpath(spec.folder)))

    def check_sources(self, spec: Spec) -> None:
        """Starting from a worker's checkout is a way to read it."""
        for name in set(spec.sources).intersection(self._host.workers.likely_names()):
            self.check_read(name)

    def check_reading(self, spec: Spec) -> None:
        """A check gets the files that it names, and the lead gets its output."""
        given = (self.folder, *self.profile_spec().readable)
        for path in spec.check_files.opened if spec.check_files else ():
            if not any(within(path, place) for place in given):
                reason = f"The check names {path}, which is outside the lead's folder {self.folder}."
                raise CrewError(reason, "Keep it in that folder, untracked, and name it by its whole path.")

    def check_folder(self, spec: Spec) -> None:
        """A worker is guarded from what its own folder holds, so starting deeper must not shed the guards above."""
        if not within(spec.folder, self.folder):
            raise CrewError(f"{spec.folder} is outside the lead's folder {self.folder}.", "Ask the user to start it.")
        above = [folder for folder in reversed(parents(spec.folder)) if within(folder, self.folder)]
        inner = self._plan(spec) if above else None
        if inner is None:  # the lead's own folder, or one whose launch will record why it is refused
            return
        writes = inner.decide(spec.folder).access is Access.WRITE
        for folder, below in zip(above, [*above[1:], spec.folder], strict=True):
            outer = self._plan(structs.replace(spec, folder=folder))
            shed = outer and _shed_rule(outer, inner, spec.folder)
            if shed:
                raise CrewError(f"A worker in {spec.folder} would get at {shed.path}: {shed.reason}.", _START_ELSEWHERE)
            if writes and self._is_git_folder(below):
                raise CrewError(f"{below} is a git folder, and the user's git would run its config.", _START_ELSEWHERE)
            if writes and outer is None and os.path.basename(below).startswith("."):  # as in the home folder
                raise CrewError(f"{below} is a hidden folder, so it may hold what the user runs.", _START_ELSEWHERE)

    def _plan(self, spec: Spec) -> Profile | None:
        try:
            return self._host.machine.profile_for(spec)
        except Refused:
            return None

    def _is_git_folder(self, folder: str) -> bool:
        """By its name, or by what git looks for in a bare repository and in a linked worktree's git folder."""
        paths = [f"{folder}/{name}" for name in ("HEAD", "objects", "commondir")]
        found = {os.path.basename(path) for path in self._host.machine.modes(paths)}
        return os.path.basename(folder).lower() == ".git" or ("HEAD" in found and len(found) > 1)


def _shed_rule(outer: Profile, inner: Profile, folder: str) -> Rule | None:
    """A rule of `outer`, at or below `folder`, that `inner` is looser than."""
    for path in [folder, *(rule.path for rule in outer.rules if within(rule.path, folder))]:
        before, after = outer.decide(path), inner.decide(path)
        shown = before.access.hides and not after.access.hides
        unwatched = (before.guard or before.watched) and not (after.guard or after.watched)
        if shown or (after.access is Access.WRITE and (before.access is not Access.WRITE or unwatched)):
            return before
    return None


def _extras(profile_spec: ProfileSpec, limit: ProfileSpec, folder: str) -> list[str]:
    """What it allows and `limit` does not. Paths must match exactly, since naming a secret store opens it."""
    extras = [f"write to {path}" for path in profile_spec.writable if path not in limit.writable]
    extras += [f"read {path}" for path in profile_spec.readable if path not in (*limit.readable, *limit.writable)]
    extras += [f"read {path}" for path in limit.closed if path not in profile_spec.closed]
    written = (*profile_spec.writable, folder) if profile_spec.writes_folder else profile_spec.writable
    kept_read_only = [path for path in limit.readable if any(within(path, top) for top in written)]
    extras += [f"change {path}" for path in kept_read_only if path not in profile_spec.readable]
    if profile_spec.writes_folder and not limit.writes_folder:
        extras.append("change its folder")
    hosts = ["any host"] if profile_spec.open_network and not limit.open_network else profile_spec.hosts
    extras += [f"connect to {host}" for host in hosts if host not in limit.hosts]
    extras += [f"see ${name}" for name in profile_spec.pass_env if name not in limit.pass_env]
    extras += [f"see ${name}" for name, value in profile_spec.env.items() if limit.env.get(name) != value]
    if profile_spec.nested_sandboxes and not limit.nested_sandboxes:
        extras.append("start nested sandboxes")
    if profile_spec.sign_in and not limit.sign_in:
        extras.append("read Claude's or opencode's sign-in")
    if limit.checkpoints and not profile_spec.checkpoints:
        extras.append("work with no checkpoints")
    if "*" not in limit.mcp_servers:
        extras += [f"use the MCP server {name}" for name in profile_spec.mcp_servers if name not in limit.mcp_servers]
    for key in ("max_memory", "max_processes"):
        if (getattr(profile_spec, key) or math.inf) > (getattr(limit, key) or math.inf):
            extras.append(f"go past {key}")
    return extras
