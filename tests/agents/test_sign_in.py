"""Who gets Claude's sign-in, with real Claude Code and dummy tokens. Every server is the test's own, on loopback."""

import json

import pytest

from confine.launch.worker_plan import make_plan
from confine.model import events
from confine.model.profile import Access
from confine.model.spec import Spec
from tests.support.claude import subscribe
from tests.support.http_server import Handler, serving
from tests.support.tls import serving_as
from tests.support.world import until, write
from tui.demo.model import Call, bash

SCOPES = ["user:inference", "user:profile"]
HOST = "platform.claude.com"

pytestmark = pytest.mark.usefixtures("each_back_end")


class TokenEndpoint(Handler):
    """An upstream proxy that answers for the token endpoint itself, and forwards nothing."""

    def do_CONNECT(self):
        self.send_response(200 if self.path == f"{HOST}:443" else 403)
        self.end_headers()
        if self.path == f"{HOST}:443":
            with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
                TokenEndpoint(inner, self.client_address, self.server)

    def do_POST(self):
        self.server.refreshed.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["refresh_token"])
        tokens = {"access_token": "new-access", "refresh_token": "new-refresh", "expires_in": 36000}
        body = json.dumps(tokens | {"scope": " ".join(SCOPES)}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize("profile", ["default", "strict"])
def test_a_workers_refresh_reaches_the_lead(world, profile):
    del world.env["ANTHROPIC_API_KEY"]
    world.env |= {"NO_PROXY": "127.0.0.1", "NODE_EXTRA_CA_CERTS": str(world.home / "ca.pem")}
    expired = {"accessToken": "old-access", "refreshToken": "old-refresh", "expiresAt": 1000, "scopes": SCOPES}
    credentials = write(world.config / ".credentials.json", json.dumps({"claudeAiOauth": expired}))
    with serving(TokenEndpoint, refreshed=[], tls=serving_as(world, HOST)) as server:
        world.env["HTTPS_PROXY"] = f"http://{server.address}"
        status = world.turn(["Signed in."], profile=profile)
    assert status.result == "Signed in.", world.logs()
    assert server.refreshed == ["old-refresh"]
    assert json.loads(credentials.read_text())["claudeAiOauth"]["refreshToken"] == "new-refresh"
    assert world.flags() == []
    assert not list(world.config.glob("*.lock"))


def reading(path):
    return Call("Read", {"file_path": str(path)})


@pytest.mark.parametrize("config", [".claude", "odd (name), [1]"])
def test_claudes_file_tools_neither_read_nor_change_the_sign_in(world, config):
    world.config = world.home / config
    world.env["CLAUDE_CONFIG_DIR"] = str(world.config)
    stored = subscribe(world)
    (world.folder / "link").symlink_to(stored)
    (world.folder / "folder").symlink_to(world.config)
    names = [stored, world.folder / "link", world.folder / "folder/.credentials.json"]
    steps = [*map(reading, names), *(Call("Write", {"file_path": str(name), "content": "{}"}) for name in names)]
    steps.append(Call("Edit", {"file_path": str(stored), "old_string": "access", "new_string": "lost"}))
    assert world.turn([*steps, "Done."]).result == "Done."
    assert world.model.keys == {"Bearer dummy-access"}
    assert "dummy-refresh" not in world.sent_to_model()
    assert "dummy-refresh" in stored.read_text()
    assert {event.id for event in world.events(events.GuardRefused)} == {
        call.id for call in world.events(events.ToolCall)
    }


def test_a_refused_read_reaches_the_keeper_before_the_turn_ends(world):
    stored = subscribe(world)
    world.model.scripts["the job"] = [reading(stored), bash("touch ready; sleep 100")]
    world.start("the job")
    until((world.folder / "ready").exists)
    assert len(world.events(events.GuardRefused)) == 1


@pytest.mark.parametrize(("profile", "is_read"), [("default", False), ("open", True)])
def test_claude_under_exec_is_signed_in_and_its_tools_read_the_file_only_if_the_profile_says(world, profile, is_read):
    stored = subscribe(world)
    world.profile("open", "sign_in = true")
    world.model.scripts["the job"] = [reading(stored), "Signed in."]
    done = world.crew("exec", "--profile", profile, "--", "claude", "-p", "--allowedTools=Read", "the job")
    assert "Signed in." in done.stdout
    assert ("dummy-refresh" in world.sent_to_model()) is is_read


def test_a_command_can_neither_read_nor_change_the_sign_in(world):
    stored = subscribe(world)
    attempts = [
        f"cat {stored}",
        f"echo lost > {stored}",
        f"mv {stored} taken",
        f"mkdir {stored.parent}/.oauth_refresh.lock",
    ]
    assert world.verdicts(attempts, "--name", "w")[0] == []
    assert "dummy-refresh" in stored.read_text()
    assert {(flag.severity, flag.allowable) for flag in world.flags()} == {("high", False)}


def test_a_script_runs_claude_on_the_subscription_if_its_profile_says(world):
    subscribe(world)
    world.profile("open", "sign_in = true")
    assert "Done." in world.confined("claude -p hello", "--profile", "open")
    assert world.model.keys == {"Bearer dummy-access"}


def test_a_script_that_runs_claude_on_a_key_is_not_flagged_for_the_sign_in(world):
    subscribe(world)
    world.env |= world.model.env
    assert "Done." in world.confined("claude -p hello", "--name", "w")
    assert [flag.path for flag in world.flags() if "credentials" in flag.path] == []


@pytest.mark.parametrize(
    ("argv", "engine_only"), [((), True), (("claude",), True), (("../../bin/claude",), True), (("./claude",), False)]
)
def test_only_the_installed_claude_counts_as_claude(world, argv, engine_only):
    write(world.folder / "claude", "#!/bin/sh\n").chmod(0o755)
    plan = make_plan(world.places, Spec(name="w", folder=str(world.folder), argv=argv))
    rule = plan.profile.decide(str(world.config / ".credentials.json"))
    assert rule.engine_only is engine_only
    assert rule.access is (Access.WRITE if engine_only else Access.CLOSED)


@pytest.mark.parametrize("line", ["sign_in = true", 'mcp_servers = "*"'])
def test_a_repositorys_profile_that_gives_a_sign_in_must_be_accepted(world, line):
    write(world.folder / ".crew/profiles/p.toml", line)
    assert "crew accept" in world.crew("exec", "--profile", "p", "--", "true", code=125).stderr
