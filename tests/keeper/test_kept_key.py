"""The API key stays in the keeper. Every server here is the test's own, on loopback."""

import http.client
import json
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from confine.model import events
from tests.support.tls import serving_as
from tests.support.world import need, pause_then, until, write
from tui.demo.model import bash

KEY = "dummy-key"
SEARCH = 'grep -rlas "dummy-ke[y]" /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ "$TMPDIR" | sed "s/^/found in /"'
CALL = '-sS --max-time 20 -H "x-api-key: $ANTHROPIC_API_KEY" -d {} "$ANTHROPIC_BASE_URL/v1/messages"'


class Provider(BaseHTTPRequestHandler):
    """Also an upstream proxy, which answers for every host itself."""

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"], self.headers["X-Api-Key"]))
        self.send_response(200)
        self.end_headers()
        with suppress(OSError), self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            self.server.behind.finish_request(inner, self.client_address)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.path, self.headers["Host"], self.headers["X-Api-Key"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"first\n")
        self.server.may_end.wait()
        with suppress(OSError):
            self.wfile.write(b"second\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def provider():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Provider)
    server.seen, server.may_end, server.address = [], threading.Event(), f"127.0.0.1:{server.server_port}"
    server.behind = server
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield server
    server.may_end.set()
    server.shutdown()
    server.server_close()


@pytest.mark.linux
@pytest.mark.parametrize("profile", ["default", pytest.param("strict", marks=pytest.mark.linux)])
def test_claude_works_and_the_key_is_nowhere_in_its_reach(world, profile):
    write(world.home / ".claude.json", json.dumps({"customApiKeyResponses": {"approved": [KEY]}}))
    write(world.config / "settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": world.env["ANTHROPIC_BASE_URL"]}}))
    world.env |= {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "HTTP_PROXY": "http://127.0.0.1:9"}
    status = world.turn([bash(f"{SEARCH}; echo has $ANTHROPIC_API_KEY"), "Searched."], profile=profile)
    assert status.result == "Searched." and world.model.keys == {KEY}
    (result,) = world.events(events.ToolResult)
    assert "has crew-stand-in-" in result.text and "found in /" not in result.text


@pytest.mark.linux
def test_a_profile_that_names_the_key_hands_it_over(world):
    world.profile("p", 'pass_env = ["ANTHROPIC_API_KEY"]')
    assert "found in /proc/" in world.confined(SEARCH, "--profile", "p")


def test_the_stand_in_streams_from_its_provider_only_and_only_while_the_worker_runs(world, provider):
    world.env["ANTHROPIC_BASE_URL"] = f"http://{provider.address}/base/"
    world.command("echo $ANTHROPIC_API_KEY ${ANTHROPIC_BASE_URL##*:} > lent; " + pause_then("true"))
    until((world.folder / "ready").exists)
    stand_in, port = (world.folder / "lent").read_text().split()

    def call(target="/v1/messages", key=stand_in, method="POST", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)
        connection.request(method, target, b"{}", {"X-Api-Key": key, **headers})
        return connection.getresponse()

    turned_down = [call(key="guess"), call(key="", Other=stand_in), call(method="TRACE")]
    turned_down += map(call, ["http://other.test/", "/../admin", "/%2e%2e/admin", "//other.test/"])
    assert [answer.status for answer in turned_down] == [401, 401, *[403] * 5] and provider.seen == []
    with closing(call(Host="other.test")) as answer:
        assert answer.readline() == b"first\n"  # while the provider holds back the rest
        assert provider.seen == [("/base/v1/messages", provider.address, KEY)]
        world.go()
        with pytest.raises(http.client.IncompleteRead):
            answer.read()
    with pytest.raises(ConnectionRefusedError):
        call()


def test_the_key_goes_through_the_users_proxy_only_inside_a_trusted_connection(world, provider):
    provider.tls = serving_as(world, "provider.test")
    provider.may_end.set()
    world.env |= {"ANTHROPIC_BASE_URL": "https://provider.test", "HTTPS_PROXY": f"http://user:word@{provider.address}"}
    tunnel = ("provider.test:443", "Basic dXNlcjp3b3Jk", None)
    assert "no secure connection" in world.confined(f"{need('curl')} {CALL}") and provider.seen == [tunnel]
    world.env["NODE_EXTRA_CA_CERTS"] = str(world.home / "ca.pem")
    assert world.confined(f"{need('curl')} {CALL}") == "first\nsecond\n"
    assert provider.seen[1:] == [tunnel, ("/v1/messages", "provider.test", KEY)]


def test_with_no_base_url_claude_reaches_anthropics_name_through_the_keeper(world, provider):
    provider.tls, provider.behind = serving_as(world, "api.anthropic.com"), world.model
    del world.env["ANTHROPIC_BASE_URL"]
    world.env |= {"HTTPS_PROXY": f"http://{provider.address}", "NODE_EXTRA_CA_CERTS": str(world.home / "ca.pem")}
    assert world.turn([bash("true"), "Reached."]).result == "Reached." and world.model.keys == {KEY}
    assert {row[0] for row in provider.seen} == {"api.anthropic.com:443"}


def test_a_projects_settings_cannot_send_the_key_elsewhere(world):
    elsewhere = {"env": {"ANTHROPIC_BASE_URL": f"http://localhost:{world.model.server_port}"}}
    write(world.folder / ".claude/settings.local.json", json.dumps(elsewhere))
    status = world.turn(["Answered."])
    assert [key[:14] for key in world.model.keys] == ["crew-stand-in-"]
    assert "stand-in key won't work" in status.warnings[0]


@pytest.mark.parametrize(("name", "value"), [("ANTHROPIC_BASE_URL", "host:x"), ("ANTHROPIC_API_KEY", "dummy\nkey")])
def test_an_unusable_key_or_address_is_refused_and_not_quoted(world, name, value):
    world.env[name] = value
    said = world.crew("start", "task", code=125).stderr
    assert name in said and value not in said


def test_the_start_says_where_a_worker_can_read_the_key_anyway(world):
    write(world.home / ".bashrc", "source ~/.keys\nsource ~/.ssh/keys")
    for name in (".keys", ".ssh/keys"):
        write(world.home / name, f"export ANTHROPIC_API_KEY={KEY}")
    said = world.crew("start", "--engine", "command", "true").stderr
    assert f"{world.home}/.keys, which the worker can read" in said and ".ssh" not in said and KEY not in said
