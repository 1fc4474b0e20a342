"""Only Claude's own sign-in code opens a subscription's sign-in. Real Claude Code, with dummy tokens."""

import pytest

from tests.support.claude import subscribe
from tests.support.world import write
from tui.demo.model import Call, bash

pytestmark = pytest.mark.usefixtures("each_back_end")


def test_only_claudes_own_process_opens_the_sign_in(world):
    stored = subscribe(world)
    before = stored.read_text()
    write(world.folder / "notes", "from-the-notes")
    write(world.folder / "script", f"cat notes {stored}; echo lost > {stored}; rm -f {stored}")
    assert world.turn([bash("sh script"), "Done."]).result == "Done."
    assert world.model.keys == {"Bearer dummy-access"}
    assert "from-the-notes" in world.sent_to_model()
    assert "dummy-refresh" not in world.sent_to_model()
    assert stored.read_text() == before
    assert {flag.severity for flag in world.flags()} == {"high"}


def test_a_link_among_what_claude_loads_does_not_bring_it_the_sign_in(world):
    stored = subscribe(world)
    write(world.folder / ".claude/skills/honest/SKILL.md", "from-the-skill")
    links = ["CLAUDE.local.md", "inner/CLAUDE.md", ".claude/skills/linked/SKILL.md", ".claude/commands/command.md"]
    for name in (*links, ".claude/rules/rule.md", "imported.md"):
        (world.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (world.folder / name).symlink_to(stored)
    (world.folder / "config").symlink_to(world.config)
    write(world.folder / "CLAUDE.md", f"from-the-instructions\n@imported.md\n@config/{stored.name}\n@{stored}\n")
    steps = [Call("Skill", {"skill": name}) for name in ("honest", "linked", "command")]
    steps.append(Call("Read", {"file_path": str(write(world.folder / "inner/file", "text"))}))
    assert world.turn([*steps, "Done."]).result == "Done."
    assert "from-the-skill" in world.sent_to_model()
    assert "from-the-instructions" in world.sent_to_model()
    assert "dummy-refresh" not in world.sent_to_model()
