"""What a project asks for its checkouts in `.crew/project.toml` and `.worktreeinclude`: lines, files and folders."""

import codecs
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from confine import files
from confine.model.errors import CrewError
from confine.model.paths import parents, within
from confine.model.spec import Neighbour
from confine.no_links import open_plain
from confine.policy import trust
from confine.policy.config import toml_file
from confine.policy.git import listing
from confine.policy.given.environment import holds_secret
from confine.policy.places import Places, overlap, steps_to
from confine.workspace.git import blobs
from confine.workspace.git.repository import Repository

PROJECT_FILE = ".crew/project.toml"
_CLAUDES_SETTINGS = ".claude/settings.local.json"
CLAUDES_OWN = ("CLAUDE.local.md", _CLAUDES_SETTINGS)
_CLAUDES_IF_IGNORED = (".claude", ".mcp.json")
_TOO_SHORT_TO_TELL = 4


class Project(Struct, frozen=True):
    copy: tuple[str, ...] = ()
    setup: str | None = None
    run: str | None = None
    beside: tuple[str, ...] = ()
    check: str | None = None
    teardown: str | None = None


def read_project(path: str, content: bytes) -> Project:
    table = toml_file.parse(path, content)
    table.allow_only(("copy", "setup", "run", "beside", "check", "teardown"))
    lines = {key: (table.text(key) or "").strip() or None for key in ("setup", "run", "check", "teardown")}
    for key, line in lines.items():
        if toml_file.NO_BREAK_SPACE in (line or ""):
            raise table.error(key, "has a no-break space, which a shell takes for a letter", "Type a plain space.")
    names = sorted({os.path.normpath(name) for name in table.texts("beside")})
    for name in names:
        if not name.startswith("../") or name.endswith("/.."):
            raise table.error("beside", f"can't have {name!r}", 'Name a folder outside the repository, as in "../lib".')
    outermost = (name for name in names if not any(within(name, other) for other in names if other != name))
    return Project(copy=table.texts("copy"), beside=tuple(outermost), **lines)


def load_project(places: Places, top: str) -> Project:
    """Raises if it asks for files and the user has not accepted that."""
    path = f"{top}/{PROJECT_FILE}"
    if not os.path.lexists(path):
        return Project()
    content = toml_file.read_bytes(path)
    project = read_project(path, content)
    if (project.copy or project.beside) and not trust.is_accepted(places, path, content):
        gives = "copies ignored files into checkouts" if project.copy else "shows workers folders beside the repository"
        reason = f"{path} {gives}, and has not been accepted as it is now."
        raise CrewError(reason, f"Read it, then run: crew accept {path}")
    return project


def neighbours(places: Places, top: str) -> tuple[Neighbour, ...]:
    """The folders that `beside` names, such as `../lib`. Raises if one can't be shown, or has not been accepted."""
    found = []
    for name in load_project(places, top).beside:
        path = os.path.normpath(f"{top}/{name}")
        *links, real = steps_to(path)
        problem = None
        if not os.path.isdir(real) or _depth(name) > top.count("/"):
            problem = "is not a folder"
        elif within(path, top) or overlap(real, top):
            problem = "overlaps the repository itself"
        elif within(places.home, real) or real.startswith(f"{places.home}/."):
            problem = "is your home, or a hidden folder in it, where tools keep their sign-ins"
        elif any(overlap(real, kept) for kept in (places.config, places.data, places.checkouts, places.mirrors)):
            problem = "overlaps a folder of Claude's or of crew's"
        elif any(trust.workers_could_edit(places, os.path.dirname(link), []) for link in links):
            problem = "leads through a link that a worker could have made"
        if problem:
            reason = f"{top}/{PROJECT_FILE} asks for {name}, but {real} {problem}."
            raise CrewError(reason, "Mend that, or take it out.")
        found.append(Neighbour(name, real))
    return tuple(found)


def nesting(top: str, neighbours: tuple[Neighbour, ...]) -> str:
    """Where a checkout lies in its worker's folder: the last names of the user's path, one for each `..`.

    It reaches its neighbours through real links, since Landlock has no mounts. Lying deeper keeps those links in a
    folder of the worker's own, so that the links of two projects, or a worker named `lib`, never meet.
    """
    depth = max((_depth(neighbour.name) for neighbour in neighbours), default=0)
    return "/".join(top.split("/")[-depth:]) if depth else ""


def link_neighbours(folder: str, neighbours: tuple[Neighbour, ...]) -> None:
    """Make each name work from `folder`, a checkout or a copy of one that no worker is in yet."""
    for neighbour in neighbours:
        path = os.path.normpath(f"{folder}/{neighbour.name}")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(neighbour.folder, path)


def _depth(name: str) -> int:
    return name.split("/").count("..")


def run_line(top: str) -> str | None:
    """It only ever runs in a sandbox, so it needs no accepting."""
    path = f"{top}/{PROJECT_FILE}"
    return read_project(path, toml_file.read_bytes(path)).run if os.path.lexists(path) else None


def setup_line(repository: Repository, commit: str) -> str | None:
    load_project(repository.places, repository.top)  # raises if it has yet to be accepted
    return users_project(repository, commit).setup


def check_line(repository: Repository) -> str | None:
    """Never a worker's version of it. It only ever runs in a sandbox, so it needs no accepting."""
    return users_project(repository, "HEAD").check


def users_project(repository: Repository, commit: str) -> Project:
    """From the user's own file. A bare or sparse repository may have it only in the commit."""
    path = f"{repository.top}/{PROJECT_FILE}"
    if os.path.lexists(path):
        return read_project(path, toml_file.read_bytes(path))
    if not (repository.bare or repository.is_on("core.sparsecheckout")):
        return Project()
    reading = ("cat-file", "blob", f"{commit}:{PROJECT_FILE}")
    stored = repository.git.run(*reading)
    if stored.returncode and repository.is_partial and repository.git.maybe("ls-tree", commit, "--", PROJECT_FILE):
        stored = repository.online().run(*reading)
    return Project() if stored.returncode else read_project(PROJECT_FILE, stored.stdout)


def files_to_bring(repository: Repository, project: Project, subfolder: str) -> list[str]:
    """Untracked files of the user's that a checkout needs, from the top of the work tree."""
    if repository.bare:
        return []
    git, top = repository.git, repository.top
    found: set[str] = set()
    for patterns in (project.copy, _included(top), _hook_patterns(repository)):
        if patterns:
            options = [f"--exclude={pattern}" for pattern in patterns]
            found.update(git.fields("ls-files", "-z", "--others", "--ignored", *options))
    asked = listing(f"./{path}" for path in found if not path.endswith("/"))  # a leading colon would be magic
    answer = git.run("check-ignore", "-z", "--stdin", stdin=asked).stdout if asked else b""
    ignored = [path.removeprefix("./") for path in os.fsdecode(answer).split("\0")[:-1]]
    return sorted({*ignored, *_claudes_files(repository, subfolder)})


def _claudes_files(repository: Repository, subfolder: str) -> Iterator[str]:
    """Without these, the user's own instructions and safety hooks would silently be missing."""
    start = os.path.normpath(f"/{subfolder}")
    for names, only in ((CLAUDES_OWN, ()), (_CLAUDES_IF_IGNORED, ("--ignored", "--exclude-standard"))):
        paths = [os.path.join(folder, name)[1:] for folder in (start, *parents(start)) for name in names]
        if paths := [path for path in paths if os.path.lexists(f"{repository.top}/{path}")]:
            yield from repository.git.fields("--literal-pathspecs", "ls-files", "-z", "--others", *only, "--", *paths)


def files_in(top: str) -> list[str]:
    """With the links, also those to folders."""
    paths = (f"{parent}/{name}" for parent, folders, names in os.walk(top) for name in (*folders, *names))
    return sorted(os.path.relpath(path, top) for path in paths if os.path.islink(path) or os.path.isfile(path))


def bring(top: str, paths: list[str], folder: str, may_read: Callable[[str], bool] = lambda path: True) -> list[str]:
    """Copy files into a folder that no worker is in yet. A link is copied as a link. Returns the ones that came."""
    brought = []
    for path in paths:
        source, target = f"{top}/{path}", f"{folder}/{path}"
        parent = os.path.dirname(target)
        is_free = os.path.realpath(parent) == parent and not os.path.lexists(target)
        if not is_free or not may_read(source) or not (os.path.islink(source) or os.path.isfile(source)):
            continue
        os.makedirs(parent, exist_ok=True)
        if os.path.islink(source):
            link = os.readlink(source)
            pointed = os.path.normpath(os.path.join(os.path.dirname(source), link))
            os.symlink(link if within(pointed, top) else pointed, target)
        else:
            with open_plain(source) as original, open(target, "wb") as copy:
                if f"/{path}".endswith(f"/{_CLAUDES_SETTINGS}"):
                    copy.write(_without_secret_variables(original.read()))
                shutil.copyfileobj(original, copy)
                os.fchmod(copy.fileno(), os.fstat(original.fileno()).st_mode & 0o777)
        brought.append(path)
    return brought


def fingerprints(folder: str, paths: list[str], like: str) -> dict[str, str]:
    """Each file's path, by the name that git would give it. One as short as `{}` could be anybody's."""
    found = {}
    for path in paths:
        with suppress(OSError), open_plain(f"{folder}/{path}") as file:
            if os.fstat(file.fileno()).st_size > _TOO_SHORT_TO_TELL:
                found[blobs.name_of(file, like)] = path
    return found


def _without_secret_variables(content: bytes) -> bytes:
    """People keep keys under `env` there. A Claude worker's keeper reads those from the user's own file."""
    settings = files.decode(content.removeprefix(codecs.BOM_UTF8), dict[str, Any]) or {}
    env = settings["env"] if isinstance(settings.get("env"), dict) else {}
    kept = {name: value for name, value in env.items() if not holds_secret(name, str(value))}
    return content if kept == env else files.encode(settings | {"env": kept})


def _included(top: str) -> tuple[str, ...]:
    path = f"{top}/.worktreeinclude"
    if not os.path.lexists(path):
        return ()
    try:
        text = toml_file.read_bytes(path).decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise CrewError(f"{path} is not UTF-8 text.", "Save the file as UTF-8.") from None
    except CrewError as error:
        raise CrewError(error.reason, "Make it a short text file, with one pattern on each line.") from None
    lines = (line.strip() for line in text.splitlines())
    return tuple(line for line in lines if line and not line.startswith("#"))


def _hook_patterns(repository: Repository) -> tuple[str, ...]:
    """Husky keeps its hooks in the work tree, and has git ignore them."""
    if within(repository.hooks, repository.common) or not within(repository.hooks, repository.top):
        return ()
    inner = os.path.relpath(repository.hooks, repository.top)
    return () if inner == "." else (f"/{inner}/",)
