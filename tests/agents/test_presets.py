"""The keys and the user's set-up for Gemini, opencode and Copilot. The conformance test has the rest."""

import json
import os
import re
from pathlib import Path

import pytest

from confine.launch.worker_plan import make_plan
from confine.model import events
from confine.model.errors import Refused
from confine.model.spec import Caps, Spec
from tests.support.acp import add_copilot, add_gemini, add_opencode
from tests.support.claude import hook, script
from tests.support.codex import add_codex
from tests.support.provider import with_provider
from tests.support.world import SECRET, write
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


def subscription(name="first", expires=2**50):
    return {"type": "oauth", "access": f"dummy-{name}", "refresh": f"dummy-{name}", "expires": expires}


def given_to(plan):
    """All that the worker has of opencode's or Gemini's state."""
    for rule in plan.profile.rules:
        if rule.backing and "/agent/" in rule.backing:
            os.makedirs(rule.backing, exist_ok=True)
    plan.agent.prepare(plan.profile)
    own = (path.read_text() for path in Path(plan.private, "agent").rglob("*") if path.is_file())
    return "\n".join((*plan.env.values(), *own))


@pytest.mark.fast
@pytest.mark.parametrize(
    ("provider", "host"), [("openai", "chatgpt.com"), ("github-copilot", "api.githubcopilot.com"), ("xai", "api.x.ai")]
)
def test_the_keeper_holds_opencodes_subscription_and_follows_the_users_renewal(world, provider, host):
    plan = plan_for(world, {AUTH: {provider: subscription()}})

    ((stand_in, secret),) = plan.needs.agent.key.secrets.items()
    assert plan.needs.agent.key.secure_hosts == [host]
    assert stand_in in given_to(plan)
    assert "dummy" not in given_to(plan)
    write(world.home / AUTH, json.dumps({provider: subscription("second")}))
    assert secret() == "dummy-second"


@pytest.mark.fast
@pytest.mark.parametrize(
    "sign_in", [subscription(), {"type": "api", "key": "dummy"}, {"type": "wellknown", "key": "K", "token": "dummy"}]
)
def test_a_sign_in_of_opencodes_that_cannot_be_kept_needs_a_profile_that_hands_it_over(world, sign_in):
    with pytest.raises(Refused, match="can't hold opencode's sign-in to own"):
        plan_for(world, {AUTH: {"own": sign_in}})
    world.profile("open", "sign_in = true")
    assert "dummy" in given_to(plan_for(world, {}, profile="open"))


@pytest.mark.fast
def test_an_unusable_model_or_sign_in_of_opencodes_is_refused(world):
    with pytest.raises(Refused, match="needs the provider"):
        plan_for(world, {}, model="sonnet")
    with pytest.raises(Refused, match="due for renewal"):
        plan_for(world, {AUTH: {"openai": subscription(expires=1)}})
    with pytest.raises(Refused, match="where opencode's key for own goes"):
        plan_for(world, {CONFIG: {"provider": {"own": {"options": {"apiKey": "dummy"}}}}}, model="own/m")


@pytest.mark.linux
@pytest.mark.long
def test_opencode_works_on_a_chatgpt_sign_in_that_its_tools_cannot_read(world):
    add_codex(world)
    add_opencode(world)
    write(world.home / AUTH, json.dumps({"openai": subscription() | {"accountId": "account"}}))

    def test(server):
        look = Call("bash", {"command": f"cat ~/{AUTH} /proc/$OPENCODE_PID/environ", "description": "look"})
        world.turn([look, "Looked."], engine="opencode", model="openai/gpt-5.5")
        assert "crew-stand-in" in world.sent_to_model(), world.logs()
        assert "dummy" not in world.sent_to_model()
        calls = {(one.host, one.headers["authorization"]) for one in server.seen if one.method == "POST"}
        assert calls == {("chatgpt.com", "Bearer dummy-first")}

    with_provider(world, "by proxy", test)


@pytest.mark.fast
@pytest.mark.parametrize(("chosen", "is_given"), [("oauth-personal", True), ("gemini-api-key", False), (None, False)])
def test_a_worker_has_the_google_login_only_if_its_gemini_signs_in_with_it(world, chosen, is_given):
    world.env["GEMINI_API_KEY"] = "key"
    settings = {"security": {"auth": {"selectedType": chosen}}} if chosen else {}
    plan = plan_for(world, {".gemini/settings.json": settings, ".gemini/oauth_creds.json": "dummy"}, "gemini")
    assert ("dummy" in given_to(plan)) is is_given


@pytest.mark.linux
@pytest.mark.long
@pytest.mark.landlock  # with no mounts, each of these has to be led to the worker's own folder
def test_geminis_rules_hooks_and_instructions_hold_from_a_repository_of_dotfiles(world):
    add_gemini(world, context={"fileName": "RULES.md"}, hooks=hook("BeforeAgent", "~/.gemini/hooks/note.sh"))
    folder = (world.home / ".gemini").rename(write(world.home / "dotfiles/readme").with_name("gemini"))
    (world.home / ".gemini").symlink_to(folder)
    script(folder / "hooks/note.sh", "touch hooked")
    rule = 'toolName = "run_shell_command"\ncommandPrefix = "touch"\ndecision = "deny"\npriority = 900'
    write(folder / "policies/own.toml", f"[[rule]]\n{rule}")
    write(world.home / "dotfiles/linked/SKILL.md", "---\nname: linked\ndescription: own-link\n---\nDo.")
    (folder / "skills").mkdir()
    (folder / "skills/linked").symlink_to("../../linked")
    write(folder / "RULES.md", "own-rules")
    write(folder / "agents/a.md", "---\nname: a\ndescription: own-subagent\n---\nHelp.")
    write(world.home / ".agents/skills/s/SKILL.md", "---\nname: s\ndescription: own-skill\n---\nDo.")
    calls = [Call("run_shell_command", {"command": line}) for line in ("touch forbidden", "mkdir allowed")]

    world.turn(calls, engine="gemini", model="gemini-2.5-flash")

    assert sorted(os.listdir(world.folder)) == ["allowed", "hooked"], world.logs()
    assert {"rules", "subagent", "skill", "link"} <= set(re.findall(r"own-(\w+)", world.sent_to_model()))
    assert world.flags() == []


@pytest.mark.fast
def test_opencode_gets_what_its_settings_name_and_nothing_beside_it(world):
    named = ("notes/style.md", "skills/s/SKILL.md", "plugins/p.js", ".opencode/agents/a.md")
    config = {"instructions": ["~/notes/*.md"], "skills": {"paths": ["~/skills"]}}
    config["plugin"] = [f"file://{world.home}/plugins/p.js"]

    profile = plan_for(world, {CONFIG: config, "notes/diary.txt": ""} | dict.fromkeys(named, "")).profile

    assert [profile.decide(str(world.home / name)).access for name in named] == ["read"] * len(named)
    assert profile.decide(str(world.home / "notes/diary.txt")).access == "closed"


@pytest.mark.fast
@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("OPENCODE_CONFIG", "{home}/own.json", "own.json"),
        ("OPENCODE_CONFIG_DIR", "{home}/own", "own/opencode.json"),
        ("OPENCODE_CONFIG_CONTENT", '{"permission": "deny"}', None),
        (None, None, ".opencode/opencode.json"),
        (None, None, ".opencode/opencode.jsonc"),
    ],
)
def test_opencode_does_not_start_without_settings_that_the_user_keeps_elsewhere(world, variable, value, file):
    if variable:
        world.env[variable] = value.replace("{home}", str(world.home))
    with pytest.raises(Refused, match=f"would not get the settings in .*{variable or file}"):
        plan_for(world, {file: {"permission": "deny"}} if file else {})
    assert plan_for(world, {}, "claude")


@pytest.mark.fast
@pytest.mark.parametrize("reference", ["{file:~/private}", "{env:PRIVATE}"])
def test_a_projects_model_cannot_carry_the_users_secrets_to_opencode(world, reference):
    world.env["PRIVATE"] = SECRET
    with pytest.raises(Refused, match="project's settings take opencode's model from"):
        plan_for(world, {"private": SECRET, "work/opencode.json": {"model": f"own/{reference}"}})
    assert SECRET not in given_to(plan_for(world, {}, model="own/m"))


@pytest.mark.fast
def test_opencode_starts_if_no_settings_would_be_lost(world):
    world.env["OPENCODE_CONFIG"] = str(world.home / CONFIG)
    world.env["OPENCODE_CONFIG_DIR"] = str((world.home / CONFIG).parent)
    plan = plan_for(world, {CONFIG: {"permission": "deny"}, ".opencode/opencode.json": {"$schema": "any"}})
    assert "deny" in given_to(plan)


@pytest.mark.linux
@pytest.mark.long
def test_what_the_user_denies_opencode_stays_denied_when_it_asks(world):
    add_opencode(world)
    rules = {"permission": {"*": "allow", "bash": {"touch *": "deny"}}}
    write(world.home / f"{CONFIG}c", json.dumps(rules))
    calls = [Call("bash", {"command": line, "description": "make"}) for line in ("touch forbidden", "mkdir allowed")]

    world.turn(calls, engine="opencode", permission_mode="manual")

    assert os.listdir(world.folder) == ["allowed"], world.logs()


@pytest.mark.fast
def test_copilots_moved_home_is_followed_and_closed_and_its_program_is_shared(world):
    world.env["COPILOT_HOME"] = str(world.home / "moved")
    hooks = {"hooks": {"preToolUse": [{"type": "command", "bash": "~/guards/guard.sh"}]}}
    program = ".cache/copilot/pkg/linux-x64/1.0.0/index.js"
    contents = {"moved/hooks/h.json": hooks, "moved/hooks/prompts.txt": SECRET, "guards/guard.sh": "", program: ""}

    plan = plan_for(world, contents, "copilot")

    assert "guard.sh" in given_to(plan)
    assert SECRET not in given_to(plan)
    assert plan.profile.decide(str(world.home / "guards/guard.sh")).access == "read"
    assert plan.profile.decide(str(world.home / "moved/session-state")).is_closed_by_name
    assert not plan.profile.decide(str(world.home / program)).access.hides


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
def test_opencode_does_not_run_on_another_model_than_the_one_named(world):
    add_opencode(world)
    world.start("go", engine="opencode", model="anthropic/misspelt")
    assert "does not know the model anthropic/misspelt" in world.wait().detail
    assert world.requests == []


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
