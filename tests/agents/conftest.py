import json

import pytest

from tests.support.world import need, write

GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


@pytest.fixture(params=[pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("bubblewrap", "landlock")])
def each_back_end():
    """Runs a test once on each Linux back end. The mark is what chooses."""


@pytest.fixture
def gemini(world):
    """Real Gemini CLI on the world's model. Gives the fields that start it."""

    def answer(path, request):
        if ":streamGenerateContent" not in path:
            return 404
        turns = [(c["role"] == "model", " ".join(p.get("text", "") for p in c["parts"])) for c in request["contents"]]
        step = world.model.choose(turns)
        part = {"text": step} if isinstance(step, str) else {"functionCall": {"name": step.tool, "args": step.input}}
        return iter([{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}])

    world.model.answer = answer
    write(world.home / ".gemini/settings.json", json.dumps(GEMINI_SETTINGS))
    world.env |= {
        "GEMINI_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": world.env["ANTHROPIC_BASE_URL"],
        "GEMINI_CLI_NO_RELAUNCH": "true",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    return {"engine": "acp", "agent": f"{need('gemini')} --acp --model gemini-2.5-flash"}
