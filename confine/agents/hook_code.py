"""Finds what a hook or an MCP server needs from the command that starts it: its script, and the code beside that.

Code is given file by file. A folder of hooks also holds their logs, which hold the user's prompts, and a log that is
made after the worker has started must not show either.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from confine import files
from confine.agents.reading import listed
from confine.model.paths import within
from confine.model.profile import Access, Rule
from confine.policy import mentions
from confine.policy.needs import private_backing

_MOST_FILES = 300
_MOST_ENTRIES = 5000
_MANIFESTS = ("package.json", "pyproject.toml", "tsconfig.json", "deno.json", "uv.lock", "requirements.txt")
_DEPENDENCIES = ("node_modules", ".venv", "venv")
_LIBRARIES = ("lib", "utils", "helpers", "common", "shared", "src", "dist", "build")
_DOCUMENTS = (".md", ".txt", ".json", ".toml", ".yaml", ".yml", ".conf", ".cfg", ".ini", ".pem", ".crt")
_RECORD = re.compile(r"log|histor|prompt|transcript|session|memor|conversation|chat|jsonl", re.IGNORECASE)
_LOG = re.compile(r"\.(log(\.\d+)?|jsonl|ndjson|db|sqlite3?)(-wal|-shm)?$|(^|/)logs?$")
_HOLDS_SECRETS = re.compile(r"(?i)(^|[._-])(secrets?|credentials?|creds|tokens?|keys|env|exports|private)\.\w+$")
"""Shell files that only set variables. Such a name is given only if a command names it."""
_NEEDED_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_SET_BY_A_SHELL = ("PWD", "OLDPWD", "TMPDIR", "_", "SHLVL")


def commands(settings: object, helpers: Iterable[str] = ()) -> Iterator[str]:
    """Every command line in an agent's settings, however deep. `helpers` are further keys that hold one."""
    if isinstance(settings, list):
        for item in settings:
            yield from commands(item, helpers)
    elif isinstance(settings, dict):
        command, arguments = settings.get("command"), settings.get("args")
        if isinstance(command, list):
            command, arguments = "", command
        if isinstance(command, str):
            yield " ".join([command, *(f'"{word}"' for word in listed(arguments))])
        for key, value in settings.items():
            if key in helpers and isinstance(value, str):
                yield value
            elif key != "permissions":
                yield from commands(value, helpers)


def urls(hooks: object) -> Iterator[str]:
    """Those to which hooks of the type `http` post, however deep they lie."""
    if isinstance(hooks, dict) and hooks.get("type") == "http":
        yield str(hooks.get("url", ""))
    elif isinstance(hooks, dict | list):
        for item in hooks.values() if isinstance(hooks, dict) else hooks:
            yield from urls(item)


def variables_in(texts: Iterable[str]) -> set[str]:
    """Those that are named with no default."""
    named = {short or braced for text in texts for short, braced in _NEEDED_VARIABLE.findall(text)}
    return named.difference(_SET_BY_A_SHELL)


def is_code(path: str) -> bool:
    """By its name or its first bytes. Its mode says nothing: `chmod +x *` catches the logs too."""
    name = os.path.basename(path)
    if name.startswith(".") or not os.path.isfile(path) or (_HOLDS_SECRETS.search(name) and name.endswith("sh")):
        return False
    if name.endswith(mentions.SCRIPT_ENDINGS) or name in _MANIFESTS:
        return True
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe"))
    return False


def is_log(path: str) -> bool:
    return _LOG.search(path) is not None


class HookCode:
    def __init__(self, home: str, config: str, variables: Mapping[str, str]) -> None:
        """`config` is the agent's own folder, and `variables` what its commands can use to spell a path."""
        self._home, self._config, self._variables = home, config, variables
        self.named: set[str] = set()
        """The scripts and settings files that a command names."""
        self.beside: set[str] = set()
        """The code around those, and the folders of their installed dependencies."""
        self.logs: set[str] = set()
        self.mentioned: set[str] = set()
        """Every path in a command, also those that it only writes to."""
        self._searched: set[str] = set()

    @property
    def files(self) -> set[str]:
        return self.named | self.beside

    def follow(self, command: str, folder: str) -> None:
        mentioned = set(mentions.paths_in(command.replace(">", " "), folder, self._variables))
        self.mentioned |= mentioned
        self.logs.update(path for path in mentioned if is_log(path) and os.path.exists(path))
        for path in mentions.paths_in(command, folder, self._variables):
            if mentions.is_script(path) and not is_log(path):
                self.add_script(path)
            elif os.path.isfile(path) and path.endswith(_DOCUMENTS):
                self.named.update([] if _RECORD.search(self._relative(path)) else [path])
            elif path != folder and any(os.path.isfile(f"{path}/{name}") for name in _MANIFESTS[:2]):
                self.add_folder(path)

    def add_document(self, path: str) -> None:
        """One that a setting gives the agent to read. So it is no record, even with a name such as `prompt.md`."""
        if os.path.isabs(path) and os.path.isfile(path) and path.endswith(_DOCUMENTS):
            self.named.add(path)

    def add_script(self, script: str) -> None:
        self.named.add(script)
        for folder in {os.path.dirname(script), os.path.dirname(os.path.realpath(script))}:
            above = os.path.dirname(folder)
            if os.path.isfile(f"{above}/pyvenv.cfg"):
                self.beside.add(above)
            elif "/node_modules/" in f"{folder}/":
                self.beside.add(folder.partition("/node_modules")[0] + "/node_modules")
            elif os.access(folder, os.W_OK) and os.path.basename(folder) not in ("bin", "sbin"):
                # The system's programs and those on PATH are given already, and a `bin` holds unrelated ones.
                is_built = os.path.basename(folder) in _LIBRARIES
                self.add_folder(above if is_built and os.path.isfile(f"{above}/package.json") else folder)
                if above == self._config:
                    self.add_folder(f"{above}/lib")

    def add_folder(self, top: str) -> None:
        """All the way down in a folder that is only for hooks. Elsewhere, only into what looks like a library."""
        if within(self._home, top) or top in self._searched:
            return
        self._searched.add(top)
        is_for_hooks = top != self._config and (within(top, self._config) or os.path.basename(top) == "hooks")
        found: list[str] = []
        for looked_at, (folder, folders, names) in enumerate(os.walk(top)):
            self.beside.update(filter(_is_plain_folder, (f"{folder}/{name}" for name in _DEPENDENCIES)))
            paths = [f"{folder}/{name}" for name in sorted(names)[:_MOST_ENTRIES]]
            self.logs.update(filter(is_log, (*paths, *(f"{folder}/{name}" for name in folders))))
            found += (path for path in paths if is_code(path) and is_code(os.path.realpath(path)))
            entered = (name for name in sorted(folders) if name not in _DEPENDENCIES and name[0] != ".")
            folders[:] = [
                name
                for name in entered
                if not is_log(name) and (is_for_hooks or folder != top or _is_library(f"{folder}/{name}"))
            ]
            if max(len(found), looked_at) >= _MOST_FILES:
                break
        self.beside.update(found[:_MOST_FILES])

    def private_logs(self, private: str, folders: Iterable[str]) -> Iterator[Rule]:
        """A stand-in for each log in the home, so that its hook can append to it. `folders` are left as they are."""
        for path in sorted(set(map(os.path.realpath, self.logs))):
            is_apart = not any(within(path, folder) or within(folder, path) for folder in folders)
            if is_apart and is_log(path) and within(path, self._home):
                yield private_log(path, private)

    def _relative(self, path: str) -> str:
        return path.removeprefix(self._config).removeprefix(self._home)


def private_log(path: str, private: str) -> Rule:
    reason = "a hook's logs may hold your conversations, so the worker has its own"
    return Rule(path, Access.PRIVATE, reason, private_backing(private, "log", path))


def make_private_logs(rules: Iterable[Rule]) -> None:
    """Every private place is made as a folder. One that stands for a file has to be an empty file."""
    for rule in rules:
        if rule.backing and os.path.basename(rule.backing).startswith("log-") and not os.path.isdir(rule.path):
            files.write_anew(rule.backing, b"")


def _is_library(folder: str) -> bool:
    return os.path.basename(folder) in _LIBRARIES or os.path.isfile(f"{folder}/__init__.py")


def _is_plain_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
