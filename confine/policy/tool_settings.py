"""Copies tools' settings without their credentials: only listed keys, no comments, and no login in a URL."""

import io
import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from confine.model.credentials import without_logins
from confine.policy import git_config, mentions
from confine.policy.places import Places
from confine.policy.tools import SettingsFile, catalogue

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

WORKERS_PATH = "CREW_WORKER_PATH"
_PROFILE = f'export PATH="${{{WORKERS_PATH}:-$PATH}}"\n'
"""A login shell sets PATH anew, and the user's start-up files, which would mend it, are not given."""
_LONGEST = 2**20
_SECRET_WORD = re.compile(r"token|passw|secret|credential|auth(?!or\b)|api[-_]?key|header")
_TOKEN_IN_A_PATH = re.compile(r"(?<=/)t/[\w-]{16,}/")
"""As conda takes it."""
_LINE = re.compile(r"""\s*"?([^\s="#;][^\s="]*)"?\s*(?:=\s*|\s)(.*)""")
_LEFT_OUT = object()


class Copy(Struct, frozen=True):
    path: str
    """The name under which the worker finds it."""
    text: str
    is_redacted: bool = False
    files: tuple[str, ...] = ()
    """What its kept settings name, such as a list of certificates."""


def copies(places: Places, folder: str) -> Iterator[Copy]:
    """`folder` is the user's own, since git's settings can depend on the repository."""
    profile = f"{places.home}/.profile"
    yield Copy(profile, _PROFILE, is_redacted=False)
    for tool, name, entry in catalogue().settings_files():
        for path in tool.locate(places, name):
            sieve = _Sieve(entry, places.home)
            text = _of_git(sieve, places, folder) if entry.format == "git" else _of_file(sieve, entry, path)
            if text is not None:
                named = (places.expand(value, "/") for value in sieve.files if value.startswith(("/", "~/")))
                real_name = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
                yield Copy(real_name, text, sieve.held_back, tuple(named))


class _Sieve:
    """Decides each setting of one file, and remembers whether any was held back."""

    def __init__(self, entry: SettingsFile, home: str) -> None:
        self._entry = entry
        self._home = home
        self.held_back = False
        self.files: list[str] = []

    def keeps(self, key: str) -> bool:
        key = key.lower()
        is_listed = _matches(key, self._entry.keep) and not _matches(key, self._entry.drop)
        is_kept = is_listed and not _SECRET_WORD.search(key.rpartition(".")[2]) and _without_tokens(key) == key
        self.held_back |= not is_kept
        return is_kept

    def cleaned(self, key: str, value: str) -> str:
        plain = _without_tokens(value)
        self.held_back |= plain != value
        if _matches(key.lower(), self._entry.files) and "\0" not in plain:
            self.files.append(plain.strip().strip('"'))
        if _matches(key.lower(), self._entry.commands):
            self.files += mentions.scripts_in(plain, "/none", {"HOME": self._home})
        return plain

    def tree(self, value: Any, key: str = "") -> Any:
        """For a parsed document. The items of a list have the list's own key."""
        if isinstance(value, dict) and value:
            inner = {name: self.tree(item, f"{key}.{name}".removeprefix(".")) for name, item in value.items()}
            return {name: item for name, item in inner.items() if item is not _LEFT_OUT} or _LEFT_OUT
        if isinstance(value, list) and value:
            return [kept for item in value if (kept := self.tree(item, key)) is not _LEFT_OUT] or _LEFT_OUT
        if not self.keeps(key):
            return _LEFT_OUT
        return self.cleaned(key, value) if isinstance(value, str) else value

    def document(self, parsed: Any) -> dict[str, Any]:
        kept = self.tree(parsed) if parsed else {}
        return kept if isinstance(kept, dict) else {}


def _without_tokens(text: str) -> str:
    return _TOKEN_IN_A_PATH.sub("", without_logins(text))


def _matches(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) if "*" in pattern else key == pattern for pattern in patterns)


def _of_file(sieve: _Sieve, entry: SettingsFile, path: str) -> str | None:
    """None for a file that can't be read or parsed. It is then withheld whole."""
    if not os.path.isfile(path) or os.path.getsize(path) > _LONGEST:
        return None
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return _FORMATS[entry.format](sieve, file.read())
    except (OSError, ValueError, SyntaxError, RecursionError):
        return None


def _of_lines(sieve: _Sieve, text: str) -> str:
    kept = []
    for setting in filter(None, map(_LINE.fullmatch, text.splitlines())):
        if sieve.keeps(setting[1]):
            kept.append(f"{setting.string[: setting.start(2)]}{sieve.cleaned(setting[1], setting[2])}\n")
    return "".join(kept)


def _of_ini(sieve: _Sieve, text: str) -> str:
    import configparser

    users, workers = configparser.RawConfigParser(strict=False), configparser.RawConfigParser()
    try:
        users.read_string(text)
    except configparser.Error as error:
        raise ValueError(error) from None
    sections = {name: {key.replace("_", "-"): value for key, value in users[name].items()} for name in users.sections()}
    workers.read_dict(sieve.document(sections))
    workers.write(written := io.StringIO())
    return written.getvalue()


def _of_toml(sieve: _Sieve, text: str) -> str:
    import tomllib

    import tomli_w

    return tomli_w.dumps(sieve.document(tomllib.loads(text)))


def _of_yaml(sieve: _Sieve, text: str) -> str:
    import yaml

    try:
        return yaml.safe_dump(sieve.document(yaml.safe_load(text)), sort_keys=False, explicit_start=True)
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _of_xml(sieve: _Sieve, text: str) -> str:
    from xml.etree import ElementTree

    def sift(element: "Element", key: str) -> None:
        element.tag, element.attrib = element.tag.rpartition("}")[2], {}
        for child in list(element):
            inner, is_leaf = f"{key}.{child.tag.rpartition('}')[2]}".removeprefix("."), len(child) == 0
            sift(child, inner)
            if is_leaf and sieve.keeps(inner):
                child.text = sieve.cleaned(inner, child.text or "")
            elif len(child) == 0:
                element.remove(child)

    root = ElementTree.fromstring(text)
    sift(root, "")
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _of_git(sieve: _Sieve, places: Places, folder: str) -> str | None:
    """git is asked, since it knows its files, their includes and the conditions on those."""
    kept = []
    settings = git_config.of_user(places, folder)
    for key, value in settings:
        if not key.startswith("include") and sieve.keeps(key):
            kept.append((key, sieve.cleaned(key, value)))
    sieve.files += git_config.hooks_elsewhere(places, folder) if os.path.isdir(folder) else []
    return git_config.render(kept) if settings or sieve.files else None


_FORMATS: dict[str, Callable[[_Sieve, str], str]] = {
    "lines": _of_lines,
    "ini": _of_ini,
    "toml": _of_toml,
    "yaml": _of_yaml,
    "xml": _of_xml,
}
