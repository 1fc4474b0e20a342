"""Runs git for crew itself, which is outside the sandbox, so that nothing a worker wrote is ever run."""

import os
import subprocess

from confine.model.errors import CrewError
from confine.policy import programs
from confine.policy.places import Places

_TIMEOUT = 300
_NOTHING_RUNS = (
    "core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false",
    "submodule.recurse=false", "core.commitGraph=false", "core.multiPackIndex=false", "core.quotePath=false",
)  # fmt: skip
_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Git:
    def __init__(self, places: Places, folder: str, *, own_config: bool = False, **variables: str) -> None:
        """Only with `own_config` is the user's configuration read."""
        self._program = programs.find(places, "git")
        env = programs.environment(places)
        kept = {name: env[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in env}
        self._env = kept | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"} | ({} if own_config else _NO_CONFIG) | variables
        self._folder = folder
        self.settings = list(_NOTHING_RUNS)

    def attempt(self, *arguments: str, stdin: str = "") -> tuple[int, str]:
        """The exit code, with the output; or with the complaint, if git failed and printed nothing else."""
        options = [word for setting in self.settings for word in ("-c", setting)]
        if self._program is None:
            raise CrewError("git is not installed.", "Install git 2.38 or later.")
        try:
            done = subprocess.run(
                [self._program, "-C", self._folder, *options, *arguments],
                input=os.fsencode(stdin),
                capture_output=True,
                env=self._env,
                cwd="/",
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise CrewError(f"git {arguments[0]} hung in {self._folder}.", "Look for a named pipe there.") from None
        return done.returncode, os.fsdecode(done.stdout or (done.stderr if done.returncode else b"")).removesuffix("\n")

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        code, output = self.attempt(*arguments, stdin=stdin)
        if code:
            reason = f"git {arguments[0]} failed: {' '.join(output.split())[:400]}"
            raise CrewError(reason, f"Mend that in {self._folder}. crew needs git 2.38 or later.")
        return output

    def maybe(self, *arguments: str) -> str | None:
        code, output = self.attempt(*arguments)
        return None if code else output

    def identity(self) -> tuple[str, str]:
        return self.maybe("config", "user.name") or "crew", self.maybe("config", "user.email") or "crew@localhost"


def users_git(places: Places, folder: str) -> Git:
    """git in the user's repository. A filter may name a script in the work tree, so only LFS's stays on."""
    git = Git(places, folder, own_config=True)
    keys = git.maybe("config", "--name-only", "--get-regexp", r"^filter\..*\.(clean|smudge|process)$") or ""
    for name in {key.rpartition(".")[0] for key in keys.splitlines()} - {"filter.lfs"}:
        git.settings += [f"{name}.clean=", f"{name}.smudge=", f"{name}.process=", f"{name}.required=false"]
    return git
