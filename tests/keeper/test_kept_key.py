"""The API key stays in the keeper. Every server here is the test's own, on loopback."""

import json
import shlex
import threading
from contextlib import suppress

import pytest
from cryptography import x509

from confine.model import events
from tests.support.claude import PYTHON, subscribe
from tests.support.http_server import Handler, serving
from tests.support.tls import serving_as
from tests.support.world import need, pause_then, until, write
from tui.demo.model import ScriptedModel, bash

KEY = "dummy-key"
SEARCH = 'grep -rlas "dummy-ke[y]" /proc/[0-9]*/environ /proc/[0-9]*/cmdline ~ "$TMPDIR" | sed "s/^/found in /"'
CALL = '-sS --max-time 20 -H "x-api-key: $ANTHROPIC_API_KEY" -d {} "$ANTHROPIC_BASE_URL/v1/messages"'
CLIENT = """
import http.client, os
scheme, _, address, _ = os.environ["ANTHROPIC_BASE_URL"].split("/")
def call(target, key=os.environ["ANTHROPIC_API_KEY"], method="POST", on=None, **headers):
    on = on or (http.client.HTTPSConnection if scheme == "https:" else http.client.HTTPConnection)(address, timeout=60)
    on.request(method, target, None, {"X-Api-Key": key, **headers})
    return on
"""


class Provider(Handler):
    """Also an upstream proxy, which answers for every host itself."""

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"], self.headers["X-Api-Key"]))
        self.send_response(200)
        self.end_headers()
        with suppress(OSError), self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            self.server.behind.finish_request(inner, self.client_address)

    def do_GET(self):
        """Goes over to another protocol, in which it sends one line back."""
        self.server.seen.append((self.path, self.headers["Upgrade"], self.headers["X-Api-Key"]))
        self.wfile.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello\n")
        self.wfile.write(self.rfile.readline())

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append((self.path, self.headers["Host"], self.headers["X-Api-Key"]))
        if self.path.endswith("/never"):
            with suppress(OSError):
                self.rfile.read()
            self.server.let_go.append(self.path)
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"first\n")
        self.server.may_end.wait()
        with suppress(OSError):
            self.wfile.write(b"second\n")


@pytest.fixture
def provider():
    with serving(Provider, seen=[], may_end=threading.Event(), let_go=[]) as server:
        server.behind = server
        yield server
        server.may_end.set()


@pytest.fixture(params=["http", "https"])
def scheme(request, world, provider):
    """Makes the provider the world's, on localhost."""
    if request.param == "https":
        tls = serving_as(world, "localhost")
        provider.socket = tls.wrap_socket(provider.socket, server_side=True, do_handshake_on_connect=False)
        world.env["NODE_EXTRA_CA_CERTS"] = str(world.home / "ca.pem")
    provider.address = f"localhost:{provider.server_port}"
    world.env["ANTHROPIC_BASE_URL"] = f"{request.param}://{provider.address}/base"
    return request.param


def python(code):
    """A line in which `call(target)` sends a request to the provider and gives its connection."""
    return f"{PYTHON} -c {shlex.quote(CLIENT + code)}"


@pytest.mark.linux
@pytest.mark.parametrize("profile", ["default", "strict"])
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


@pytest.mark.linux
def test_the_answer_streams(world, provider, scheme):
    world.command(python('answer = call("/base/v1").getresponse()\nfor line in answer: print(line, flush=True)'))
    until(lambda: "b'first" in world.logs())  # while the provider holds back the rest
    provider.may_end.set()
    world.wait()
    assert "b'second" in world.logs()
    assert provider.seen == [("/base/v1", provider.address, KEY)]


@pytest.mark.linux
def test_only_a_stand_in_under_the_base_url_gets_the_key(world, provider, scheme):
    provider.may_end.set()
    outside = ["/admin", "/basement", "/base/../admin", "/base/%2e%2e/admin", "/base/%252e%252e/admin"]
    calls = ['"/base/v1"', '"/base/v1", key="own"', '"/base/v1", key="", Other=os.environ["ANTHROPIC_API_KEY"]']
    calls += [*map(repr, outside), '"/base/v1", method="TRACE"', 'f"{scheme}//{address}/base/v1"']
    said = world.confined(python("\n".join(f"print(call({one}).getresponse().status)" for one in calls)))
    assert said.split() == [*["200"] * 8, "403", "403"]
    assert [key[:14] for _, _, key in provider.seen] == [KEY, "own", "", *["crew-stand-in-"] * 5]


@pytest.mark.linux
def test_a_stand_in_that_is_sent_to_another_host_stays_one(world, provider):
    provider.may_end.set()
    world.profile("p", f'hosts = ["{provider.address}"]')
    world.confined(f"ANTHROPIC_BASE_URL=http://{provider.address}; {need('curl')} {CALL}", "--profile", "p")
    assert [key[:14] for _, _, key in provider.seen] == ["crew-stand-in-"]


def test_a_call_through_crews_proxy_gets_the_key(world, provider, scheme):
    provider.may_end.set()
    assert world.confined(f"{need('curl')} --noproxy '' {CALL}", "--profile", "strict") == "first\nsecond\n"
    assert provider.seen == [("/base/v1/messages", provider.address, KEY)]


@pytest.mark.linux
def test_a_websocket_gets_the_key_and_goes_both_ways(world, provider, scheme):
    talk = """
line = call("/base/socket", method="GET", Connection="Upgrade", Upgrade="websocket").sock.makefile("rwb")
print(line.readline().split()[1].decode())
while line.readline().strip(): pass
print(line.readline().decode())
line.write(b"ping\\n"); line.flush()
print(line.read().decode())
"""
    assert world.confined(python(talk)).split() == ["101", "hello", "ping"]
    assert provider.seen == [("/base/socket", "websocket", KEY)]


@pytest.mark.linux
def test_calls_that_are_abandoned_are_let_go(world, provider, scheme):
    provider.may_end.set()
    provider.socket.listen(512)
    abandon = """
import time
calls = [call("/base/never") for _ in range(150)]
while not os.path.exists("abandon"): time.sleep(0.02)
for one in calls: one.close()
print(call("/base/v1").getresponse().read().split())
"""
    world.command(f"{python(abandon)}; {pause_then('true')}")
    until(lambda: len(provider.seen) == 150)
    write(world.folder / "abandon")
    until(lambda: len(provider.let_go) == 150)  # while the worker still runs
    assert "[b'first', b'second']" in world.go()


@pytest.mark.linux
def test_calls_on_one_connection_share_one_to_the_provider(world, provider, scheme):
    class KeepsOpen(Provider):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.server.seen.append((self.client_address, self.headers["X-Api-Key"]))
            self.close_connection = len(self.server.seen) == 3
            self.wfile.write(b"HTTP/1.1 204 Done\r\n" + b"Connection: close\r\n" * self.close_connection + b"\r\n")

    provider.RequestHandlerClass = KeepsOpen
    assert (
        world.confined(python('on = None\nfor _ in range(4): on = call("/base", on=on); on.getresponse().read()')) == ""
    )
    assert [key for _, key in provider.seen] == [KEY] * 4
    assert len({client for client, _ in provider.seen}) == 2


@pytest.mark.parametrize("profile", ["default", "strict"])
@pytest.mark.parametrize("url", ["http://provider.test", "https://provider.test"])
def test_a_provider_that_cannot_be_reached_is_named(world, profile, url):
    world.env |= {"ANTHROPIC_BASE_URL": url, "http_proxy": "http://127.0.0.1:9", "https_proxy": "http://127.0.0.1:9"}
    assert "crew: can't reach provider.test" in world.confined(f"{need('curl')} {CALL}", "--profile", profile)


def test_the_authority_is_only_for_the_provider_and_joins_the_users_own(world):
    serving_as(world, "company.test")
    company = (world.home / "ca.pem").read_text()
    both = write(world.home / "both.pem", company + (world.root / "key.pem").read_text())
    world.env |= {"ANTHROPIC_BASE_URL": "https://provider.test", "NODE_EXTRA_CA_CERTS": str(both)}
    world.env["CURL_CA_BUNDLE"] = str(both)
    world.confined('cp "$NODE_EXTRA_CA_CERTS" node; cp "$CURL_CA_BUNDLE" curl; cp "$SSL_CERT_FILE" rest', "--name", "w")
    node, curl = (x509.load_pem_x509_certificates((world.folder / name).read_bytes()) for name in ("node", "curl"))
    limits = node[0].extensions.get_extension_for_class(x509.NameConstraints).value
    assert [name.value for name in limits.permitted_subtrees] == ["provider.test"]
    assert node[1:] == x509.load_pem_x509_certificates(company.encode())
    assert curl == node
    assert (world.folder / "rest").read_text().count("BEGIN") > 20  # the system's
    saved = [path for path in world.data.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in saved if b"PRIVATE KEY" in path.read_bytes()] == []


def test_a_subscription_has_no_relay_and_no_authority(world):
    subscribe(world)
    world.turn([bash("env"), "Done."])
    assert world.model.keys == {"Bearer dummy-access"}
    assert "NODE_EXTRA_CA_CERTS" not in world.sent_to_model()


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
    other = ScriptedModel()
    world.profile("p", f'hosts = ["localhost:{other.server_port}"]')
    elsewhere = {"env": {"ANTHROPIC_BASE_URL": other.env["ANTHROPIC_BASE_URL"]}}
    write(world.folder / ".claude/settings.local.json", json.dumps(elsewhere))
    status = world.turn(["Answered."], profile="p")
    other.stop()
    assert [key[:14] for key in other.keys] == ["crew-stand-in-"]
    assert "stand-in key won't work" in status.warnings[0]


@pytest.mark.parametrize(("name", "value"), [("ANTHROPIC_BASE_URL", "host:x"), ("ANTHROPIC_API_KEY", "dummy\nkey")])
def test_an_unusable_key_or_address_is_refused_and_not_quoted(world, name, value):
    world.env[name] = value
    said = world.crew("start", "task", code=125).stderr
    assert name in said and value not in said


def test_the_start_says_where_a_worker_can_read_the_key_anyway(world):
    for path in (world.folder / ".env", world.home / ".bashrc"):
        write(path, f"export ANTHROPIC_API_KEY={KEY}")
    said = world.crew("start", "--engine", "command", "true").stderr
    assert f"{world.folder}/.env, which the worker can read" in said
    assert ".bashrc" not in said
    assert KEY not in said
