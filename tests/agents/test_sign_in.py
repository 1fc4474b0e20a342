"""A real token refresh by real Claude Code, with dummy tokens. The token endpoint is the test's own, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.tls import serving_as
from tests.support.world import write

SCOPES = ["user:inference", "user:profile"]
HOST = "platform.claude.com"


class TokenEndpoint(BaseHTTPRequestHandler):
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

    def log_message(self, *_):
        pass


@pytest.mark.linux
@pytest.mark.parametrize("profile", ["default", pytest.param("strict", marks=pytest.mark.holds("filters_network"))])
def test_a_workers_refresh_reaches_the_lead(world, profile):
    server = ThreadingHTTPServer(("127.0.0.1", 0), TokenEndpoint)
    server.refreshed, server.tls = [], serving_as(world, HOST)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    del world.env["ANTHROPIC_API_KEY"]
    world.env |= {
        "HTTPS_PROXY": f"http://127.0.0.1:{server.server_port}",
        "NO_PROXY": "127.0.0.1",
        "NODE_EXTRA_CA_CERTS": str(world.home / "ca.pem"),
    }
    expired = {"accessToken": "old-access", "refreshToken": "old-refresh", "expiresAt": 1000, "scopes": SCOPES}
    credentials = write(world.config / ".credentials.json", json.dumps({"claudeAiOauth": expired}))
    try:
        status = world.turn(["Signed in."], profile=profile)
    finally:
        server.shutdown()
    assert status.result == "Signed in.", world.logs()
    assert server.refreshed == ["old-refresh"]
    assert json.loads(credentials.read_text())["claudeAiOauth"]["refreshToken"] == "new-refresh"
    assert world.flags() == []
    assert not list(world.config.glob("*.lock"))
