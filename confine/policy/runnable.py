"""The files that the user's tools run without being asked, by name. Guards and `--trust` both start from these tables.

git's own files and those of crew's engines are not here, since git and each agent are asked about theirs.
"""

import glob
import os
from collections.abc import Iterator
from typing import Literal, NamedTuple

from confine.model.profile import Access, Rule
from confine.policy import trust
from confine.policy.places import Places

Guarded = Literal["always", "if_there", "if_hooked", "never"]
"""When a worker in place is kept from a file. A merge needs trust for it in every case.

- `if_there`: a new one does nothing until the user has accepted it.
- `if_hooked`: nothing runs it until the user has installed a git hook.
- `never`: it runs only after a step of the user's, such as a push, so editing it in place is ordinary work.
"""


class Kind(NamedTuple):
    about: str
    guarded: Guarded
    names: tuple[str, ...]
    """From a project's folder. Each is a file, or a folder with all that is in it."""


HOOK_MANAGERS = (
    ".pre-commit-config.yaml", ".pre-commit-config.yml", "prek.toml", ".overcommit.yml", ".lefthook", ".lefthook-local",
    *(
        f"{stem}{local}.{ending}"
        for stem in ("lefthook", ".lefthook", ".config/lefthook")
        for local in ("", "-local")
        for ending in ("yml", "yaml", "toml", "json")
    ),
)  # fmt: skip
"""Their hooks only pass on to what these files say."""

IN_A_PROJECT = (
    Kind("your project's settings for an agent", "always", (
        ".gemini", ".qwen/settings.json", ".qwen/.env", "opencode.json", "opencode.jsonc", ".opencode/opencode.json",
        ".opencode/opencode.jsonc", ".opencode/plugin", ".opencode/plugins", ".opencode/tool", ".opencode/tools",
        ".cursor/mcp.json", ".cursor/hooks.json", ".cursor/hooks", ".github/hooks", ".aider.conf.yml",
    )),
    Kind("what your editor runs in this project", "always", (
        ".vscode/tasks.json", ".vscode/settings.json", ".vscode/mcp.json", ".zed/settings.json", ".zed/tasks.json",
        ".idea/startup.xml", ".idea/watcherTasks.xml", ".nvim.lua", ".nvimrc", ".exrc", ".lazy.lua", ".helix",
        ".dir-locals.el",
    )),
    Kind("what your editor runs on request", "never", (
        ".vscode/launch.json", ".idea/runConfigurations", ".run", ".devcontainer", ".devcontainer.json",
    )),
    Kind("what direnv runs when you enter the folder", "always", (".envrc", ".envrc.local")),
    Kind("what your git's hooks run", "if_hooked", HOOK_MANAGERS),
    Kind("husky's hooks, which the next install turns on", "never", (".husky",)),
    Kind("what your CI runs", "never", (
        ".github/workflows", ".github/actions", ".gitlab-ci.yml", ".gitea/workflows", ".forgejo/workflows", ".circleci",
        ".buildkite", ".woodpecker", ".woodpecker.yml", ".travis.yml", ".drone.yml", "Jenkinsfile",
        "azure-pipelines.yml", "bitbucket-pipelines.yml",
    )),
    Kind("a profile or crew file", "if_there", (".crew", "crew.toml")),
    Kind("the list of files that crew copies into checkouts", "always", (".worktreeinclude",)),
)  # fmt: skip

_COMMANDS = ".local/bin"
IN_THE_HOME = {
    "a start-up file of your shell": (
        ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".bashrc.d", ".profile", ".zshrc",
        ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".kshrc", ".cshrc", ".tcshrc", ".login", ".inputrc",
        ".config/fish", ".config/zsh", ".config/nushell", ".config/direnv", ".direnvrc",
    ),
    "a start-up file of your desktop or editor": (
        ".xprofile", ".xinitrc", ".xsession", ".xsessionrc", ".pam_environment", ".tmux.conf", ".config/tmux", ".vimrc",
        ".vim", ".config/nvim", ".emacs", ".emacs.d/init.el", ".config/emacs/init.el", ".config/environment.d",
        ".config/Code/User/settings.json", ".config/Code/User/tasks.json",
    ),
    "your own settings for an agent": (
        ".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json", ".qwen/settings.json",
        ".config/opencode/opencode.json", ".cursor/mcp.json", ".cursor/hooks.json",
    ),
    "a folder of programs that your system starts": (
        ".config/autostart", ".config/systemd", ".local/share/systemd", ".local/share/dbus-1",
    ),
    "the folder of your own commands": (_COMMANDS,),
    "your git's config": (".gitconfig", ".config/git"),
    "your ssh's config": (".ssh/config", ".ssh/rc"),
    "crew's own profiles and hosts": (".config/crew",),
}  # fmt: skip

_REASON = "your own programs would run what is written here"
_CONFINES = "it decides what later workers may do"


def guard_rules(places: Places, folder: str, *, has_hooks: bool) -> Iterator[Rule]:
    """For a worker in place, which may be in the repository of dotfiles that the home links to."""
    for about, guarded, names in IN_A_PROJECT:
        for path in (f"{folder}/{name}" for name in names):
            if guarded == "always" or (guarded == "if_hooked" and has_hooks):
                yield Rule(path, Access.READ, _REASON, guard=True, about=about)
            elif guarded == "if_there" and os.path.lexists(path):
                yield Rule(path, Access.READ, _CONFINES, guard=True, about=about)
    for path in filter(os.path.lexists, trust.files_in_use(places)):
        yield Rule(path, Access.READ, _CONFINES, guard=True, about="a profile or crew file")
    for about, path in start_up_files(places):
        # People link a program that they are working on into their commands.
        if os.path.realpath(path) != path and not os.path.dirname(path).endswith(_COMMANDS):
            yield Rule(path, Access.READ, _REASON, guard=True, about=about)


def start_up_files(places: Places) -> Iterator[tuple[str, str]]:
    """What each is, and its path, whether or not it exists. A folder is followed by the links in it."""
    for about, names in IN_THE_HOME.items():
        for path in (path for name in names for path in places.in_home(name)):
            yield about, path
            if os.path.isdir(path):
                inner = (found for depth in ("*", "*/*") for found in glob.glob(f"{glob.escape(path)}/{depth}"))
                yield from ((about, link) for link in inner if os.path.islink(link))
