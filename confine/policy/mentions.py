"""Finds the paths that a shell line names, without running it."""

import os
import re
from collections.abc import Iterator, Mapping

SCRIPT_ENDINGS = (".sh", ".bash", ".zsh", ".fish", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".lua", ".jar")
_REDIRECTION = re.compile(r""">>?\s*(?:"[^"]*"|'[^']*'|[^\s;&|])+""")
_WORD = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|\\ |[^\s;&|()<>`"'=,])+""")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?-([^{}]*))?\}")


def paths_in(command: str, folder: str, variables: Mapping[str, str]) -> Iterator[str]:
    """What each word would be as a path, whether or not it exists. Where output is sent is left out."""
    for word in _WORD.findall(_REDIRECTION.sub(" ", command)):
        plain = re.sub("[\"']", "", word).replace("\\ ", " ")
        inner = _WORD.findall(plain) if " " in plain else []  # sh -c '…'
        for spelling in (plain, *inner):
            path = expand(spelling.lstrip("!"), variables)
            if path and "\0" not in path:
                yield os.path.normpath(os.path.join(folder, path))


def words_of(command: str) -> list[str]:
    """Whatever might be a path, quoted or not, for a caller to whom too many is safer than too few."""
    command = re.sub(r"\$\{?HOME\}?", "~", command)
    quoted = re.findall(r'"([^"]+)"', command) + re.findall(r"'([^']+)'", command)
    return [*quoted, *re.findall(r"""[^\s'"`;|&<>()=!]+""", command)]


def scripts_in(command: str, folder: str, variables: Mapping[str, str]) -> Iterator[str]:
    return filter(is_script, paths_in(command, folder, variables))


def is_script(path: str) -> bool:
    return os.path.isfile(path) and (path.endswith(SCRIPT_ENDINGS) or os.access(path, os.X_OK))


def expand(word: str, variables: Mapping[str, str]) -> str:
    """`~`, `$NAME` and `${NAME:-default}`, as a shell would."""

    def substitute(found: re.Match[str]) -> str:
        return variables.get(found[1] or found[2]) or expand(found[3] or "", variables)

    return _VARIABLE.sub(substitute, re.sub(r"^~(?=/|$)", "$HOME", word))[:4096]


def text_of(path: str) -> str:
    """The start of a regular file, or nothing."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.read(2**18) or b"") if os.path.isfile(path) else ""
    except OSError:
        return ""
