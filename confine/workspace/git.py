"""Runs git for crew itself, which is outside the sandbox, so that nothing a worker wrote is ever run."""

import copy
import os
import subprocess
from collections.abc import Iterable, Mapping
from typing import IO

from confine.model.errors import CrewError
from confine.policy import programs
from confine.policy.places import Places
from confine.workspace import turns

_TIMEOUT = 600
_NOTHING_RUNS = {
    "core.hooksPath": os.devnull, "core.fsmonitor": "false", "gc.auto": "0", "maintenance.auto": "false",
    "submodule.recurse": "false", "core.commitGraph": "false", "core.multiPackIndex": "false",
    "core.quotePath": "false", "pack.useBitmaps": "false", "log.showSignature": "false",
}  # fmt: skip
_ALWAYS = {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
_USERS_CHOICES = (
    "GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
)  # fmt: skip
"""git's other variables say which repository to use, and are set whenever crew is run from a hook or an alias."""

Stream = IO[bytes]


class GitFailed(CrewError):
    pass


class Git:
    def __init__(self, places: Places, folder: str, *, own_config: bool = False, **variables: str) -> None:
        """Only with `own_config` is the user's configuration read."""
        self._program = programs.find(places, "git")
        env = programs.environment(places)
        if own_config:
            env = {key: value for key, value in env.items() if key[:4] != "GIT_" or key.startswith(_USERS_CHOICES)}
        else:
            env = {key: env[key] for key in ("PATH", "LD_LIBRARY_PATH", "TZ") if key in env} | _NO_CONFIG
        self._env = env | _ALWAYS | variables
        self._folder = folder
        self._settings = dict(_NOTHING_RUNS)

    def using(self, settings: Mapping[str, str] | None = None, *, folder: str = "", **variables: str) -> "Git":
        """The same git, with more settings or variables, or in another folder."""
        other = copy.copy(self)
        other._settings = {**self._settings, **(settings or {})}
        other._env = self._env | variables
        other._folder = folder or self._folder
        return other

    def unguarded(self) -> "Git":
        """Without crew's own settings. Only for asking what the user's settings are."""
        other = copy.copy(self)
        other._settings = {}
        return other

    def run(
        self, *arguments: str, stdin: str | Stream = "", stdout: Stream | None = None, detached: bool = False
    ) -> "subprocess.CompletedProcess[bytes]":
        """A `detached` git does not get the signals of crew's terminal."""
        if self._program is None:
            raise CrewError("git is not installed.", "Install git 2.38 or later.")
        try:
            return subprocess.run(
                [self._program, "-C", self._folder, *arguments],
                input=os.fsencode(stdin) if isinstance(stdin, str) else None,
                stdin=None if isinstance(stdin, str) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self._env | as_variables(self._settings),
                cwd="/",
                timeout=_TIMEOUT,
                pass_fds=turns.held(),
                start_new_session=detached,
            )
        except subprocess.TimeoutExpired:
            raise CrewError(f"git {arguments[0]} hung in {self._folder}.", "Look for a named pipe there.") from None

    def __call__(
        self, *arguments: str, stdin: str | Stream = "", stdout: Stream | None = None, detached: bool = False
    ) -> str:
        done = self.run(*arguments, stdin=stdin, stdout=stdout, detached=detached)
        if done.returncode:
            raise self.failure(arguments[0], done.stderr)
        return os.fsdecode(done.stdout or b"").removesuffix("\n")

    def failure(self, command: str, complaint: bytes) -> GitFailed:
        said = " ".join(os.fsdecode(complaint).split())[:400]
        if "No space left" in said or "Out of diskspace" in said:
            return GitFailed(f"git {command} failed, because the disk is full.", "Free some space, then try again.")
        return GitFailed(f"git {command} failed: {said}", f"Mend that in {self._folder}. crew needs git 2.38 or later.")

    def maybe(self, *arguments: str) -> str | None:
        done = self.run(*arguments)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def fields(self, *arguments: str, stdin: str = "") -> list[str]:
        """The output of a command that was given `-z`."""
        return self(*arguments, stdin=stdin).split("\0")[:-1]

    def commits(self, wanted: Iterable[str], known: Iterable[str]) -> list[str]:
        """What is in the history of `wanted` and not of `known`, newest first."""
        return self("rev-list", "--ignore-missing", "--stdin", stdin=revisions(wanted, known)).split()

    def contains(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or self.maybe("merge-base", "--is-ancestor", ancestor, commit) is not None

    def commit(self, tree: str, parents: Iterable[str], message: str, *options: str) -> str:
        links = [word for parent in parents for word in ("-p", parent)]
        return self("commit-tree", *options, *links, tree, stdin=message.rstrip() + "\n")


def as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def revisions(wanted: Iterable[str], known: Iterable[str]) -> str:
    return "".join([*(f"{commit}\n" for commit in wanted), *(f"^{commit}\n" for commit in set(known))])


def listing(entries: Iterable[str]) -> str:
    """Input for a command that was given `-z`."""
    return "".join(entry + "\0" for entry in entries)
