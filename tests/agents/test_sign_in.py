"""A real token refresh by real Claude Code, with dummy tokens. The token endpoint is the test's own, on loopback."""

import datetime
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.world import write

SCOPES = ["user:inference", "user:profile"]
HOST = "platform.claude.com"


def certificate():
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, HOST)]), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(HOST)]), critical=False)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return builder.sign(key, hashes.SHA256()).public_bytes(pem), private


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
@pytest.mark.parametrize("profile", ["default", "strict"])
def test_a_workers_refresh_reaches_the_lead(world, profile):
    public, private = certificate()
    server = ThreadingHTTPServer(("127.0.0.1", 0), TokenEndpoint)
    server.refreshed, server.tls = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.tls.load_cert_chain(write(world.home / "ca.pem", public), write(world.root / "key.pem", private))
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
