"""A server of a test's own that answers under the providers' names, and notes every call."""

import ctypes
import fcntl
import io
import json
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tests.support import isolate
from tests.support.fences import PUBLIC
from tests.support.http_server import Handler, serving
from tests.support.tls import serving_as
from tests.support.world import leave_out, write

NAMES = (
    "api.anthropic.com", "gateway.test", "api.openai.com", "auth.openai.com", "chatgpt.com", "us.chatgpt.com",
    "generativelanguage.googleapis.com", "api.github.com", "api.individual.githubcopilot.com",
)  # fmt: skip
_WORKSPACE = {
    "id": "account", "plan_type": "enterprise", "structure": "workspace", "account_routing_override": "us",
    "workspace_backend_origin": "https://us.chatgpt.com",
}  # fmt: skip
_ACCOUNTS = {"accounts": [_WORKSPACE], "account_ordering": ["account"], "default_account_id": "account"}
_ANSWERS = {"/backend-api/wham/accounts/check": _ACCOUNTS, "/backend-api/wham/config/bundle": {}}
"""Without them, a Codex that is signed in to ChatGPT sends no turn."""


class Seen(NamedTuple):
    method: str
    host: str
    target: str
    headers: dict[str, str]


class _Handler(Handler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        self.close_connection = True
        self.send_response(200 if self.path.removesuffix(":443") in NAMES else 403)
        self.end_headers()
        with suppress(OSError), self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)

    def do_GET(self):
        body, path, world = self._body(), self.path.partition("?")[0], self.server.world
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Seen(self.command, headers["host"], self.path, headers))
        answer = self.server.answers.get(path, 426 if "upgrade" in headers else 404)
        if self.command == "POST" and path.endswith(("/messages", "/responses", ":streamGenerateContent")):
            world.requests.append(json.loads(body))
            answer = world.model.answer(self.path, world.requests[-1])
        status, kind, text = 200, "application/json", io.StringIO()
        if isinstance(answer, int | dict):
            status = answer if isinstance(answer, int) else 200
            json.dump(answer if status == 200 else {}, text)
        else:
            kind = "text/event-stream"
            for event in answer:
                text.write(f"event: {event['type']}\n" if "type" in event else "")
                text.write(f"data: {json.dumps(event)}\n\n")
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.getvalue())))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text.getvalue().encode())

    do_POST = do_HEAD = do_GET

    def _body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body


@contextmanager
def _serving(world, *, as_proxy):
    tls = serving_as(world, *NAMES)
    world.env |= dict.fromkeys(("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"), str(world.home / "ca.pem"))
    where = {} if as_proxy else {"host": PUBLIC, "port": 443, "behind_tls": tls}
    with serving(_Handler, **where, world=world, seen=[], answers=dict(_ANSWERS), tls=tls) as server:
        if as_proxy:
            world.env["HTTPS_PROXY"] = f"http://{server.address}"
        yield server


def with_provider(world, way, test):
    """Calls `test` with the server, which is reached `directly` or `by proxy`.

    Port 443 and /etc/hosts can't be shared with other tests, so the direct way has a thread with namespaces of its own.
    """

    def run():
        if way == "directly":
            _enter_own_network(world)
        with _serving(world, as_proxy=way != "directly") as server:
            test(server)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()


def _enter_own_network(world):
    if ctypes.CDLL(None).unshare(isolate.NEW_MOUNTS | isolate.NEW_NETWORK) != 0:
        leave_out("the tests that serve a provider's name on port 443, which takes root.")
    isolate.mount("--make-rprivate", "/")
    with socket.socket() as probe:
        fcntl.ioctl(probe, isolate.SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", isolate.UP))
    subprocess.run(["ip", "address", "add", PUBLIC, "dev", "lo"], check=True)
    hosts = write(world.root / "hosts", f"127.0.0.1 localhost\n{PUBLIC} {' '.join(NAMES)}\n")
    isolate.mount("--bind", hosts, "/etc/hosts")
