"""Lets ssh read the system's config. In a user namespace root's files look like nobody's, and ssh refuses to include
a file that neither root nor the user owns. So the worker gets copies that are its own.
"""

import glob
import os
import re
import shutil
from collections.abc import Iterator

from confine import files
from confine.model.profile import Access, Profile
from confine.policy.mentions import text_of

_FOLDER = "/etc/ssh"
_INCLUDE = re.compile(r"(?im)^[ \t]*include[ \t=]+(.+)")


def arguments(profile: Profile, scratch: str) -> Iterator[str]:
    """bubblewrap's. Should one of these mounts drop off, the worker sees only what it was given anyway."""
    if os.getuid() == 0:
        return
    copies = f"{scratch}/ssh-config"
    files.remove(copies)
    for number, path in enumerate(_included()):
        if profile.decide(path).access is Access.READ:
            files.make_private_folder(copies)
            os.chmod(shutil.copyfile(path, f"{copies}/{number}"), 0o644)
            yield from ("--ro-bind", f"{copies}/{number}", path)


def _included() -> list[str]:
    found = [f"{_FOLDER}/ssh_config"]
    for config in found:  # grows as it is read
        patterns = (word.strip('"') for line in _INCLUDE.findall(text_of(config)) for word in line.split())
        paths = (os.path.realpath(path) for pattern in patterns for path in glob.glob(os.path.join(_FOLDER, pattern)))
        found += {path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)} - {*found}
    return found[1:]
