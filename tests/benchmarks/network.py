"""What the keeper's part in each connection costs. The client times itself, so the sandbox's start is left out."""

import subprocess
from contextlib import contextmanager

from tests.benchmarks.measure import compare
from tests.benchmarks.workers import PYTHON, on_each_backend, succeeds
from tests.support.fences import PUBLIC
from tests.support.tls import serving_as
from tests.support.world import CREW, write

SERVER = """
import http.server, os, ssl, sys
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        megabytes = int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", str(megabytes * 2**20 or 2))
        self.end_headers()
        for part in [bytes(2**20)] * megabytes or [b"ok"]:
            self.wfile.write(part)
    def log_message(self, *_): pass
servers = [http.server.ThreadingHTTPServer((sys.argv[1], 0), Page) for _ in range(2)]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(*sys.argv[2:])
servers[1].socket = context.wrap_socket(servers[1].socket, server_side=True)
servers[1].socket.setsockopt(6, 1, 1)  # TCP_NODELAY
print(*(server.server_port for server in servers), flush=True)
import threading
threading.Thread(target=servers[0].serve_forever).start()
servers[1].serve_forever()
"""
CLIENT = """
import ssl, sys, time, urllib.request
context = ssl.create_default_context(cafile="ca.pem")
context.check_hostname = False
opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context))
buffer, started = bytearray(2**18), time.perf_counter()
for _ in range(int(sys.argv[2])):
    with opener.open(sys.argv[1]) as answer:
        while answer.readinto(buffer):
            pass
print(time.perf_counter() - started)
"""


@contextmanager
def serving(world):
    """A web server in a process of its own, at an address that counts as public. Gives its plain and secure URL."""
    serving_as(world, "site.test")
    write(world.folder / "ca.pem", (world.home / "ca.pem").read_text())
    command = [PYTHON, "-c", SERVER, PUBLIC, world.home / "ca.pem", world.root / "key.pem"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={}) as server:
        try:
            plain, secure = server.stdout.readline().split()
            yield f"http://{PUBLIC}:{plain}", f"https://{PUBLIC}:{secure}"
        finally:
            server.kill()


def beside_no_sandbox(world, what, url, times, limit):
    client = (PYTHON, "-c", CLIENT, url, times)
    for backend in on_each_backend(world):
        yield compare(
            f"{what} on {backend}, beside no sandbox",
            lambda: float(succeeds(world, CREW, "exec", "--", *client)),
            lambda: float(succeeds(world, *client)),
            limit,
            5,
        )


def download(world):
    with serving(world) as (_, secure):
        yield from beside_no_sandbox(world, "1 GB over HTTPS", f"{secure}/1024", 1, 1.2)


def requests(world):
    with serving(world) as (plain, secure):
        yield from beside_no_sandbox(world, "1,000 HTTPS requests, a connection each", f"{secure}/0", 1000, 1.5)
        yield from beside_no_sandbox(world, "the same without TLS", f"{plain}/0", 1000, None)


BENCHMARKS = [download, requests]
