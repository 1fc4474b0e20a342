"""What a person chooses about a profile. With a worker's folder and session it becomes a list of rules."""

from msgspec import Struct


class ProfileSpec(Struct, frozen=True, omit_defaults=True):
    name: str
    open_network: bool = True
    writes_folder: bool = True
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    closed: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    env: dict[str, str] = {}
    pass_env: tuple[str, ...] = ()
    nested_sandboxes: bool = False
    max_memory: int | None = None
    """In bytes, for all the processes of one sandbox."""
    max_processes: int | None = None
    sign_in: bool = False
    """Whether every process gets Claude's or opencode's sign-in, as a script that runs Claude itself needs."""
    mcp_servers: tuple[str, ...] = ()
    """The user's own MCP servers and connectors that it gets, by name. `*` stands for all."""
    checkpoints: bool = True
    """Whether the files and commits of each turn are kept."""

    @property
    def widens(self) -> bool:
        """Whether this gives a worker anything that the built-in profile below it does not."""
        given = (self.writable, self.readable, self.hosts, self.env, self.pass_env, self.mcp_servers)
        return any(given) or self.nested_sandboxes or self.sign_in or not self.checkpoints


BUILT_IN = {
    "default": ProfileSpec("default"),
    "strict": ProfileSpec("strict", open_network=False),
    "read-only": ProfileSpec("read-only", writes_folder=False),
}


def is_path(reference: str) -> bool:
    """Whether a profile is given by its file, and not by its name."""
    return "/" in reference or reference.endswith(".toml")
