"""Trusts a profile, a crew file, a project file, hosts.toml or config.toml as it is now."""

import os
import shlex
from typing import NamedTuple

from confine.crews.crew_file import read_by_check, read_crew
from confine.model.profile_spec import ProfileSpec
from confine.policy import trust
from confine.policy.config import profile_files, toml_file
from confine.policy.config.hosts_file import read_hosts
from confine.policy.config.settings_file import read_settings
from confine.policy.places import Places
from confine.workspace.make.project import PROJECT_FILE, read_project


class Reading(NamedTuple):
    path: str
    content: bytes
    grants: list[str]
    """A line for each thing that the file grants."""

    def accept(self, places: Places) -> None:
        """As it was read. An edit since then is not accepted."""
        trust.accept(places, self.path, self.content)


def accept(places: Places, reference: str, folder: str) -> tuple[str, list[str]]:
    """Returns the file's path, and what it grants."""
    reading = read(places, reference, folder)
    reading.accept(places)
    return reading.path, reading.grants


def read(places: Places, reference: str, folder: str) -> Reading:
    path = profile_files.locate(places, reference, folder)
    content = toml_file.read_bytes(path)
    if path.endswith(f"/{PROJECT_FILE}"):
        path = f"{os.path.realpath(path.removesuffix(PROJECT_FILE))}/{PROJECT_FILE}"
        project = read_project(path, content)
        grants = [f"copies {pattern} into checkouts" for pattern in project.copy]
        grants += [f"shows {name} to workers, read-only" for name in project.beside]
        grants += [f"checks with: {project.check}"] if project.check else []
        grants += [f"sets up with: {project.setup}"] if project.setup else []
    elif os.path.realpath(path) == os.path.realpath(places.hosts_file):
        path = places.hosts_file
        grants = [f"{host.name} runs: {host.by_hand} {host.command}" for host in read_hosts(places, path, content)]
    elif os.path.realpath(path) == os.path.realpath(places.settings_file):
        path, words = places.settings_file, read_settings(path, content).notify
        grants = [f"notifies with: {shlex.join(words)}"] if words else []
    elif "workers" in toml_file.parse(path, content).values:
        path = os.path.realpath(path)
        specs = read_crew(places, path, content)
        grants = [f"{spec.name} works in {spec.folder} under profile {spec.profile}" for spec in specs]
        grants += [f"the check of {spec.name} reads {path}" for spec in specs for path in read_by_check(places, spec)]
    else:
        grants = _grants(profile_files.read_profile(places, path, content))
    return Reading(path, content, grants)


def _grants(profile_spec: ProfileSpec) -> list[str]:
    lists = {
        "writable": profile_spec.writable,
        "readable": profile_spec.readable,
        "closed": profile_spec.closed,
        "host": profile_spec.hosts,
        "passes": profile_spec.pass_env,
        "MCP server": profile_spec.mcp_servers,
        "sets": tuple(f"{name}={value}" for name, value in profile_spec.env.items()),
    }
    grants = [f"{label} {entry}" for label, entries in lists.items() for entry in entries]
    switches = {
        "nested sandboxes": profile_spec.nested_sandboxes,
        "Claude's or opencode's sign-in, for every process": profile_spec.sign_in,
        "work with no checkpoints": not profile_spec.checkpoints,
    }
    return [*grants, *(label for label, is_on in switches.items() if is_on)]
