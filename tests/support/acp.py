"""Real Gemini CLI, opencode and Copilot CLI in a world, on its scripted model."""

import json

from tests.support.world import PROJECT, leave_out, need, write
from tui.demo.model import Call

GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


def _link(world, command, pattern):
    program = next((PROJECT / ".tools" / command / "node_modules").glob(pattern), None)
    (world.bin / command).symlink_to(program or leave_out(f"the tests that need {command}, which is not installed."))


def add_gemini(world, **settings):
    def part(step):
        if isinstance(step, Call):
            return {"functionCall": {"name": step.tool, "args": step.input}}
        return {"text": step} if isinstance(step, str) else {"text": step.text, "thought": True}

    def answer(path, request):
        if ":streamGenerateContent" not in path:
            return 404
        turns = [(c["role"] == "model", " ".join(p.get("text", "") for p in c["parts"])) for c in request["contents"]]
        step = world.model.choose(turns)
        if isinstance(step, int):
            return step
        content = {"role": "model", "parts": list(map(part, step if isinstance(step, list) else [step]))}
        usage = {"promptTokenCount": 900, "candidatesTokenCount": 100, "totalTokenCount": 1000}
        return iter([{"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}])

    world.model.answer = answer
    (world.bin / "gemini").symlink_to(need("gemini"))
    write(world.home / ".gemini/settings.json", json.dumps(GEMINI_SETTINGS | settings))
    world.env |= {
        "GEMINI_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": world.env["ANTHROPIC_BASE_URL"],
        "GEMINI_CLI_NO_RELAUNCH": "true",
    }


def add_opencode(world):
    """Its key is the one that `opencode auth login` would have stored."""
    _link(world, "opencode", "opencode-*/bin/opencode")
    world.env["OPENCODE_DISABLE_MODELS_FETCH"] = "1"  # with no network, it would try for ten seconds
    provider = {"anthropic": {"options": {"baseURL": f"{world.env['ANTHROPIC_BASE_URL']}/v1"}}}
    write(world.home / ".config/opencode/opencode.json", json.dumps({"provider": provider}))
    sign_ins = {name: {"type": "api", "key": f"dummy-of-{name}"} for name in ("anthropic", "openai")}
    write(world.home / ".local/share/opencode/auth.json", json.dumps(sign_ins))


def add_copilot(world):
    _link(world, "copilot", ".bin/copilot")
    world.env |= {
        "COPILOT_PROVIDER_TYPE": "anthropic",
        "COPILOT_PROVIDER_BASE_URL": world.env["ANTHROPIC_BASE_URL"],
        "COPILOT_PROVIDER_API_KEY": "dummy-of-copilot",
    }
