"""What a host says about why something is blocked or broken, and what would change that."""

from typing import Literal

from msgspec import Struct, structs

from confine.model.profile_spec import ProfileSpec


class Explanation(Struct, frozen=True):
    """The fields are those of `crew explain --json`."""

    path: str
    access: str
    rule: str
    reason: str
    profile: str
    fix: str | None


Verb = Literal["read", "write to", "connect to", "start", "have"]


def with_hosts(profile_spec: ProfileSpec, hosts: list[str]) -> ProfileSpec:
    return structs.replace(profile_spec, hosts=tuple(dict.fromkeys((*profile_spec.hosts, *hosts))))


def widened(profile_spec: ProfileSpec, verb: Verb, target: str) -> ProfileSpec:
    if verb == "connect to":
        return with_hosts(profile_spec, [target])
    if verb == "have":
        return structs.replace(profile_spec, pass_env=(*profile_spec.pass_env, target.removeprefix("$")))
    if verb == "start":
        return structs.replace(profile_spec, nested_sandboxes=True)
    profile_spec = structs.replace(profile_spec, closed=tuple(path for path in profile_spec.closed if path != target))
    if verb == "read":
        return structs.replace(profile_spec, readable=(*profile_spec.readable, target))
    return structs.replace(profile_spec, writable=(*profile_spec.writable, target))


class ProjectAllowance(Struct, frozen=True, omit_defaults=True):
    """Given to each new worker that starts within `project`, under this profile."""

    project: str
    profile: str
    verb: Verb
    target: str
    host: str | None = None
    """The other machine that keeps it."""


class Allowance(Struct, frozen=True):
    verb: Verb
    target: str
    profile_spec: ProfileSpec
    creates: Literal["file", "folder"] | None = None
    project: str = ""
    """The worker's repository, or else its folder."""
    is_secret: bool = False
    is_live: bool = False
    """It takes effect in the running sandbox, so the worker is not stopped."""

    @property
    def warning(self) -> str:
        said = "This hands over a secret: the worker can use it as you, and its model may see it."
        return said if self.is_secret else ""

    @property
    def for_project(self) -> ProjectAllowance:
        return ProjectAllowance(self.project, self.profile_spec.name, self.verb, self.target)

    def __str__(self) -> str:
        return f"{self.verb} {self.target}"


class ProjectProposal(Struct, frozen=True):
    """What a repository's `.crew/project.toml` seems to lack."""

    top: str
    lock_files: tuple[str, ...]
    setup: str
    check: str = ""
    copy: tuple[str, ...] = ()


class Diagnosis(Struct, frozen=True):
    check: str
    ok: bool
    detail: str
    fix: str | None = None
