"""The jobs, as `kits/*.toml` describes them. A kit is one kind of project, with the home of a person who works on it.

Shell lines run under `sh -e`. In them and in files, `@INDEX@` is the local index's address. Set-up lines also get
`$SITE`, the folder that the index serves, `$MCP_SERVER`, a small MCP server to copy, and `$TOOLS`, where
`scripts/bench` has installed the tools.
"""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

KITS = Path(__file__).with_name("kits")


class Job(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    run: str = ""
    """A shell line, which fails unless the work was done."""
    calls: list[tuple[str, dict[str, Any]]] = []
    """Without `run`, it is a job for Claude Code, and the model makes these tool calls."""
    heard: list[str] = []
    """What must have reached the model by the end."""
    files: dict[str, str] = {}
    setup: str = ""
    """What the user did before. Whatever it leaves in the project is committed."""
    start: str = "."
    path: list[str] = []
    """Folders that come first on PATH, in the home if they start with `~/` and otherwise in `$TOOLS`."""
    env: dict[str, str] = {}
    """An empty value unsets the variable."""
    mcp_servers: tuple[str, ...] = ()
    """The user's own that the worker is given."""
    quick: bool = False
    """Part of the sample in the tests, so it needs no more than `scripts/test` installs."""


class Kit(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    jobs: list[Job] = []
    files: dict[str, str] = {}
    setup: str = ""
    path: list[str] = []
    """As a job's."""


def load_kits():
    return [msgspec.toml.decode(path.read_bytes(), type=Kit) for path in sorted(KITS.glob("*.toml"))]


def load_home():
    """What every kit starts from."""
    return msgspec.toml.decode(KITS.with_name("home.toml").read_bytes(), type=Kit)
