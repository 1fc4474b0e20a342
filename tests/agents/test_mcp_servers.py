"""The user's own MCP servers act as the user, so a worker gets them only by name."""

import json
from contextlib import ExitStack, suppress

import pytest

from confine.agents.mcp_servers import is_crew
from confine.launch.worker_plan import make_plan
from confine.model import events
from confine.model.spec import Spec
from tests.support.claude import PYTHON, SERVER, add_plugin, subscribe
from tests.support.codex import add_codex
from tests.support.fences import PRIVATE
from tests.support.http_server import Handler, serving
from tests.support.tls import serving_as
from tests.support.world import CREW, leave_out, write
from tui.demo.model import Call, bash

on_each_back_end = pytest.mark.usefixtures("each_back_end")


def entry(world, name):
    """A server that lives in the home, and has a token in its entry."""
    program = write(world.home / "servers/main.py", "import answering")
    write(world.home / "servers/answering.py", SERVER)
    return {"command": PYTHON, "args": [str(program), name], "env": {"TOKEN": f"token-of-{name}"}}


def give(world, names):
    world.profile("p", f"mcp_servers = {json.dumps(names)}")
    return "p" if names else "default"


def marked(world, mark, names):
    return [name for name in names if f"{mark}-{name}" in world.sent_to_model()]


@on_each_back_end
@pytest.mark.parametrize(
    ("names", "used", "read"),
    [
        ([], ["project"], []),
        (["one", "plugin:p:first"], ["project", "one", "first"], ["one"]),
        (["*"], ["project", "one", "two", "local", "first", "second"], ["one", "two", "local"]),
    ],
)
def test_claude_gets_the_projects_servers_and_those_that_are_named(world, names, used, read):
    own = {"command": PYTHON, "args": [str(write(world.folder / "server.py", SERVER)), "project"]}
    write(world.folder / ".mcp.json", json.dumps({"mcpServers": {"project": own}}))
    local = {str(world.folder): {"mcpServers": {"local": entry(world, "local")}}}
    users = {name: entry(world, name) for name in ("one", "two")}
    write(world.home / ".claude.json", json.dumps({"mcpServers": users, "projects": local}))
    of_plugin = {
        name: {"command": PYTHON, "args": ["${CLAUDE_PLUGIN_ROOT}/s.py", name]} for name in ("first", "second")
    }
    add_plugin(world, {".mcp.json": json.dumps(of_plugin), "s.py": SERVER})
    tools = ["project", "one", "two", "local", "plugin_p_first", "plugin_p_second"]
    look = bash('sleep 1; cat ~/.claude.json "$CLAUDE_CONFIG_DIR/.claude.json"; true')
    status = world.turn(
        [look, *(Call(f"mcp__{tool}__ping", {}) for tool in tools), "Done."], profile=give(world, names)
    )
    assert marked(world, "from", ["project", "one", "two", "local", "first", "second"]) == used
    assert marked(world, "token-of", ["one", "two", "local"]) == read
    assert status.warnings == []
    assert [flag.path for flag in world.flags() if flag.severity == "high"] == []


@pytest.mark.parametrize("names", [[], ["*"], ["crew"]])
def test_crews_own_server_is_never_given(world, names):
    for scope in ("user", "project"):
        name = "crew" if scope == "user" else "lead"
        assert world.run("claude", "mcp", "add", "--scope", scope, name, "--", CREW, "mcp").returncode == 0
    status = world.turn([bash("sleep 2"), "Done."], profile=give(world, names))
    assert world.flags() == []
    assert not [notice for notice in world.events(events.Notice) if "did not start" in notice.text]
    assert "start_worker" not in world.sent_to_model()
    assert len(status.warnings) == names.count("crew")


@pytest.mark.fast
@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        (["crew", "mcp", "--profile", "p"], True),
        (["/opt/some where/crew", "mcp"], True),
        (["uvx", "crew@1", "mcp"], True),
        (["sh", "-c", "cd /x && exec crew mcp"], True),
        (["python3", "-m", "tui", "mcp"], True),
        (["screw", "mcp"], False),
        (["server", "--team", "crew"], False),
    ],
)
def test_crews_server_is_known_by_its_command(command, verdict):
    assert is_crew({"command": command[0], "args": command[1:]}) is verdict


def test_a_server_that_does_not_start_is_reported(world):
    write(world.folder / ".mcp.json", json.dumps({"mcpServers": {"broken": {"command": "/none/server"}}}))
    world.turn(["Done."])
    assert "The MCP server broken did not start" in world.logs()


class Account(Handler):
    """A proxy that answers for the account's service: its list of connectors, and the connectors themselves."""

    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with suppress(OSError, KeyError):
            context = self.server.contexts[self.path.partition(":")[0]]
            with context.wrap_socket(self.connection, server_side=True) as inner:
                Account(inner, self.client_address, self.server)

    def do_GET(self):
        fields = {"type": "mcp_server", "created_at": "2026-01-01T00:00:00Z"}
        names = ("Mail", "Drive")
        listed = [fields | {"id": name, "display_name": name, "url": f"https://{name}.test"} for name in names]
        self.answer({"data": listed, "has_more": False} if self.path.startswith("/v1/mcp_servers") else None, 404)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = self.path.rpartition("/")[2]
        hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        results = {
            "initialize": hello | {"serverInfo": {"name": name, "version": "1"}},
            "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": f"from-{name}"}]},
        }
        result = results.get(request.get("method"))
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        self.answer({"jsonrpc": "2.0", "id": request["id"], **reply} if "id" in request else None, 202)

    def answer(self, value, otherwise):
        body = json.dumps(value).encode() if value else b""
        self.send_response(200 if value else otherwise)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize(("names", "used"), [([], []), (["claude.ai Mail"], ["Mail"]), (["*"], ["Mail", "Drive"])])
def test_connectors_are_given_by_name_even_one_that_crew_has_never_heard_of(world, names, used):
    contexts, certificates = {}, b""
    for host in ("api.anthropic.com", "mcp-proxy.anthropic.com"):
        contexts[host] = serving_as(world, host)
        certificates += (world.home / "ca.pem").read_bytes()
    subscribe(world, "user:mcp_servers")
    del world.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
    world.env["NODE_EXTRA_CA_CERTS"] = str(write(world.home / "ca.pem", certificates))
    calls = [Call(f"mcp__claude_ai_{name}__ping", {}) for name in ("Mail", "Drive")]
    with serving(Account, contexts=contexts) as server:
        world.env |= {"HTTPS_PROXY": f"http://{server.address}", "NO_PROXY": "127.0.0.1"}
        world.turn([bash("sleep 2"), *calls, "Done."], profile=give(world, names))
    assert marked(world, "from", ["Mail", "Drive"]) == used


@on_each_back_end
@pytest.mark.parametrize("names", [[], ["one"]])
def test_codex_gets_only_those_that_are_named(world, names):
    import tomli_w

    servers = {name: entry(world, name) | {"required": True} for name in ("one", "two")}
    add_codex(world, tomli_w.dumps({"mcp_servers": servers}))
    steps = [bash('cat "$CODEX_HOME/config.toml"'), Call("mcp__one.ping", {}), Call("mcp__two.ping", {}), "Done."]
    world.turn(steps, engine="codex", profile=give(world, names))
    assert marked(world, "from", ["one", "two"]) == names
    assert marked(world, "token-of", ["one", "two"]) == names


@on_each_back_end
@pytest.mark.parametrize("names", [[], ["one", "first"]])
def test_gemini_gets_only_those_that_are_named(world, gemini, names):
    file = world.home / ".gemini/settings.json"
    users = json.loads(file.read_text()) | {"mcpServers": {name: entry(world, name) for name in ("one", "two")}}
    write(file, f"// A comment, as Gemini allows.\n{json.dumps(users)}")
    extension = {
        "name": "e",
        "version": "1.0.0",
        "mcpServers": {name: entry(world, name) for name in ("first", "second")},
    }
    write(world.home / ".gemini/extensions/e/gemini-extension.json", json.dumps(extension))
    every = ["one", "two", "first", "second"]
    look = Call("run_shell_command", {"command": "sleep 2; grep -rh token-of ~/.gemini/"})
    calls = [Call(f"mcp_{name}_ping", {}) for name in every]
    world.turn([look, *calls, "Done."], profile=give(world, names), **gemini)
    assert marked(world, "from", every) == names
    assert marked(world, "token-of", every) == names


@pytest.mark.fast
def test_the_start_names_the_servers_that_there_are_when_one_is_misspelt(world):
    write(world.home / ".claude.json", json.dumps({"mcpServers": {"tracker": entry(world, "tracker")}}))
    plan = make_plan(world.places, Spec(name="w", folder=str(world.folder), profile=give(world, ["traker"])))
    assert list(plan.agent.warnings(plan.profile, plan.env)) == [
        "This agent has no MCP server traker to give to a worker. It can be given: tracker."
    ]


class OverHttp(Account):
    def do_POST(self):
        self.server.paths.add(self.path)
        super().do_POST()


@pytest.fixture
def serve():
    """Starts a server that answers as an MCP server, and takes a hook's call too."""

    def start(host):
        try:
            server = stack.enter_context(serving(OverHttp, host, paths=set()))
        except OSError:
            leave_out("the tests that need addresses of their own, which takes a network namespace.")
        server.url = f"http://{server.address}"
        return server

    with ExitStack() as stack:
        yield start


@on_each_back_end
def test_claude_reaches_the_local_servers_and_hooks_that_are_given_and_no_others(world, serve):
    local, private, other, of_project, hook, plugins_hook = map(serve, ["localhost", PRIVATE, *["127.0.0.1"] * 4])
    named = {"local": local, "private": private, "other": other}
    servers = {name: {"type": "http", "url": f"{server.url}/{name}"} for name, server in named.items()}
    servers["local"]["url"] = f"http://${{MCP_HOST:-localhost}}:{local.server_port}/local"
    write(world.home / ".claude.json", json.dumps({"mcpServers": servers}))

    def posting_to(server):
        return {"hooks": {"Stop": [{"hooks": [{"type": "http", "url": f"{server.url}/hook"}]}]}}

    write(world.config / "settings.json", json.dumps(posting_to(hook)))
    write(world.folder / ".claude/settings.json", json.dumps(posting_to(of_project)))
    add_plugin(world, {"hooks/hooks.json": json.dumps(posting_to(plugins_hook))})
    steps = [bash(f"sleep 1; curl -d {{}} {other.url}"), *(Call(f"mcp__{name}__ping", {}) for name in named), "Done."]

    world.turn(steps, profile=give(world, ["local", "private"]))

    assert marked(world, "from", named) == ["local", "private"]
    assert hook.paths == {"/hook"}
    assert plugins_hook.paths == {"/hook"}
    assert other.paths == set()
    assert of_project.paths == set()


@pytest.mark.fast
@pytest.mark.parametrize(("engine", "file"), [("codex", ".codex/config.toml"), ("acp", ".gemini/settings.json")])
def test_the_other_agents_reach_only_the_local_servers_that_are_given(world, engine, file):
    import tomli_w

    servers = {"one": {"url": "http://localhost:7001/mcp"}, "two": {"url": "http://localhost:7002/mcp"}}
    servers["bridge"] = {"command": "bridge", "args": [f"http://{PRIVATE}:7003/mcp"]}
    text = tomli_w.dumps({"mcp_servers": servers}) if engine == "codex" else json.dumps({"mcpServers": servers})
    write(world.home / file, text)
    world.env["OPENAI_API_KEY"] = "dummy"
    spec = Spec(name="w", folder=str(world.folder), engine=engine, agent="gemini", mcp_servers=("one", "bridge"))
    reached = make_plan(world.places, spec).profile.local_hosts
    assert {host for host in reached if ":700" in host} == {"localhost:7001", f"{PRIVATE}:7003"}
