"""Points a worker's tools at places that it may write. macOS has no mounts, and nothing that could copy on a write."""

from confine.policy.environment import with_git_settings
from confine.sandbox import stand_ins
from confine.sandbox.base import TREE_MARK, Launch
from confine.sandbox.own_home import link_in


def variables(launch: Launch, tag: str) -> dict[str, str]:
    """Makes the places that they name."""
    found = stand_ins.variables(launch, links_credentials=False)
    if launch.profile.keychain and "HOME" in found:  # the `security` program looks for it under HOME
        link_in(found["HOME"], {"Library/Keychains": f"{launch.env['HOME']}/Library/Keychains"})
    found["xcrun_db"] = f"{found['TMPDIR']}/xcrun_db"  # the user's says which program /usr/bin/git runs
    found["CLANG_MODULE_CACHE_PATH"] = f"{found['TMPDIR']}/clang"
    found["DIRHELPER_USER_DIR_SUFFIX"] = tag  # a folder of its own in /var/folders, for programs that ignore TMPDIR
    found[TREE_MARK] = launch.private
    # Nothing writes git's config for the worker here, so `git switch` would fail to note an upstream.
    return found | with_git_settings({**launch.env, **found}, [("branch.autoSetupMerge", "false")])
