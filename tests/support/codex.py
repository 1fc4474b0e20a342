"""Real Codex in a world, on a scripted stand-in for the Responses API."""

import json
import re
import uuid

from tests.support.world import PROJECT, write
from tui.demo.model import Call

CODEX = PROJECT / ".tools/codex/node_modules/.bin/codex"


def _exec(line):
    return Call("exec_command", {"cmd": line, "yield_time_ms": 30000})


def add_codex(world, config=""):
    """The world's model then answers both agents, from the same scripts."""
    assert CODEX.exists(), "codex is missing: run scripts/test, which installs it"
    (world.bin / "codex").symlink_to(CODEX)
    world.env["OPENAI_API_KEY"] = "dummy-codex-key"
    url = f"http://127.0.0.1:{world.model.server_port}/v1"
    write(world.home / ".codex/config.toml", f'model = "scripted"\nopenai_base_url = "{url}"\n{config}')
    for_claude = world.model.answer

    def answer(path, request):
        if path != "/v1/responses":
            return for_claude(path, request)
        has_tools = request.get("tools") or request["input"][0].get("type") == "additional_tools"
        step = world.model.choose(list(turns_of(request))) if has_tools else "Done."
        step = _exec(step.input["command"]) if isinstance(step, Call) and step.tool == "Bash" else step
        return step if isinstance(step, int) else stream(step)

    world.model.answer = answer


def turns_of(request):
    for item in request["input"]:
        if item.get("role") == "user":
            yield False, "\n".join(part.get("text", "") for part in item["content"])
        elif item.get("role") == "assistant" or item.get("type") in ("function_call", "custom_tool_call"):
            yield True, ""


def stream(step):
    tag = uuid.uuid4().hex
    yield {"type": "response.created", "response": {"id": tag}}
    if isinstance(step, Call):
        namespace, _, name = step.tool.rpartition(".")
        item = {"call_id": tag, "name": name, "namespace": namespace or None}
        if "script" in step.input:
            item |= {"type": "custom_tool_call", "input": step.input["script"]}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(step.input)}
    else:
        item = {"type": "message", "id": f"msg_{tag}", "role": "assistant", "content": []}
        yield {"type": "response.output_item.added", "item": item}
        yield from ({"type": "response.output_text.delta", "delta": word} for word in re.findall(r"\S+\s*", step))
        item = item | {"content": [{"type": "output_text", "text": step}]}
    yield {"type": "response.output_item.done", "item": item}
    usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
    yield {"type": "response.completed", "response": {"id": tag, "usage": usage}}
