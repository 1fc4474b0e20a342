"""Real Codex in a world, on a scripted stand-in for the Responses API."""

import base64
import json
import re
import time
import uuid

from tests.support.world import PROJECT, write
from tui.demo.model import Call, Thought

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
    _answer_codex(world)
    world.model.RequestHandlerClass = type("Handler", (world.model.RequestHandlerClass,), {"do_GET": _no_websockets})


def with_default_model(world):
    add_codex(world)
    config = world.home / ".codex/config.toml"
    write(config, config.read_text().replace('model = "scripted"', ""))


def _no_websockets(handler):
    """After any other status, Codex tries several times before it goes over to plain calls."""
    handler.send_error(426 if handler.headers["Upgrade"] else 404)


def _answer_codex(world):
    for_claude = world.model.answer

    def answer(path, request):
        if not path.partition("?")[0].endswith("/responses"):
            return for_claude(path, request)
        has_tools = request.get("tools") or request["input"][0].get("type") == "additional_tools"
        step = world.model.choose(list(turns_of(request))) if has_tools else "Done."
        step = _exec(step.input["command"]) if isinstance(step, Call) and step.tool == "Bash" else step
        placed = {"output_index": 0, "item_id": "item"}  # opencode insists on these
        return step if isinstance(step, int) else (placed | event for event in stream(step))

    world.model.answer = answer


def sign_in_to_chatgpt(world, name="first", seconds_left=400000):
    """The token ends in `name`, and starts with dummy-codex. Returns the file."""
    account = {"chatgpt_plan_type": "enterprise", "chatgpt_account_id": "account", "chatgpt_user_id": "user"}
    claims = {"exp": int(time.time()) + seconds_left, "https://api.openai.com/auth": account}
    token = f"dummy-codex.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.{name}"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy-codex-refresh", "account_id": "account"}
    stored = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": time.strftime("%FT%TZ", time.gmtime())}
    config = world.home / ".codex/config.toml"
    if "[features]" not in config.read_text():  # the scripted model can't read zstd
        write(config, f"{config.read_text()}\n[features]\nenable_request_compression = false\n")
    return write(world.home / ".codex/auth.json", json.dumps(stored))


def turns_of(request):
    for item in request["input"]:
        if item.get("role") == "user":
            yield False, "\n".join(part.get("text", "") for part in item["content"])
        elif item.get("role") == "assistant" or item.get("type") in ("function_call", "custom_tool_call"):
            yield True, ""


def stream(step):
    tag = uuid.uuid4().hex
    yield {"type": "response.created", "response": {"id": tag}}
    if isinstance(step, list) and isinstance(step[0], Thought):
        summary = [{"type": "summary_text", "text": step[0].text}]
        yield {"type": "response.output_item.done", "item": {"type": "reasoning", "id": "rs", "summary": summary}}
        step = step[1]
    if isinstance(step, Call):
        namespace, _, name = step.tool.rpartition(".")
        item = {"call_id": tag, "name": name, "namespace": namespace or None}
        if "script" in step.input:
            item |= {"type": "custom_tool_call", "input": step.input["script"]}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(step.input), "id": tag, "status": "completed"}
    else:
        item = {"type": "message", "id": f"msg_{tag}", "role": "assistant", "content": []}
        yield {"type": "response.output_item.added", "item": item}
        yield from ({"type": "response.output_text.delta", "delta": word} for word in re.findall(r"\S+\s*", step))
        item = item | {"content": [{"type": "output_text", "text": step}]}
    yield {"type": "response.output_item.done", "item": item}
    usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
    yield {"type": "response.completed", "response": {"id": tag, "usage": usage}}
