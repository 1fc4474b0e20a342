"""What a person is shown before they answer a worker."""

import pytest
from msgspec import structs

from confine import files
from confine.agents.wording import describe_input
from confine.model.events import Ask, Question
from tests.support.pilot import dashboard
from tests.tui.test_day import alive, on_record

pytestmark = pytest.mark.fast
EDIT = {"file_path": "/shop/cart.py", "old_string": "def total():\n  1", "new_string": "def total():\n  2"}


@pytest.mark.parametrize(
    ("ask", "in_row", "in_dialog"),
    [
        (Ask("1", "Bash", "rm -r build", "To tidy up"), "Bash: rm -r", r"rm -r build.*\n.*\n.*To tidy up"),
        (Ask("1", "Edit", "/shop/a.py", "+new"), "Edit: a.py", r"/shop/a.py.*\n.*\n.*\+new"),
        (
            Ask("1", "Edit", "/shop/cart.py", describe_input(EDIT)),
            "Edit: cart.py",
            r"  def total\(\):.*\n.*-  1.*\n.*\+  2",
        ),
        (Ask("1", "ExitPlanMode", "Tax", plan="# Tax\n\n- Add **it** [b]"), "a plan: Tax", r"• Add it \[b\]"),
    ],
)
async def test_a_request_shows_all_that_it_would_allow(world, ask, in_row, in_dialog):
    on_record(world, "w", state="needs_input", asks=[ask], branch="crew/w")
    with alive(world, "w"):
        async with dashboard(world) as screen:
            await screen.sees(f"needs you.* {in_row}", "◆ 1 needs you")
            await screen.press("R", "a")
            await screen.sees("y approve +m revise" if ask.plan else "y allow", in_dialog)


async def test_a_number_that_is_no_option_is_queried_once(world):
    questions = (Question("Which base?", ("Red", "Blue")), Question("Which trim?", ("Gold",)))
    on_record(world, "w", state="needs_input", asks=[Ask("1", "AskUserQuestion", "Which base?", questions=questions)])
    with alive(world, "w"):
        async with dashboard(world) as screen:
            await screen.sees("needs you +claude +Which base")
            await screen.press("a", "9", "enter")
            await screen.sees(r"\(1 of 2\) Which base", "9 is not one of the options")
            await screen.press("enter")
            await screen.sees(r"\(2 of 2\) Which trim")


async def test_an_alert_in_another_view_is_answered_there(world):
    on_record(world, "quiet")
    async with dashboard(world) as screen:
        await screen.press("f")
        with alive(world, "quiet"):
            asking = structs.replace(world.status("quiet"), state="needs_input", asks=[Ask("1", "Bash", "ls")])
            files.save(world.record("quiet").status_path, asking)
            await screen.sees("quiet needs your answer: press a")
            await screen.press("a")
            await screen.sees("quiet wants to use Bash")
