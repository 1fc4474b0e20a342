"""Where opencode's and Copilot's keys come from, and where they go. The conformance test has the rest."""

import json

import pytest

from confine.launch.worker_plan import make_plan
from confine.model import events
from confine.model.errors import Refused
from confine.model.spec import Caps, Spec
from tests.support.acp import add_copilot, add_opencode
from tests.support.provider import with_provider
from tests.support.world import write
from tui.demo.model import Call

CONFIG, AUTH = ".config/opencode/opencode.json", ".local/share/opencode/auth.json"
GATEWAY = "https://gateway.test/v1"


def plan_for(world, contents, engine="opencode", **fields):
    for name, content in contents.items():
        write(world.home / name, content if isinstance(content, str) else json.dumps(content))
    return make_plan(world.places, Spec(name="w", folder=str(world.folder), engine=engine, **fields))


def gateway(key, **more):
    return {"model": "own/m", "provider": {"own": {"options": {"baseURL": GATEWAY, "apiKey": key, **more}}}}


@pytest.mark.fast
@pytest.mark.parametrize(
    ("contents", "url"),
    [
        ({CONFIG: gateway("dummy-right", headers={"X-Team": "dummy-header"})}, GATEWAY),
        ({CONFIG: gateway("{env:OPENROUTER_API_KEY}")}, GATEWAY),
        ({CONFIG: gateway("{file:~/key}"), "key": "dummy-right\n"}, GATEWAY),
        (
            {CONFIG: gateway("dummy-wrong"), "work/opencode.json": {"model": "openrouter/m"}},
            "https://openrouter.ai/api/v1",
        ),
        (
            {
                AUTH: {name: {"type": "api", "key": key} for name, key in (("xai", "dummy-x"), ("zai", "dummy-right"))},
                ".local/state/opencode/model.json": {"recent": [{"providerID": "zai", "modelID": "m"}]},
                ".cache/opencode/models.json": {"zai": {"api": GATEWAY}},
            },
            GATEWAY,
        ),
    ],
)
def test_opencodes_key_is_that_of_its_models_provider(world, contents, url):
    world.env["OPENROUTER_API_KEY"] = "dummy-right"

    plan = plan_for(world, contents)

    ((stand_in, secret),) = plan.needs.agent.key.secrets.items()
    assert (plan.needs.agent.key.url, secret()) == (url, "dummy-right")
    assert stand_in in plan.env["OPENCODE_CONFIG_CONTENT"]
    assert "dummy" not in repr((plan.env, plan.agent._settings))
    assert plan.profile.decide(str(world.home / "key")).access != "read"


@pytest.mark.fast
def test_a_sign_in_of_opencodes_that_cannot_be_kept_is_named_or_refused(world):
    plan = plan_for(world, {AUTH: {"openai": {"type": "oauth", "access": "dummy"}}})
    assert plan.needs.agent.key is None
    assert "the worker can read it" in " ".join(plan.agent.warnings(plan.profile, plan.env))
    with pytest.raises(Refused, match="where opencode's key for own goes"):
        plan_for(world, {CONFIG: {"provider": {"own": {"options": {"apiKey": "dummy"}}}}}, model="own/m")


@pytest.mark.fast
def test_only_a_cap_on_time_holds_opencode(world):
    assert plan_for(world, {}, caps=Caps(seconds=60, tokens=1000)).command[:2] == ["opencode", "acp"]
    with pytest.raises(Refused, match="can't count this agent during a turn"):
        plan_for(world, {}, caps=Caps(tokens=1000))


@pytest.mark.fast
def test_opencodes_conversations_are_closed_where_xdg_has_moved_them(world):
    world.env["XDG_DATA_HOME"] = str(world.home / "data")
    database = write(world.home / "data/opencode/opencode.db")
    assert plan_for(world, {}, "claude").profile.decide(str(database)).access == "closed"
    assert plan_for(world, {}).profile.decide(str(database)).access == "private"


@pytest.mark.linux
@pytest.mark.long
def test_opencode_follows_the_users_files_and_its_server_wants_a_password(world):
    add_opencode(world)
    write(world.config / "CLAUDE.md", "The user's own rule.")
    url = 'localhost:$(grep -ao "port=[0-9]*" /proc/$OPENCODE_PID/cmdline | cut -d= -f2)/session'
    ask = f"curl -so /dev/null -w '%{{http_code}} ' {url}"
    line = f"{ask}; {ask} -u opencode:$OPENCODE_SERVER_PASSWORD"

    world.turn([Call("bash", {"command": line, "description": "ask"})], engine="opencode", profile="strict")

    assert world.events(events.ToolResult)[0].text.split() == ["401", "200"]
    assert "The user's own rule." in world.sent_to_model()


@pytest.mark.linux
@pytest.mark.long
def test_copilots_github_token_opens_the_model_and_nothing_else(world):
    add_copilot(world)
    del world.env["COPILOT_PROVIDER_BASE_URL"], world.env["COPILOT_PROVIDER_API_KEY"]
    plan = plan_for(world, {}, "copilot")
    assert "gh auth token" in " ".join(plan.agent.warnings(plan.profile, plan.env))
    world.env["GH_TOKEN"] = "gho_dummy"
    api = "https://api.individual.githubcopilot.com"
    abilities = {"type": "chat", "family": "claude", "supports": {"streaming": True, "tool_calls": True}, "limits": {}}
    model = {"id": "claude-sonnet-4.5", "name": "m", "capabilities": abilities, "supported_endpoints": ["/v1/messages"]}
    token = "$(grep -aoh 'gho_[a-z0-9-]*' /proc/[0-9]*/environ | head -1)"
    line = f'curl -s -H "Authorization: Bearer {token}" https://api.github.com/user/repos {api}/mcp {api}/models'

    def test(server):
        server.answers["/copilot_internal/user"] = {"login": "u", "chat_enabled": True, "endpoints": {"api": api}}
        server.answers["/models"] = {"data": [model | {"model_picker_enabled": True}]}
        steps = [Call("bash", {"command": line, "description": "ask"}), "Asked."]
        assert world.turn(steps, engine="copilot", model=model["id"]).result == "Asked.", world.logs()
        sent = [one.headers["authorization"] for one in server.seen if "curl" in one.headers.get("user-agent", "")]
        assert ["dummy" in value for value in sent] == [False, False, True]
        assert all("dummy" in one.headers["authorization"] for one in server.seen if one.target == "/v1/messages")

    with_provider(world, "by proxy", test)
