"""Proposes a `.crew/project.toml` for a repository that has a lock file and no set-up line, and writes it."""

import os
from typing import Any

from confine import files
from confine.model.advice import ProjectProposal
from confine.model.errors import CrewError
from confine.no_links import entered
from confine.policy import trust
from confine.policy.config import toml_file
from confine.workspace.git.repository import Repository
from confine.workspace.make.project import PROJECT_FILE, load_project, users_project

_TOOLS = (
    {
        "pnpm-lock.yaml": ("pnpm install --frozen-lockfile", "pnpm test"),
        "bun.lock": ("bun install --frozen-lockfile", "bun run test"),
        "bun.lockb": ("bun install --frozen-lockfile", "bun run test"),
        "yarn.lock": ("yarn install --frozen-lockfile", "yarn test"),
        "package-lock.json": ("npm ci", "npm test"),
    },
    {
        "uv.lock": ("uv sync --locked", "uv run pytest"),
        "poetry.lock": ("poetry install", "poetry run pytest"),
        "pdm.lock": ("pdm sync", "pdm run pytest"),
        "Pipfile.lock": ("pipenv sync --dev", "pipenv run pytest"),
    },
    {"Cargo.lock": ("cargo fetch --locked", "cargo test")},
    {"go.sum": ("go mod download", "go test ./...")},
    {"Gemfile.lock": ("bundle install", "bundle exec rspec")},
    {"composer.lock": ("composer install", "vendor/bin/phpunit")},
    {"mix.lock": ("mix deps.get", "mix test")},
)
"""For each language, its lock files with their set-up and test lines. The first that is there counts."""
_LOCAL_SETTINGS = (".env", ".env.local", ".env.development", ".env.development.local", ".env.test", ".env.test.local")


def lock_files(repository: Repository) -> dict[str, tuple[str, str]]:
    """Those that call for a set-up line, if the project has none. `setup = ""` says that it wants none."""
    top = repository.top
    present = ([lock for lock in tools.items() if os.path.isfile(f"{top}/{lock[0]}")] for tools in _TOOLS)
    found = dict(locks[0] for locks in present if locks)
    if not found or users_project(repository, "HEAD").setup or "setup" in _written(top):
        return {}
    return found


def propose(repository: Repository) -> ProjectProposal | None:
    """Only keys that the file lacks."""
    top, found = repository.top, lock_files(repository)
    if not found:
        return None
    written = _written(top)
    tests = [test for _, test in found.values() if "check" not in written and _has_tests(top, test)]
    present = [name for name in _LOCAL_SETTINGS if "copy" not in written and os.path.isfile(f"{top}/{name}")]
    ignored = (repository.git.maybe("check-ignore", *present) or "").split() if present else []
    setup = " && ".join(setup for setup, _ in found.values())
    return ProjectProposal(top, tuple(found), setup, " && ".join(tests), tuple(ignored))


def write(repository: Repository, proposal: ProjectProposal) -> None:
    """Add to the file, and accept the result. Raises if the file already asks for what has not been accepted."""
    import tomli_w

    top, path = repository.top, f"{repository.top}/{PROJECT_FILE}"
    earlier = _content(top)
    load_project(repository.places, top)
    values: dict[str, Any] = {"setup": proposal.setup, "check": proposal.check, "copy": list(proposal.copy)}
    values = {key: value for key, value in values.items() if value}
    if values.keys() & _written(top).keys() or _content(top) != earlier:
        raise CrewError(f"{path} has changed meanwhile.", "Read it, and try again.")
    added = b"\n" * (earlier[-1:] not in (b"", b"\n")) + tomli_w.dumps(values).encode()
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW  # a repository may have links here
    with (
        entered(os.path.dirname(path), make_below=top) as folder,
        open(os.open(os.path.basename(path), flags, 0o666, dir_fd=folder), "wb") as file,
    ):
        file.write(added)
    trust.accept(repository.places, path, earlier + added)


def _content(top: str) -> bytes:
    path = f"{top}/{PROJECT_FILE}"
    return toml_file.read_bytes(path) if os.path.lexists(path) else b""


def _written(top: str) -> dict[str, Any]:
    return toml_file.parse(f"{top}/{PROJECT_FILE}", _content(top)).values


def _has_tests(top: str, line: str) -> bool:
    """A check that can't pass would keep all work from landing."""
    if line.startswith(("pnpm", "bun ", "yarn", "npm")):
        scripts = (_json(f"{top}/package.json")).get("scripts")
        test = scripts.get("test") if isinstance(scripts, dict) else None
        return isinstance(test, str) and "no test specified" not in test
    needed = {"pytest": ("tests", "test"), "rspec": ("spec",), "phpunit": ("phpunit.xml", "phpunit.xml.dist")}
    names = next((names for runner, names in needed.items() if line.endswith(runner)), ("",))
    return any(os.path.exists(f"{top}/{name}") for name in names)


def _json(path: str) -> dict[str, Any]:
    return (files.load(path, dict[str, Any]) if os.path.isfile(path) else None) or {}
