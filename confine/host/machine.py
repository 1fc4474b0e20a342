"""The calls about a machine: its folders, its profiles, what its agents offer, and whether workers can run there.

`host` names a machine in hosts.toml, and None this one. Planning, git and the doctor are imported when they are needed.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from confine import files
from confine.agents import registry
from confine.flags import projects
from confine.host import client
from confine.host.calls import Part, call
from confine.model.advice import Diagnosis, Explanation
from confine.model.changes import Repository
from confine.model.errors import CrewError, Refused
from confine.model.profile import Profile
from confine.model.profile_spec import ProfileSpec
from confine.model.shown import Conversation, Machine, SlashCommand
from confine.model.spec import Spec
from confine.policy import hosts, programs
from confine.policy.network import NetworkPolicy


def _explain_path(profile: Profile, path: str) -> Explanation:
    rule = profile.decide(path := os.path.realpath(path))
    fix = "List it under readable or writable in a profile." if profile.can_open(path) else "No profile can open it."
    return Explanation(
        path, rule.access, rule.path, rule.reason, profile.name, None if rule.access.allows_writes else fix
    )


def _explain_host(profile: Profile, host: str, port: int) -> Explanation:
    address, policy = hosts.join(host, port), NetworkPolicy(profile)
    if entry := policy.entry_for(host, port):
        return Explanation(address, "open", entry, "this host is listed, or your settings name it", profile.name, None)
    fix = "List it under hosts in a profile."
    if policy.is_strict:
        return Explanation(address, "closed", "network", "this host is not listed", profile.name, fix)
    found = policy.look_up(host)
    if found and not policy.usable(host, port, found):
        return Explanation(address, "closed", "network", "local and private addresses are closed", profile.name, fix)
    return Explanation(address, "open", "network", "the public internet is open", profile.name, None)


class Machines(Part):
    def host_names(self) -> list[str]:
        """The other machines on which it can start workers."""
        return self.others.names() if self.others else []

    def silent_hosts(self) -> list[CrewError]:
        """Why the last list has left out what is on other machines."""
        return self.others.silent if self.others else []

    def guard_this_process(self) -> None:
        programs.guard_this_process(self.places)

    def check_not_a_worker(self) -> None:
        client.check_not_a_worker(self.places)

    def preference(self, key: str) -> str | None:
        """A client's own setting, which the host only keeps."""
        return files.load(f"{self.places.data}/{key}.json", str)

    def set_preference(self, key: str, value: str) -> None:
        self.store.create()
        files.save(f"{self.places.data}/{key}.json", value)

    # Folders

    @call("quick")
    def paths(self, host: str | None = None) -> Machine:
        return Machine(self.places.home, self.places.projects)

    @call("quick")
    def modes(self, paths: list[str], host: str | None = None) -> dict[str, int]:
        """The permission bits of each path that exists."""
        found = {}
        for path in paths:
            with suppress(OSError):
                found[path] = stat.S_IMODE(os.lstat(path).st_mode)
        return found

    def subfolders(self, folder: str, prefix: str) -> list[str]:
        """The names that start with `prefix`. A folder that can't be read has none."""
        try:
            with os.scandir(folder) as entries:
                return [entry.name for entry in entries if entry.name.startswith(prefix) and entry.is_dir()]
        except (OSError, ValueError):
            return []

    def repository_at(self, folder: str) -> Repository | None:
        """The repository that a worker in this folder would get a checkout of."""
        from confine.workspace.git import repository
        from confine.workspace.make import suitability

        try:
            if not suitability.suits_a_checkout(self.places, folder):
                return None
            found = repository.Repository(self.places, folder)
            heads = [ref.removeprefix("refs/heads/") for ref in found.refs() if ref.startswith("refs/heads/")]
            return Repository(found.top, found.branch(), heads)
        except CrewError:  # so the form offers a checkout, and shows why there can be none
            return Repository(folder, None, [])
        except ValueError:
            return None

    # Agents

    @call("quick")
    def slash_commands(self, folder: str, engine: str = "claude", host: str | None = None) -> list[SlashCommand]:
        """The user's and the project's commands and skills, by name."""
        found = list(registry.agent_class(engine).slash_commands(self.places, os.path.abspath(folder)))
        return sorted({command.name: command for command in reversed(found)}.values(), key=lambda command: command.name)

    def mcp_servers(self, folder: str, engine: str, agent: str = "") -> list[str]:
        """The user's own MCP servers that a worker can be given. `agent` is an ACP agent's command."""
        try:
            return sorted(registry.agent_class(engine).mcp_servers(self.places, os.path.realpath(folder), agent))
        except Refused:  # the start says what is wrong with its settings or its command
            return []

    def subagent_count(self, conversation: Conversation) -> int:
        return projects.subagent_count(self.places.projects, conversation)

    # Profiles

    def profile_names(self, folder: str) -> list[str]:
        """The profiles that a worker in this folder can be given by name."""
        from confine.policy.config.profile_files import profile_names

        return profile_names(self.places, folder)

    def profile_spec(self, profile: str, folder: str) -> ProfileSpec:
        """What a profile's name or file stands for in this folder."""
        from confine.launch.plan import load_profile_spec

        return load_profile_spec(self.places, profile, folder)

    def profile_for(self, spec: Spec) -> Profile:
        """The profile that a new worker would get."""
        from confine.launch.worker_plan import make_plan

        return make_plan(self.places, spec).profile

    @call("quick")
    def explain(self, profile: Profile, target: str, folder: str, host: str | None = None) -> Explanation:
        """The rule that decides a HOST:PORT, or a path as it is written in `folder`."""
        path = os.path.join(folder, os.path.expanduser(target))
        name, port = hosts.split(hosts.normalise(target) or "")
        if port and not os.path.lexists(path):
            return _explain_host(profile, name, port)
        return _explain_path(profile, path)

    # Health

    def doctor(self) -> Iterator[Diagnosis]:
        """Try all that workers depend on, on every machine."""
        from confine.host.doctor import examine

        elsewhere = self.others.doctor() if self.others else ()
        yield from examine(self.places)
        yield from elsewhere

    def check_can_start(self) -> None:
        """The quick part of `doctor`: raise the reason why no worker can start here, if there is one."""
        from confine.host.doctor import why_no_worker_can_start

        problem = why_no_worker_can_start(self.places)
        if problem:
            raise problem
