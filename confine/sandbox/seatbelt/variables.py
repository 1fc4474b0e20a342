"""Points a worker's tools at places that it may write. macOS has no mounts, and nothing that could copy on a write."""

import os

from confine import files
from confine.model.profile import Access
from confine.policy.environment import with_git_settings
from confine.sandbox import stand_ins
from confine.sandbox.base import TREE_MARK, Launch

_IN_LIBRARY = {
    "GOCACHE": "go-build", "PIP_CACHE_DIR": "pip", "YARN_CACHE_FOLDER": "yarn", "POETRY_CACHE_DIR": "poetry",
    "npm_config_store_dir": "pnpm-store", "npm_config_cache_dir": "pnpm", "npm_config_devdir": "node-gyp",
    "CCACHE_DIR": "ccache", "DENO_DIR": "deno", "CLANG_MODULE_CACHE_PATH": "clang",
    "UV_TOOL_DIR": "uv-tools", "PIPX_HOME": "pipx",
}  # fmt: skip
"""These tools write to ~/Library or ~/.local, whatever XDG_CACHE_HOME says."""


def own_folder(launch: Launch) -> str:
    return f"{launch.scratch}/copies"


def variables(launch: Launch, tag: str) -> dict[str, str]:
    """Makes the places that they name."""
    root = own_folder(launch)
    files.make_private_folder(root)
    found = stand_ins.variables(launch, lambda real: _stand_in(launch, real))
    found |= {name: f"{root}/Library/{folder}" for name, folder in _IN_LIBRARY.items()}
    found["xcrun_db"] = f"{found['TMPDIR']}/xcrun_db"  # the user's says which program /usr/bin/git runs
    found["DIRHELPER_USER_DIR_SUFFIX"] = tag  # a folder of its own in /var/folders, for programs that ignore TMPDIR
    found[TREE_MARK] = launch.private
    # Nothing writes git's config for the worker here, so `git switch` would fail to note an upstream.
    return found | with_git_settings({**launch.env, **found}, [("branch.autoSetupMerge", "false")])


def _stand_in(launch: Launch, real: str) -> str:
    """A folder with links to the real one's settings and programs. Caches, locks and databases start empty."""
    profile, root = launch.profile, own_folder(launch)
    is_cache = profile.decide(real).backing is not None
    names = os.listdir(real) if os.path.isdir(real) and not is_cache else []
    paths = [f"{real}/{name}" for name in names if not name.startswith(".")]
    shown = [path for path in paths if not _holds_a_cache(launch, path)]
    stand_ins.link_in(root, {path[1:]: path for path in shown})
    return root + real


def _holds_a_cache(launch: Launch, path: str) -> bool:
    rule = launch.profile.decide(path)
    return rule.backing is not None and rule.access in (Access.COPY, Access.PRIVATE)
