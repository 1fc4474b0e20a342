"""Variables pass by exact name and without passwords, from the shell and from each agent's settings."""

import base64
import json
import os

import pytest

from confine.launch.worker_plan import make_plan
from confine.model import events
from confine.model.profile_spec import BUILT_IN, ProfileSpec
from confine.model.spec import Spec
from confine.policy.given.environment import withheld_variables, worker_environment
from confine.policy.needs import AgentNeeds
from tests.support.claude import settings, subscribe
from tests.support.codex import add_codex
from tests.support.http_server import Handler, serving
from tests.support.tls import serving_as
from tests.support.world import need, write
from tui.demo.model import Call, bash

on_each_back_end = pytest.mark.usefixtures("each_back_end")
PREFIXES = ("ANTHROPIC", "PIP", "UV_PYTHON", "NVM", "RUSTUP", "LC", "DISABLE", "CLAUDE_CODE_MAX", "GIT_AUTHOR", "AWS")
LOOK_ALIKES = {f"{prefix}_OTHER": "MADEUP" for prefix in (*PREFIXES, "GEMINI", "GOOGLE", "OPENAI", "CODEX_OSS")}
LOGIN = "Basic " + base64.b64encode(b"me:MADEUP").decode()


def printed(world, name="w"):
    return "".join(result.text for result in world.events(events.ToolResult, name))


@pytest.mark.fast
@pytest.mark.parametrize(
    ("name", "value", "passed"),
    [
        ("PIP_INDEX_URL", "https://me:word@host.test/simple", "https://host.test/simple"),
        ("PIP_INDEX_URL", "https://token@host.test:8443", "https://host.test:8443"),
        ("PIP_INDEX_URL", "https://me@corp.test:w@rd@host.test/a@b", "https://host.test/a@b"),
        ("PIP_INDEX_URL", "https://me:wo/r,d@host.test/simple", "https://host.test/simple"),
        ("PIP_INDEX_URL", "https://host.test/simple?sig=word", "https://host.test/simple"),
        ("PIP_EXTRA_INDEX_URL", "https://a:b@one.test https://c:d@two.test", "https://one.test https://two.test"),
        ("GOPROXY", "https://a:b@one.test|https://c:d@two.test,direct", "https://one.test|https://two.test,direct"),
        ("UV_INDEX", "own=https://me:word@[::1]:80/x", "own=https://[::1]:80/x"),
        ("npm_config_registry", "https://host.test/@scope/", "https://host.test/@scope/"),
        ("https_proxy", "me:word@host.test:3128", "host.test:3128"),
        ("ALL_PROXY", "socks5://me:word@host.test", "socks5://host.test"),
        ("MAVEN_OPTS", "-Xmx1g -Dhttps.proxyPassword=word", "-Xmx1g "),
        ("GIT_AUTHOR_EMAIL", "me@host.test", "me@host.test"),
    ],
)
def test_a_value_loses_its_login_unless_the_profile_names_it(name, value, passed):
    assert worker_environment({name: value}, BUILT_IN["default"], "w", AgentNeeds())[name] == passed
    assert worker_environment({name: value}, ProfileSpec("p", pass_env=(name,)), "w", AgentNeeds())[name] == value


@pytest.mark.fast
def test_what_was_withheld_is_listed():
    env = {"NPM_TOKEN": "a", "PIP_INDEX_URL": "https://a:b@host.test", "DATABASE_URL": "postgres://a:b@host.test"}
    env |= {"EDITOR": "vi", "SSH_AUTH_SOCK": "/s", "EMPTY_TOKEN": "", "GOPROXY": "direct", "KEPT_KEY": "real"}
    agent = AgentNeeds(sets={"KEPT_KEY": "stand-in"}, from_settings={"HOOK_SECRET": "a"})
    names = withheld_variables(env, BUILT_IN["default"], agent)
    assert names == ["DATABASE_URL", "HOOK_SECRET", "NPM_TOKEN", "PIP_INDEX_URL"]
    assert withheld_variables(env, ProfileSpec("p", pass_env=tuple(names)), agent) == []


@pytest.mark.fast
@pytest.mark.parametrize("engine", ["claude", "command", "codex", "acp"])
def test_no_engine_gets_a_variable_for_how_its_name_begins(world, engine):
    toolchains = dict.fromkeys(("NVM_DIR", "SDKMAN_DIR", "MISE_DATA_DIR", "HOMEBREW_PREFIX", "UV_TOOL_DIR"), "/none")
    world.env |= LOOK_ALIKES | toolchains | {"CLAUDE_CODE_USE_BEDROCK": "1", "OPENAI_API_KEY": "dummy"}
    env = make_plan(world.places, Spec(name="w", folder=str(world.folder), engine=engine, agent="gemini")).env
    assert "MADEUP" not in env.values()
    assert toolchains.items() <= env.items()


@pytest.mark.fast
@pytest.mark.parametrize(
    ("engine", "profile", "is_given"), [("claude", "", True), ("command", "", False), ("command", "p", True)]
)
def test_claudes_other_sign_ins_go_only_where_the_stored_one_does(world, engine, profile, is_given):
    world.profile("p", "sign_in = true")
    sign_ins = dict.fromkeys(("CLAUDE_CODE_OAUTH_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), "MADEUP")
    world.env |= sign_ins | {"CLAUDE_CODE_USE_BEDROCK": "1"}
    spec = Spec(name="w", folder=str(world.folder), engine=engine, profile=profile or "default")
    assert [name in make_plan(world.places, spec).env for name in sign_ins] == [is_given] * 3


@on_each_back_end
@pytest.mark.parametrize("is_named", [False, True])
def test_claudes_shell_does_not_inherit_what_it_signs_in_with(world, is_named):
    del world.env["ANTHROPIC_API_KEY"]
    world.env |= {"CLAUDE_CODE_OAUTH_TOKEN": "MADEUP-token", "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: MADEUP-header"}
    world.profile("p", 'pass_env = "ANTHROPIC_CUSTOM_HEADERS"')
    world.turn([bash("env"), "Done."], profile="p" if is_named else "default")
    assert world.model.keys == {"Bearer MADEUP-token"}
    assert "MADEUP-token" not in printed(world)
    assert ("MADEUP-header" in printed(world)) is is_named


@on_each_back_end
@pytest.mark.parametrize(
    "place", [".claude/settings.json", "dotfiles/settings.json", "work/.claude/settings.local.json"]
)
def test_a_key_in_claudes_settings_stays_in_the_keeper_and_other_secrets_stay_out(world, place):
    world.repository(**{".gitignore": "settings.local.json"})
    env = {"ANTHROPIC_API_KEY": "MADEUP-key", "ANTHROPIC_BASE_URL": world.env.pop("ANTHROPIC_BASE_URL")}
    env |= {"NPM_TOKEN": "MADEUP-npm", "GOPROXY": "https://me:MADEUP-go@go.test", "CLAUDE_CODE_SOME_SWITCH": "1"}
    file = write(world.home / place, json.dumps({"env": env, "model": "the-users-model"}))
    if place.startswith("dotfiles"):
        (world.config / "settings.json").symlink_to(file)
    look = 'env; cat .claude/*.json "${CLAUDE_CONFIG_DIR:-$HOME/.claude}/settings.json"; true'
    status = world.turn([bash(look), "Done."], wants_checkout=True)
    assert world.model.keys == {"MADEUP-key"}
    assert world.requests[-1]["model"] == "the-users-model"
    assert "MADEUP" not in world.sent_to_model()
    assert "GOPROXY=https://go.test\n" in printed(world)
    assert "CLAUDE_CODE_SOME_SWITCH=1" in printed(world)
    assert [warning.rpartition(" = ")[2] for warning in status.warnings] == ['["GOPROXY"]', '["NPM_TOKEN"]']

    world.profile("p", 'pass_env = "NPM_TOKEN"')
    world.turn([bash("env"), "Done."], "given", profile="p", wants_checkout=True)
    assert "NPM_TOKEN=MADEUP-npm" in printed(world, "given")


@on_each_back_end
def test_a_console_key_stays_in_the_keeper(world):
    del world.env["ANTHROPIC_API_KEY"]
    write(world.home / ".claude.json", json.dumps({"primaryApiKey": "MADEUP-key", "env": {"OLD": "MADEUP"}}))
    world.turn([bash('env; cat ~/.claude.json "$CLAUDE_CONFIG_DIR/.claude.json"; true'), "Done."])
    assert world.model.keys == {"MADEUP-key"}
    assert "MADEUP" not in world.sent_to_model()


def test_the_keeper_puts_in_the_users_own_headers(world):
    world.env["ANTHROPIC_CUSTOM_HEADERS"] = "Authorization: MADEUP-gateway"
    world.turn([bash("env; cat /proc/$PPID/environ"), "Done."])
    assert world.model.keys == {"dummy-key", "MADEUP-gateway"}
    assert "MADEUP" not in world.sent_to_model()


class GuardedProxy(Handler):
    """Wants a password, and then answers for every host itself."""

    def do_CONNECT(self):
        is_let_in = self.headers["Proxy-Authorization"] == LOGIN
        self.send_response(200 if is_let_in else 407)
        self.end_headers()
        if is_let_in:
            with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
                self.server.behind.finish_request(inner, self.client_address)

    def do_GET(self):
        self.send_response(200 if self.headers["Proxy-Authorization"] == LOGIN else 407)
        self.end_headers()


@pytest.fixture
def proxy(world):
    tls = serving_as(world, "provider.test")
    world.env |= {"ANTHROPIC_BASE_URL": "https://provider.test", "NODE_EXTRA_CA_CERTS": str(world.home / "ca.pem")}
    with serving(GuardedProxy, tls=tls, behind=world.model) as server:
        yield f"http://me:MADEUP@{server.address}"


@on_each_back_end
@pytest.mark.parametrize(("has_key", "in_settings"), [(True, False), (False, False), (False, True)])
def test_the_model_is_reached_through_a_proxy_whose_password_the_worker_never_has(world, proxy, has_key, in_settings):
    if not has_key:
        subscribe(world)
    settings(world, env={"HTTPS_PROXY": proxy} if in_settings else {})
    world.env |= {} if in_settings else {"HTTPS_PROXY": proxy}
    status = world.turn([bash("env; cat ~/.claude/settings.json /proc/$PPID/environ"), "Reached."])
    assert status.result == "Reached."
    assert status.warnings == []
    assert "MADEUP" not in world.sent_to_model()


@on_each_back_end
def test_tools_use_that_proxy_too_and_never_see_its_login(world, proxy):
    world.env["http_proxy"] = proxy
    call = f"{need('curl')} -s -o /dev/null -w '%{{http_code}} '"
    assert world.confined(f"{call} http://site.test; echo $http_proxy") == "200 http://127.0.0.1:63128\n"


@on_each_back_end
def test_codexs_copy_of_its_config_holds_no_secret(world):
    add_codex(world)
    config = f"""
        model = "m"
        model_provider = "p"
        new_service_token = "MADEUP"
        [model_providers.p]
        name = "p"
        base_url = "http://127.0.0.1:{world.model.server_port}/v1"
        http_headers = {{ Authorization = "MADEUP-header" }}
        env_http_headers = {{ X-Api-Key = "GATEWAY" }}
        [shell_environment_policy]
        set = {{ DEPLOY = "MADEUP", GOFLAGS = "-mod=mod" }}
        [otel.exporter.otlp-http]
        endpoint = "http://127.0.0.1:9"
        protocol = "json"
        headers = {{ x-team = "MADEUP" }}
    """
    write(world.home / ".codex/config.toml", config)
    world.env["GATEWAY"] = "MADEUP-variable"
    status = world.turn([bash('env; cat "$CODEX_HOME/config.toml"'), "Done."], engine="codex")
    assert world.model.keys == {"MADEUP-header", "MADEUP-variable"}
    assert "MADEUP" not in world.sent_to_model()
    assert "GOFLAGS=-mod=mod" in printed(world)
    assert 'pass_env = ["DEPLOY"]' in status.warnings[0]


@on_each_back_end
def test_geminis_key_stays_in_the_keeper_and_its_shell_sees_no_other_secret(world, gemini):
    del world.env["GEMINI_API_KEY"]
    write(world.home / ".gemini/.env", 'export GEMINI_API_KEY="MADEUP-key"\nOTHER=MADEUP\n')
    world.env["GOOGLE_CLOUD_ACCESS_TOKEN"] = "MADEUP-cloud"
    look = "env; cat ~/.gemini/.env; git config commit.gpgSign | sed s/^/signs=/"
    assert world.turn([Call("run_shell_command", {"command": look}), "Done."], **gemini).result == "Done."
    assert world.model.keys == {"MADEUP-key"}
    assert "signs=false" in world.sent_to_model()
    assert "MADEUP" not in world.sent_to_model()


@pytest.mark.fast
def test_an_unknown_agent_gets_no_key_and_the_start_says_how_to_give_one(world):
    world.env["OPENAI_API_KEY"] = "MADEUP"
    plan = make_plan(world.places, Spec(name="w", folder=str(world.folder), engine="acp", agent=os.devnull))
    assert "OPENAI_API_KEY" not in plan.env
    assert "pass_env" in next(iter(plan.agent.warnings(plan.profile, plan.env)))
