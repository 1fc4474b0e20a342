"""Where things are on this machine, as the environment says."""

import os
import sys
from collections.abc import Mapping

from msgspec import Struct

from confine.model.paths import follow_links, parents, within

SET_ASIDE = "CREW_ASIDE_"
"""Put before the name of a variable that crew's own Python must not see, but that is still the user's."""
WORKERS_PATH = "CREW_WORKER_PATH"
"""Holds a worker's PATH, for a login shell in it to put back."""
_XDG = {
    ".cache": "XDG_CACHE_HOME",
    ".config": "XDG_CONFIG_HOME",
    ".local/share": "XDG_DATA_HOME",
    ".local/state": "XDG_STATE_HOME",
}


def overlap(one: str, other: str) -> bool:
    """Whether either path holds the other, through links, bind mounts and case-blind volumes too."""
    one, other = os.path.realpath(one), os.path.realpath(other)
    return within(one, other) or within(other, one) or _holds(one, other) or _holds(other, one)


def read_link(path: str) -> str:
    """A link's text. It is empty for anything that is no link, or that can't be reached."""
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return ""


def steps_to(path: str) -> list[str]:
    """Each link on the way to a path, and where it ends. Whoever can change one of these decides what the path is."""
    end, links, _ = follow_links(path, read_link)
    return [*links, end]


def _holds(folder: str, path: str) -> bool:
    return os.path.exists(folder) and any(
        os.path.exists(parent) and os.path.samefile(parent, folder) for parent in (path, *parents(path))
    )


class Places(Struct, frozen=True):
    env: Mapping[str, str]
    home: str
    config: str
    """Claude's config folder, with links left unresolved so that they can be refused."""
    data: str

    @classmethod
    def from_env(cls, env: Mapping[str, str] | None = None) -> "Places":
        env = dict(os.environ if env is None else env)
        for name in [name for name in env if name.startswith(SET_ASIDE)]:
            env[name.removeprefix(SET_ASIDE)] = env.pop(name)
        home = os.path.abspath(env.get("HOME") or os.path.expanduser("~"))
        config = os.path.abspath(env.get("CLAUDE_CONFIG_DIR") or os.path.join(home, ".claude"))
        data = os.path.realpath(env.get("CREW_HOME") or _default_data())
        # Keepers run in another folder, so they get the absolute spellings.
        env |= {"CREW_HOME": data} | ({"CLAUDE_CONFIG_DIR": config} if env.get("CLAUDE_CONFIG_DIR") else {})
        return cls(env, os.path.realpath(home), config, data)

    @property
    def projects(self) -> str:
        return os.path.join(self.config, "projects")

    @property
    def history(self) -> str:
        return os.path.join(self.config, "history.jsonl")

    @property
    def claude_json(self) -> str:
        return os.path.join(self.config if self.env.get("CLAUDE_CONFIG_DIR") else self.home, ".claude.json")

    @property
    def checkouts(self) -> str:
        """Beside the data folder, since a start folder may not be inside it."""
        return self.data + "-checkouts"

    @property
    def mirrors(self) -> str:
        """The history of the repositories that other machines have sent workers for."""
        return self.data + "-mirrors"

    @property
    def profiles(self) -> str:
        return os.path.join(self.env.get("XDG_CONFIG_HOME") or os.path.join(self.home, ".config"), "crew", "profiles")

    @property
    def hosts_file(self) -> str:
        return os.path.join(os.path.dirname(self.profiles), "hosts.toml")

    @property
    def settings_file(self) -> str:
        return os.path.join(os.path.dirname(self.profiles), "config.toml")

    @property
    def usual_data(self) -> str:
        """Where the data folder is without CREW_HOME. Other workers' journals may be there."""
        if sys.platform == "darwin":
            return os.path.join(self.home, "Library", "Application Support", "crew")
        return os.path.join(self.env.get("XDG_STATE_HOME") or os.path.join(self.home, ".local", "state"), "crew")

    def in_home(self, name: str) -> list[str]:
        """A path in the home folder, and then the same one wherever an XDG variable has moved it."""
        paths = [f"{self.home}/{name}"]
        for usual, variable in _XDG.items():
            moved = self.env.get(variable, "")
            if within(name, usual) and os.path.isabs(moved):
                paths.append(os.path.normpath(moved + name.removeprefix(usual)))
        return list(dict.fromkeys(paths))

    def expand(self, path: str, relative_to: str) -> str:
        """A path as a person writes it, made absolute."""
        if path == "~" or path.startswith("~/"):
            path = self.home + path[1:]
        return os.path.normpath(os.path.join(relative_to, path))


def _default_data() -> str:
    import platformdirs

    return platformdirs.user_state_dir("crew", appauthor=False)
