"""A project is set up, and a file accepted, from the dashboard."""

import tomllib

import pytest

from confine.model.errors import CrewError
from tests.support.pilot import dashboard
from tests.support.world import write

NODE = {"package-lock.json": "{}", "package.json": '{"scripts": {"test": "jest"}}', ".gitignore": ".env\n"}


async def test_a_lock_file_is_noticed_and_what_is_accepted_is_what_was_shown(world):
    world.repository(**NODE)
    write(world.folder / ".env", "KEY=1")
    path = world.folder / ".crew/project.toml"
    async with dashboard(world) as screen:
        await screen.sees("There is a package-lock.json, and no set-up line")
        await screen.press(",")
        await screen.sees("setup +npm ci", "check +npm test", "copy +.env")
        await screen.press("Y")
        await screen.sees("Wrote .crew/project.toml")
        assert tomllib.loads(path.read_text()) == {"setup": "npm ci", "check": "npm test", "copy": [".env"]}
        assert world.host.projects.propose(str(world.folder)) is None

        write(path, 'copy = ["shown"]')
        await screen.press(",")
        await screen.sees("copies shown into checkouts")
        write(path, 'copy = ["never shown"]')
        await screen.press("y")
        await screen.sees("Accepted")
        await screen.press("n")
        await screen.sees("has not been accepted", r"\^o read and accept")
        await screen.press("ctrl+o")
        await screen.sees("copies never shown")
        await screen.press("y")
        await screen.loses("has not been accepted")
    assert world.host.projects.propose(str(world.folder)).copy == ()


@pytest.mark.fast
def test_a_proposal_adds_only_what_is_missing_and_follows_no_link(world):
    world.repository(**NODE | {"package.json": "{}", "uv.lock": "", "tests/a": "", ".crew/project.toml": "run = 'x'"})
    projects, path = world.host.projects, world.folder / ".crew/project.toml"
    proposal = projects.propose(str(world.folder))
    assert (proposal.setup, proposal.check) == ("npm ci && uv sync --locked", "uv run pytest")
    elsewhere = path.rename(world.home / "other.toml")
    path.symlink_to(elsewhere)
    with pytest.raises(OSError):
        projects.write(proposal)
    elsewhere.replace(path)
    projects.write(proposal)
    assert list(tomllib.loads(path.read_text())) == ["run", "setup", "check"]
    with pytest.raises(CrewError, match="has changed meanwhile"):
        projects.write(proposal)
