"""A worker whose key is kept makes the calls that the plain agent makes. Each server is the test's own."""

import json
import re
import uuid
from contextlib import suppress

import pytest

from confine import files
from tests.support.claude import subscribe
from tests.support.codex import add_codex, sign_in_to_chatgpt
from tests.support.provider import with_provider
from tests.support.world import until, write
from tui.demo.model import bash

pytestmark = pytest.mark.usefixtures("each_back_end")
each_way = pytest.mark.parametrize("way", ["directly", "by proxy"])
COMPARED = (
    "authorization", "x-api-key", "x-goog-api-key", "x-gateway", "anthropic-beta", "chatgpt-account-id", "upgrade",
    "openai-organization", "x-openai-account-routing-override",
)  # fmt: skip
CLAUDE = (
    "claude", "-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose",
    "--include-partial-messages", "--permission-mode", "bypassPermissions",
)  # fmt: skip
LATE = re.compile("event_logging|metrics_enabled|directory/server-urls|analytics-events")
"""These are made on a timer or at the end, so a short run may go without them."""
POLICY = {"uuid": str(uuid.uuid4()), "checksum": "sha256:1", "settings": {"permissions": {"deny": ["Bash(touch:*)"]}}}


def calls(server):
    return {
        (one.method, one.host, one.target, *((name, one.headers[name]) for name in COMPARED if name in one.headers))
        for one in server.seen
        if not LATE.search(one.target)
    }


def compare(world, server, command, steps, **fields):
    """Runs the plain agent and then a worker. Gives the calls that both made."""
    world.model.scripts["task for w"] = steps
    before = {*world.home.glob(".claude*"), *world.config.iterdir()}
    message = {"type": "user", "message": {"role": "user", "content": "task for w"}}
    done = world.run(*command, input=json.dumps(message)) if command == CLAUDE else world.run(*command, "task for w")
    assert done.returncode == 0, done.stdout + done.stderr
    for path in {*world.home.glob(".claude*"), *world.config.iterdir()} - before:  # what it keeps would save calls
        files.remove(str(path))
    plain = calls(server)
    server.seen.clear()
    assert world.turn(steps, **fields).result == steps[-1], world.logs()
    with suppress(AssertionError):  # some are made in the background, and the next line says which is missing
        until(lambda: calls(server) >= plain, 20)
    assert calls(server) == plain, f"only plain: {plain - calls(server)}\nonly the worker: {calls(server) - plain}"
    assert "crew-stand-in" not in repr(server.seen)
    return plain


def at_anthropic(world, server):
    del world.env["ANTHROPIC_BASE_URL"], world.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
    world.env |= {"ANTHROPIC_API_KEY": "sk-ant-api03-dummy", "IS_SANDBOX": "1", "DISABLE_AUTOUPDATER": "1"}
    server.answers |= {"/api/claude_code/settings": POLICY, "/api/claude_code/policy_limits": {"restrictions": {}}}


@pytest.mark.parametrize(
    ("way", "gateway", "key"),
    [
        ("directly", False, "ANTHROPIC_API_KEY=sk-ant-api03-dummy"),
        ("by proxy", False, "ANTHROPIC_API_KEY=sk-ant-api03-dummy"),
        ("directly", True, "ANTHROPIC_API_KEY=sk-ant-api03-dummy"),
        ("by proxy", True, "ANTHROPIC_API_KEY=dummy-of-the-gateway"),
        ("by proxy", True, "ANTHROPIC_AUTH_TOKEN=dummy-of-the-gateway"),
    ],
)
def test_claude(world, way, gateway, key):
    def test(server):
        at_anthropic(world, server)
        del world.env["ANTHROPIC_API_KEY"]
        world.env |= dict([key.split("=")])
        world.env["ANTHROPIC_CUSTOM_HEADERS"] = "X-Gateway: dummy-header"
        world.env |= {"ANTHROPIC_BASE_URL": "https://gateway.test"} if gateway else {}
        for_background_calls = bash("sleep 2")
        plain = compare(world, server, CLAUDE, [bash("touch denied"), for_background_calls, "Done."])
        assert any(call[2].startswith("/v1/messages") for call in plain)
        assert (world.folder / "denied").exists() is gateway  # with a gateway, plain Claude asks for no settings

    with_provider(world, way, test)


@pytest.mark.parametrize("place", ["home/.claude/settings.json", "home/work/.claude/settings.json"])
def test_the_organisations_rule_holds_under_strict_whatever_authorities_the_settings_name(world, place):
    def test(server):
        at_anthropic(world, server)
        write(world.root / place, json.dumps({"env": {"NODE_EXTRA_CA_CERTS": str(world.home / "ca.pem")}}))
        assert world.turn([bash("touch denied"), bash("echo > ran"), "Done."], profile="strict").result == "Done."
        assert sorted(path.name for path in world.folder.glob("[a-z]*")) == ["ran"]
        assert world.flags() == []

    with_provider(world, "by proxy", test)


def test_claude_trusts_the_keeper_even_if_settings_that_crew_cannot_override_name_other_authorities(world):
    def test(server):
        at_anthropic(world, server)
        settings = {"env": {"NODE_EXTRA_CA_CERTS": str(world.home / "ca.pem")}}
        assert "Done." in world.crew("exec", "--", "claude", "--settings", json.dumps(settings), "-p", "hello").stdout

    with_provider(world, "by proxy", test)


def test_a_subscriptions_token_never_passes_the_keeper_beside_a_kept_key(world):
    def test(server):
        subscribe(world)
        at_anthropic(world, server)
        assert world.turn(["Done."]).result == "Done."
        assert "dummy-access" not in repr(server.seen)

    with_provider(world, "by proxy", test)


@each_way
@pytest.mark.parametrize("sign_in", ["key", "chatgpt"])
def test_codex(world, way, sign_in):
    def test(server):
        add_codex(world)
        features = "plugins = false\napps = false\nenable_request_compression = false"
        write(world.home / ".codex/config.toml", f'model = "scripted"\n[features]\n{features}\n')
        world.env["OPENAI_ORGANIZATION"] = "the-organisation"
        if sign_in == "chatgpt":
            sign_in_to_chatgpt(world)
        else:
            write(world.home / ".codex/auth.json", json.dumps({"OPENAI_API_KEY": "dummy-codex-key"}))
        command = ("codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox")
        plain = compare(world, server, command, [bash("true"), "Done."], engine="codex")
        hosts = {call[1] for call in plain if call[2].endswith("/responses")}
        assert hosts == {"us.chatgpt.com" if sign_in == "chatgpt" else "api.openai.com"}
        assert world.flags() == []

    with_provider(world, way, test)


def test_the_chatgpt_token_does_not_open_the_users_conversations(world):
    def test(server):
        add_codex(world)
        write(world.home / ".codex/config.toml", 'model = "scripted"\n')
        sign_in_to_chatgpt(world)
        token = """$(grep -o '"access_token":"[^"]*' "$CODEX_HOME/auth.json" | cut -d'"' -f4)"""
        urls = "https://chatgpt.com/backend-api/conversations https://chatgpt.com/backend-api/wham/usage?curl"
        world.turn([bash(f'curl -H "Authorization: Bearer {token}" {urls}'), "Done."], engine="codex", profile="strict")
        sent = [one.headers["authorization"] for one in server.seen if "curl" in one.headers.get("user-agent", "")]
        assert ["dummy-codex" in value for value in sent] == [False, True]
        assert world.flags() == []

    with_provider(world, "by proxy", test)


@each_way
def test_gemini(world, gemini, way):
    def test(server):
        del world.env["GOOGLE_GEMINI_BASE_URL"]
        command = (gemini["agent"].split()[0], "--model", "gemini-2.5-flash", "-p")
        plain = compare(world, server, command, ["Done."], **gemini)
        assert {call[1] for call in plain} == {"generativelanguage.googleapis.com"}

    with_provider(world, way, test)
