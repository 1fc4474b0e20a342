import pytest

from tests.support.acp import add_gemini
from tests.support.world import need


@pytest.fixture(params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("bubblewrap", "landlock")])
def each_back_end():
    """Runs a test once on each Linux back end. The mark is what chooses."""


@pytest.fixture
def gemini(world):
    """Real Gemini CLI on the world's model. Gives the fields that start it by its command line."""
    add_gemini(world)
    world.env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    return {"engine": "acp", "agent": f"{need('gemini')} --acp --model gemini-2.5-flash"}
