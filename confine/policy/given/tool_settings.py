"""Copies tools' settings without their credentials: only listed keys, no comments, and no login in a URL."""

import io
import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from confine.model.credentials import without_logins
from confine.policy import git_config, mentions
from confine.policy.given.tools import SettingsFile, catalogue
from confine.policy.needs import SettingsCopy
from confine.policy.places import WORKERS_PATH, Places

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_PROFILE = f'export PATH="${{{WORKERS_PATH}:-$PATH}}"\n'
"""A login shell sets PATH anew, and the user's start-up files, which would mend it, are not given."""
_LONGEST = 2**20
_SECRET_WORD = re.compile(r"token|passw|secret|credential|auth(?!or\b)|api[-_]?key|header")
_TOKEN_IN_A_PATH = re.compile(r"(?<=/)t/[\w-]{16,}/")
"""As conda takes it."""
_LINE = re.compile(r"""\s*"?([^\s="#;][^\s="]*)"?\s*(?:=\s*|\s)(.*)""")
_LEFT_OUT = object()


def copies(places: Places, folder: str) -> Iterator[SettingsCopy]:
    """`folder` is the user's own, since git's settings can depend on the repository."""
    profile = f"{places.home}/.profile"
    yield SettingsCopy(profile, _PROFILE, is_redacted=False)
    for tool, name, entry in catalogue().settings_files():
        for path in tool.locate(places, name):
            redactor = _Redactor(entry, places.home)
            text = _of_git(redactor, places, folder) if entry.format == "git" else _of_file(redactor, entry, path)
            if text is not None:
                named = (places.expand(value, "/") for value in redactor.files if value.startswith(("/", "~/")))
                real_name = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
                yield SettingsCopy(real_name, text, redactor.held_back, tuple(named))


class _Redactor:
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


def _of_file(redactor: _Redactor, entry: SettingsFile, path: str) -> str | None:
    """None for a file that can't be read or parsed. It is then withheld whole."""
    if not os.path.isfile(path) or os.path.getsize(path) > _LONGEST:
        return None
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return _FORMATS[entry.format](redactor, file.read())
    except (OSError, ValueError, SyntaxError, RecursionError):
        return None


def _of_lines(redactor: _Redactor, text: str) -> str:
    kept = []
    for setting in filter(None, map(_LINE.fullmatch, text.splitlines())):
        if redactor.keeps(setting[1]):
            kept.append(f"{setting.string[: setting.start(2)]}{redactor.cleaned(setting[1], setting[2])}\n")
    return "".join(kept)


def _of_ini(redactor: _Redactor, text: str) -> str:
    import configparser

    users, workers = configparser.RawConfigParser(strict=False), configparser.RawConfigParser()
    try:
        users.read_string(text)
    except configparser.Error as error:
        raise ValueError(error) from None
    sections = {name: {key.replace("_", "-"): value for key, value in users[name].items()} for name in users.sections()}
    workers.read_dict(redactor.document(sections))
    workers.write(written := io.StringIO())
    return written.getvalue()


def _of_toml(redactor: _Redactor, text: str) -> str:
    import tomllib

    import tomli_w

    return tomli_w.dumps(redactor.document(tomllib.loads(text)))


def _of_yaml(redactor: _Redactor, text: str) -> str:
    import yaml

    try:
        return yaml.safe_dump(redactor.document(yaml.safe_load(text)), sort_keys=False, explicit_start=True)
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _of_xml(redactor: _Redactor, text: str) -> str:
    from xml.etree import ElementTree

    def redact(element: "Element", key: str) -> None:
        element.tag, element.attrib = element.tag.rpartition("}")[2], {}
        for child in list(element):
            inner, is_leaf = f"{key}.{child.tag.rpartition('}')[2]}".removeprefix("."), len(child) == 0
            redact(child, inner)
            if is_leaf and redactor.keeps(inner):
                child.text = redactor.cleaned(inner, child.text or "")
            elif len(child) == 0:
                element.remove(child)

    root = ElementTree.fromstring(text)
    redact(root, "")
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _of_git(redactor: _Redactor, places: Places, folder: str) -> str | None:
    """git is asked, since it knows its files, their includes and the conditions on those."""
    kept = []
    settings = git_config.of_user(places, folder)
    for key, value in settings:
        if not key.startswith("include") and redactor.keeps(key):
            kept.append((key, redactor.cleaned(key, value)))
    redactor.files += git_config.hooks_elsewhere(places, folder) if os.path.isdir(folder) else []
    return git_config.render(kept) if settings or redactor.files else None


_FORMATS: dict[str, Callable[[_Redactor, str], str]] = {
    "lines": _of_lines,
    "ini": _of_ini,
    "toml": _of_toml,
    "yaml": _of_yaml,
    "xml": _of_xml,
}
