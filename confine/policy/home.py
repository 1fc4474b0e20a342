"""A worker's home. Tools' state is the user's own, copy-on-write. What would do harm if it were real is read-only."""

import os
from collections.abc import Iterator
from contextlib import suppress

from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule
from confine.policy.closing import private_backing
from confine.policy.places import Places

_RUN_BY_THE_USER = {
    "a start-up file of your shell": (
        ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".bashrc.d", ".profile", ".zshrc",
        ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc", ".login", ".inputrc",
        ".config/fish",
    ),
    "a start-up file of your desktop or editor": (
        ".xprofile", ".xinitrc", ".xsession", ".xsessionrc", ".pam_environment", ".tmux.conf", ".vimrc",
        ".config/environment.d",
    ),
    "a folder of programs that your system starts": (
        ".config/autostart", ".config/systemd", ".local/share/systemd", ".local/share/dbus-1",
    ),
    "the folder of your own commands": (".local/bin",),
    "your git's config": (".gitconfig", ".config/git"),
    "crew's own profiles and hosts": (".config/crew",),
}  # fmt: skip
_CACHES = (".cache", ".npm", ".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository")
"""Where a back end can't lay a copy over these, it gives the worker empty ones, since tools can't do without."""
STATE_VARIABLES = (
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "CARGO_HOME", "RUSTUP_HOME", "GOPATH",
    "GOCACHE", "GOMODCACHE", "PYENV_ROOT", "NVM_DIR", "VOLTA_HOME", "ASDF_DATA_DIR", "PNPM_HOME", "BUN_INSTALL",
    "UV_CACHE_DIR", "PIP_CACHE_DIR", "PIPX_HOME", "npm_config_cache", "NPM_CONFIG_CACHE", "GRADLE_USER_HOME",
    "PRE_COMMIT_HOME", "CCACHE_DIR", "PLAYWRIGHT_BROWSERS_PATH", "HF_HOME",
)  # fmt: skip
"""Variables that move a tool's state elsewhere."""
_WOULD_RUN = "your own programs would run what is written here"
_STATE = "tools' state is yours to read, and what the worker changes stays its own"


def rules(places: Places, private: str) -> Iterator[Rule]:
    yield Rule(places.home, Access.READ, "your own folders are read-only")
    if places.home == "/" or not os.path.isdir(places.home):
        return
    yield Rule(f"{places.home}/.", Access.COPY, _STATE, prefix=True)
    yield Rule(f"{places.home}/go", Access.COPY, _STATE)
    for name in _CACHES:
        path = f"{places.home}/{name}"
        if os.path.realpath(path) == path:
            yield Rule(path, Access.COPY, _STATE, private_backing(private, "cache", path))
    for path, about in _run_by_the_user(places):
        real_name = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        yield Rule(real_name, Access.READ, _WOULD_RUN, about=about)


def linked_start_up_files(places: Places) -> Iterator[Rule]:
    """Guards, for a worker in the dotfiles repository that they lead to."""
    for path, about in _run_by_the_user(places):
        if os.path.islink(path):
            yield Rule(path, Access.READ, _WOULD_RUN, guard=True, about=about)


def moved_state(places: Places, private: str, profile: Profile) -> Iterator[Rule]:
    """Tools' state that a link or a variable has moved to a place that would otherwise be read-only."""
    named = [path for name in STATE_VARIABLES for path in places.env.get(name, "").split(os.pathsep)]
    caches = [os.path.realpath(path) for name in _CACHES for path in places.in_home(name)]
    for path in dict.fromkeys(map(os.path.realpath, (*filter(os.path.isabs, named), *_dot_links(places.home)))):
        is_plain = profile.decide(path).path in ("/", places.home)
        if is_plain and os.path.isdir(path) and not within(places.home, path) and os.access(path, os.W_OK):
            yield Rule(path, Access.COPY, _STATE, private_backing(private, "cache", path) if path in caches else None)


def _run_by_the_user(places: Places) -> Iterator[tuple[str, str]]:
    for about, names in _RUN_BY_THE_USER.items():
        yield from ((path, about) for name in names for path in places.in_home(name))


def _dot_links(home: str) -> list[str]:
    with suppress(OSError), os.scandir(home) as entries:
        return [entry.path for entry in entries if entry.is_symlink() and (entry.name[0] == "." or entry.name == "go")]
    return []
