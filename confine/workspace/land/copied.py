"""Keeps the files that crew copied into a checkout, such as `.env`, out of every commit that leaves it."""

import os
import re
from collections.abc import Iterator

from confine.model.changes import spell_out_name
from confine.model.errors import Mendable
from confine.model.text import one_line
from confine.policy.given.environment import holds_secret
from confine.policy.mentions import text_of
from confine.workspace.git import blobs
from confine.workspace.git.entries import Entry, of_each
from confine.workspace.git.shadow import Shadow
from confine.workspace.make import project

_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(?:export[ \t]+)?["']?([\w.-]+)["']?[ \t]*[=:][ \t]*["']?([^\s"']+)""")
_UNMISTAKABLE = 20
"""A shorter value, such as `postgres`, turns up in honest source. It counts only together with its name."""
_SHORTEST_SECRET = 4
_MOST_SOURCES = 200
_MOST_SEARCHED = 2**20


def check(shadow: Shadow, commits: list[str]) -> None:
    """Raises if one of these commits adds such a file: under its name, under another, or a secret out of it."""
    brought = _brought(shadow) if commits else []
    if not brought:
        return
    copies = _Copies(shadow, brought)
    if copies.among(_added(shadow, commits)) is None:
        return
    for commit in reversed(commits):
        if found := copies.among(_added(shadow, [commit])):
            path, source = map(spell_out_name, found)
            subject = one_line(shadow.git("log", "-1", "--format=%s", commit), 72)
            what = f"{path}, which" if path == source else f"{path}, with what is in {source}, which"
            fix = f"Have the worker take {path} out of that commit; a later commit does not undo it."
            if path == source or not shadow.git.maybe("rev-parse", f"{commits[0]}:{found[0]}"):
                fix += " crew merge --squash brings the work without it."
            reason = f'The commit "{subject}" would hold {what} crew copied in from your folder.'
            raise Mendable(reason, fix, f"Take {path} out of that commit, since a later one does not undo it")


def _brought(shadow: Shadow) -> list[str]:
    """Earlier releases did not note what they sent to a host, so there it is what would be sent now."""
    if shadow.notes.brought or not shadow.notes.told:
        return shadow.notes.brought
    repository = shadow.need_repository()
    asked = project.users_project(repository, "HEAD")
    return project.files_to_bring(repository, asked, shadow.checkout.subfolder)


def _added(shadow: Shadow, commits: list[str]) -> list[Entry]:
    return [entry for entry in of_each(shadow.git, commits) if entry.blob.strip("0")]


class _Copies:
    """What the user's branch has in git already is theirs to publish, such as an example that `.env` was made from."""

    def __init__(self, shadow: Shadow, brought: list[str]) -> None:
        self._git, self._target = shadow.git, shadow.target()
        top, notes = shadow.need_repository().top, shadow.notes
        listed = [line.partition("\t") for line in self._git.fields("ls-tree", "-r", "-z", self._target)]
        self._paths = set(brought) - {path for _, _, path in listed}
        tracked = {summary.split()[2] for summary, _, _ in listed}
        sources = sorted(self._paths, key=lambda path: (path.count("/"), path))[:_MOST_SOURCES]
        known = project.fingerprints(top, sources, shadow.checkout.base) | notes.fingerprints
        self._blobs = {blob: path for blob, path in known.items() if blob not in tracked}
        self._secrets = {secret: path for path in sources for secret in _secrets_in(text_of(f"{top}/{path}"))}

    def among(self, entries: list[Entry]) -> tuple[str, str] | None:
        """The first path that holds a copy, and the file that it is a copy of."""
        for entry in entries:
            if source := (entry.path if entry.path in self._paths else self._blobs.get(entry.blob)):
                return entry.path, source
        paths = {entry.blob: entry.path for entry in entries if entry.is_file} if self._secrets else {}
        for blob, _, content in blobs.openings(self._git, blobs.sizes(self._git, paths), _MOST_SEARCHED):
            for secret in [secret for secret in self._secrets if os.fsencode(secret) in content]:
                if self._git.run("grep", "-qF", "-f", "-", self._target, stdin=secret).returncode:
                    return paths[blob], self._secrets[secret]
                del self._secrets[secret]
        return None


def _secrets_in(text: str) -> Iterator[str]:
    for found in _ASSIGNMENT.finditer("" if "\0" in text else text):
        name, value = found.groups()
        if len(value) >= _SHORTEST_SECRET and holds_secret(name, value):
            yield value if len(value) >= _UNMISTAKABLE else text[found.start(1) : found.end()]
