"""The one way in which crew runs git. That is outside the sandbox, so git must run nothing that a worker wrote.

A user's setting as innocent as `make -s index` runs a worker's Makefile once that is merged. So every program that
git can be configured to run is off, and git has no network. A caller that needs one turns it on with `using` or
`away`, and checks it first with `is_exposed`.
"""

import copy
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from typing import IO

from confine import files, locks
from confine.model.errors import CrewError
from confine.model.paths import within
from confine.policy import programs, trust
from confine.policy.mentions import words_of
from confine.policy.places import Places, steps_to

SIGNERS = r"gpg\.(.*\.)?program|gpg\.ssh\.defaultkeycommand"
TRANSPORTS = (
    r"core\.(sshcommand|askpass|gitproxy)|credential\.(.*\.)?helper|remote\..*\.(receivepack|uploadpack)"
    r"|lfs\.customtransfer\..*\.(path|args)"
)
TRANSPORT_VARIABLES = ("GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "SSH_ASKPASS")
FILTERS = r"filter\..*\.(clean|smudge|process)"
NAMES_A_PROGRAM = (
    rf"{SIGNERS}|{TRANSPORTS}|(alias|pager)\..*|.*\.(clean|smudge|process|textconv|driver|command|\w*cmd)"
    r"|core\.(fsmonitor|editor|pager|alternaterefscommand)|sequence\.editor|diff\.external|interactive\.difffilter"
    r"|(difftool|mergetool|browser|man)\..*\.path|submodule\..*\.update|gc\.recentobjectshook|imap\.tunnel"
    r"|uploadpack\.packobjectshook|sendemail\.(.*\.)?smtpserver|instaweb\.httpd"
)
"""Every setting in the manual of git 2.56 whose value git runs."""
HOOK_EVENTS = (
    "applypatch-msg", "commit-msg", "fsmonitor-watchman", "p4-changelist", "p4-post-changelist", "p4-pre-submit",
    "p4-prepare-changelist", "post-applypatch", "post-checkout", "post-commit", "post-index-change", "post-merge",
    "post-receive", "post-rewrite", "post-update", "pre-applypatch", "pre-auto-gc", "pre-commit", "pre-merge-commit",
    "pre-push", "pre-rebase", "pre-receive", "prepare-commit-msg", "proc-receive", "push-to-checkout",
    "reference-transaction", "sendemail-validate", "update",
)  # fmt: skip

_NOTHING_RUNS = {
    "core.hooksPath": os.devnull, "core.fsmonitor": "false", "gc.auto": "0", "maintenance.auto": "false",
    "submodule.recurse": "false", "core.commitGraph": "false", "core.multiPackIndex": "false",
    "core.quotePath": "false", "pack.useBitmaps": "false", "log.showSignature": "false",
    "core.alternateRefsCommand": "true", "help.autoCorrect": "0", "commit.gpgSign": "false", "tag.gpgSign": "false",
}  # fmt: skip
_STAND_INS = {
    FILTERS: "",
    r"filter\..*\.required": "false",
    r"diff\..*\.textconv": "cat",
    r"diff\.(external|.*\.command)|merge\..*\.driver|trailer\..*\.(cmd|command)": "false",
}
"""The user chooses the names of these settings, so they can be overridden only once the config has been listed."""
_ASKS_ABOUT_SETTINGS = {"config": {}, "rev-parse": {"core.fsmonitor": "false"}}
"""These commands must answer with the user's values. They get only the guards that they need."""
_ALWAYS = {
    "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_EDITOR": "false", "GIT_SEQUENCE_EDITOR": "false", "GIT_PAGER": "cat",
}  # fmt: skip
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
"""In a partial clone, any command that reads a file could otherwise start ssh and the credential helpers."""
_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
_USERS_CHOICES = (
    "GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
)  # fmt: skip
"""git's other variables say which repository to use, and are set whenever crew is run from a hook or an alias."""
_SECONDS_TO_ANSWER = 20

Stream = IO[bytes]
Setting = tuple[str, str]


class GitFailed(CrewError):
    pass


class Git:
    def __init__(
        self, places: Places, folder: str, *, own_config: bool = False, timeout: float = 600, **variables: str
    ) -> None:
        """Only with `own_config` is the user's configuration read. Such a git and its copies serve one repository."""
        self._places = places
        self._program = programs.find(places, "git")
        env = programs.environment(places)
        if own_config:
            env = {key: value for key, value in env.items() if key[:4] != "GIT_" or key.startswith(_USERS_CHOICES)}
        else:
            env = {key: env[key] for key in ("PATH", "LD_LIBRARY_PATH", "TZ") if key in env} | _NO_CONFIG
        self._env = env | _ALWAYS | _OFFLINE | variables
        self.folder = folder
        self._timeout = timeout
        self._settings: dict[str, str] = {}
        self._own_config = own_config
        self._listed: dict[str, list[Setting]] = {}
        """Holds the user's settings once they have been asked for. The copies share it."""

    def using(self, settings: Mapping[str, str] | None = None, *, folder: str = "", **variables: str) -> "Git":
        """The same git, with more settings or variables, or in another folder. The settings override the guards."""
        other = copy.copy(self)
        other._settings = {**self._settings, **(settings or {})}
        other._env = self._env | variables
        other.folder = folder or self.folder
        return other

    def away(self) -> "Git":
        """The same git in an empty work tree, where a program of the user's finds no file of a worker's."""
        empty = f"{self._places.data}/empty"
        files.make_private_folder(empty)
        return self.using(folder=empty, GIT_WORK_TREE=empty)

    def online(self) -> "Git":
        """The same git, allowed to reach remotes. Check `TRANSPORTS` first."""
        other = copy.copy(self)
        other._env = {key: value for key, value in self._env.items() if key not in _OFFLINE}
        return other

    def replacing(self, refs: str) -> "Git":
        """The same git, reading the object that the ref `refs`NAME names in place of NAME. Only for crew's own refs."""
        other = self.using(GIT_REPLACE_REF_BASE=refs)
        del other._env["GIT_NO_REPLACE_OBJECTS"]
        return other

    def configured(self) -> list[Setting]:
        """Every setting of the user's in git's order, with includes followed."""
        if "settings" not in self._listed:
            plain = copy.copy(self)
            plain._settings = {}
            pairs = (field.partition("\n") for field in plain.fields("config", "--list", "-z"))
            self._listed["settings"] = [(key, value if has_value else "true") for key, has_value, value in pairs]
        return self._listed["settings"]

    def environment(self, command: str = "") -> dict[str, str]:
        """The variables that guard a git command. They also guard a program such as gh, which runs git itself."""
        guards = _ASKS_ABOUT_SETTINGS.get(command)
        if guards is None:
            guards = _NOTHING_RUNS | (_turned_off(self.configured()) if self._own_config else {})
        return with_git_settings(self._env | {"GIT_CONFIG_COUNT": "0"}, (guards | self._settings).items())

    def run(
        self, *arguments: str, stdin: str | Stream = "", stdout: Stream | None = None, detached: bool = False
    ) -> "subprocess.CompletedProcess[bytes]":
        """A `detached` git does not get the signals of crew's terminal."""
        if self._program is None:
            raise GitFailed("git is not installed.", "Install git 2.38 or later.")
        command = [self._program, "-C", self.folder, *arguments]
        try:
            env = self.environment(arguments[0])
        except GitFailed as error:  # git can't read its config, so the command would have failed too
            return subprocess.CompletedProcess(command, 128, b"", os.fsencode(error.reason))
        try:
            return subprocess.run(
                command,
                input=os.fsencode(stdin) if isinstance(stdin, str) else None,
                stdin=None if isinstance(stdin, str) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                cwd="/",
                timeout=self._timeout,
                pass_fds=locks.inherited(),
                start_new_session=detached,
            )
        except subprocess.TimeoutExpired:
            fix = "Look for a named pipe there, or in its git folder."
            raise CrewError(f"git {arguments[0]} hung in {self.folder}.", fix) from None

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
        return GitFailed(f"git {command} failed: {said}", f"Mend that in {self.folder}. crew needs git 2.38 or later.")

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


def ask_git(places: Places, folder: str, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """A quick question, under the user's configuration. None if git has no answer, or is not installed."""
    try:
        git = Git(places, folder, own_config=True, timeout=_SECONDS_TO_ANSWER).using({"safe.directory": "*"})
        done = git.run(*arguments, stdin=os.fsdecode(stdin))
    except (programs.Untrusted, GitFailed):
        return None
    return None if done.returncode else done.stdout


def hook_switches(settings: Iterable[Setting]) -> list[str]:
    """The keys that turn off the hooks which are defined in config, since `core.hooksPath` does not.

    git 2.54 has a switch for each hook. Later ones have one for each event too, which holds for a hook added later.
    """
    names = [found[1] for key, _ in settings if (found := re.fullmatch(r"hook\.(.*)\.event", key))]
    return [f"hook.{name}.enabled" for name in dict.fromkeys((*HOOK_EVENTS, *names))]


def is_exposed(places: Places, command: str) -> bool:
    """Whether a shell line names a file that a worker could have written, by its whole path or as a program on PATH."""
    exposed, search = trust.exposed_places(places), programs.environment(places)["PATH"]
    command = re.sub(r"\$\{?(\w+)\}?", lambda found: places.env.get(found[1], found[0]), command)
    loosened = re.sub(r"[:,@]|(?<!\w)-\w+(?=~?/)", " ", command)  # as in -K/file, @/file and /one:/other
    words = list(dict.fromkeys([*words_of(command), *words_of(loosened)]))
    named = [places.expand(word, "/") for word in words if word.startswith(("/", "~/"))]
    bare = [prefix + word for word in words if "/" not in word for prefix in ("", "git-", "git-credential-")]
    named += filter(None, (shutil.which(name, path=search) for name in bare))
    return any(within(step, place) for path in named for step in steps_to(path) for place in exposed)


def _turned_off(settings: list[Setting]) -> dict[str, str]:
    off = dict.fromkeys(hook_switches(settings), "false")
    for pattern, stand_in in _STAND_INS.items():
        off |= {key: stand_in for key, _ in settings if re.fullmatch(pattern, key)}
    return off


def with_git_settings(env: dict[str, str], settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """git ranks these above every config file."""
    env, given = dict(env), env.get("GIT_CONFIG_COUNT", "")
    for slot, (key, value) in enumerate(settings, int(given) if given.isdecimal() else 0):
        env |= {f"GIT_CONFIG_KEY_{slot}": key, f"GIT_CONFIG_VALUE_{slot}": value, "GIT_CONFIG_COUNT": str(slot + 1)}
    return env


def revisions(wanted: Iterable[str], known: Iterable[str]) -> str:
    return "".join([*(f"{commit}\n" for commit in wanted), *(f"^{commit}\n" for commit in set(known))])


def listing(entries: Iterable[str]) -> str:
    """Input for a command that was given `-z`."""
    return "".join(entry + "\0" for entry in entries)
