"""What the keeper's part in each connection costs. The client times itself, so the sandbox's start is left out."""

import subprocess
from contextlib import contextmanager

from tests.benchmarks.measure import compare, megabytes, result
from tests.benchmarks.workers import PYTHON, on_each_backend, succeeds
from tests.support.fences import PUBLIC
from tests.support.tls import serving_as
from tests.support.world import CREW, write

SERVER = """
import http.server, ssl, sys, threading
class Page(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    def do_GET(self):
        megabytes = int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", str(megabytes * 2**20 or 2))
        self.end_headers()
        for part in [bytes(2**20)] * megabytes or [b"ok"]:
            self.wfile.write(part)
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for part in (b"5\\r\\nfirst\\r\\n", b"4\\r\\nrest\\r\\n", b"0\\r\\n\\r\\n"):
            self.wfile.write(part)
    def log_message(self, *_): pass
plain, secure = (http.server.ThreadingHTTPServer((sys.argv[1], 0), Page) for _ in range(2))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(*sys.argv[2:])
secure.socket = context.wrap_socket(secure.socket, server_side=True)
print(plain.server_port, secure.server_port, flush=True)
threading.Thread(target=plain.serve_forever).start()
secure.serve_forever()
"""
ASKER = """
import http.client, os, ssl, statistics, sys, time
context, waits = ssl.create_default_context(), []
provider = http.client.HTTPSConnection(os.environ["ANTHROPIC_BASE_URL"].split("/")[2], context=context)
for _ in range(101):
    started = time.perf_counter()
    provider.request("POST", "/v1/messages", bytes(100_000), {"X-Api-Key": os.environ["ANTHROPIC_API_KEY"]})
    answer = provider.getresponse()
    assert answer.read(5) == b"first"
    waits.append(time.perf_counter() - started)
    answer.read()
    if sys.argv[1] == "a new":
        provider.close()
print(statistics.median(waits) * 1000)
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
def serving(world, address=PUBLIC):
    """A web server in a process of its own. Gives its plain and its secure URL."""
    serving_as(world, "localhost")
    write(world.folder / "ca.pem", (world.home / "ca.pem").read_text())
    command = [PYTHON, "-c", SERVER, address, world.home / "ca.pem", world.root / "key.pem"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={}) as server:
        try:
            plain, secure = server.stdout.readline().split()
            yield f"http://{address}:{plain}", f"https://{address}:{secure}"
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
        yield from beside_no_sandbox(world, "the same without TLS", f"{plain}/0", 1000, 1.5)


def first_token(world):
    with serving(world, "localhost") as (_, secure):
        world.env |= {"ANTHROPIC_BASE_URL": secure, "SSL_CERT_FILE": str(world.folder / "ca.pem")}
        world.env["NODE_EXTRA_CA_CERTS"] = world.env["SSL_CERT_FILE"]
        for backend in on_each_backend(world):
            for connection in ("an open", "a new"):
                asker = (PYTHON, "-c", ASKER, connection)
                inside, outside = float(succeeds(world, CREW, "exec", "--", *asker)), float(succeeds(world, *asker))
                what = f"wait for the first token on {connection} connection on {backend}, beyond no sandbox's"
                yield result(what, inside - outside, " ms", 5, f"{inside:.1f} ms beside {outside:.1f} ms")


def idle_keeper(world):
    for backend in on_each_backend(world):
        world.turn(["Hello."], backend)
        yield result(f"a keeper's memory after a turn on {backend}", megabytes(world.keeper(backend)), " MB", 40)


BENCHMARKS = [download, requests, first_token, idle_keeper]
