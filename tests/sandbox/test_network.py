"""A worker's network. Every server is the test's own, at an address that exists only in the tests' namespace."""

import hashlib
import json
import shlex
import socket
import socketserver
import sys
import threading
import urllib.request
from contextlib import ExitStack

import pytest

from tests.sandbox.test_machine import PYTHON
from tests.support.fences import PRIVATE, PUBLIC, PUBLIC_V6
from tests.support.world import CREW, leave_out, need, pause_then, until, write
from tui.demo.model import bash

pytestmark = pytest.mark.linux
TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM
ASK = """
import socket, sys
way, host, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
family, kind, _, _, address = socket.getaddrinfo(host, port, type=1 if way == "tcp" else 2)[0]
client = socket.socket(family, kind)
client.settimeout(20 if way == "tcp" else 1.5)
if way in ("tcp", "udp"):
    client.connect(address)
    client.send(b"ping")
else:
    client.sendto(b"ping", address) if way == "sendto" else client.sendmsg([b"pi", b"ng"], [], 0, address)
assert client.recv(9) == b"ping"
"""
SERVE = """
import http.server, sys
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response(200); self.end_headers(); self.wfile.write(sys.argv[1].encode())
    def log_message(self, *_): pass
http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), Page).serve_forever()
"""


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.seen += 1
        if isinstance(self.request, tuple):
            self.request[1].sendto(self.request[0], self.client_address)
            return
        while data := self.request.recv(2**16):
            self.request.sendall(data)


@pytest.fixture
def echo(world):
    """Starts a server that sends back what it gets."""
    write(world.bin / "ask", f"#!{PYTHON}{ASK}").chmod(0o755)
    write(world.bin / "serve", f"#!{PYTHON}{SERVE}").chmod(0o755)

    def start(host, kind=TCP):
        base = socketserver.ThreadingTCPServer if kind == TCP else socketserver.UDPServer
        options = {"address_family": socket.AF_INET6 if ":" in host else socket.AF_INET, "request_queue_size": 1024}
        try:
            server = type("Server", (base,), options | {"daemon_threads": True})((host, 0), Echo)
        except OSError:
            leave_out("the tests that need addresses of their own, which takes a network namespace.")
        server.seen, server.port = 0, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


def python(code):
    return f"{PYTHON} -c {shlex.quote('import errno, hashlib, os, socket, threading; ' + code)}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def page_at(port):
    with urllib.request.urlopen(f"http://localhost:{port}", timeout=20) as answer:
        return answer.read().decode()


def contacted(world):
    return {(contact["host"], contact["port"]): contact["count"] for contact in world.json("show", "w")["contacted"]}


@pytest.mark.parametrize("abi", ["3", "99"])
def test_the_internet_is_reached_with_no_proxy_and_recorded(world, echo, abi):
    world.env["CREW_LANDLOCK_ABI"] = abi
    web, web_v6, udp, udp_v6 = echo(PUBLIC), echo(PUBLIC_V6), echo(PUBLIC, UDP), echo(PUBLIC_V6, UDP)
    jobs = [f"ask tcp {PUBLIC} {web.port}", f"ask tcp ::ffff:{PUBLIC} {web.port}", f"ask tcp {PUBLIC_V6} {web_v6.port}"]
    jobs += [f"ask {way} {PUBLIC} {udp.port}" for way in ("udp", "sendto", "sendmsg")]
    jobs += [f"ask sendto {PUBLIC_V6} {udp_v6.port}", "! env | grep -i _proxy"]

    succeeded, output = world.verdicts(jobs, "--name", "w")

    assert succeeded == jobs, output
    assert world.flags() == []
    assert contacted(world) == {
        (PUBLIC, web.port): 2, (PUBLIC_V6, web_v6.port): 1, (PUBLIC, udp.port): 3, (PUBLIC_V6, udp_v6.port): 1,
    }  # fmt: skip


@pytest.mark.parametrize("profile", ["default", "strict"])
@pytest.mark.parametrize("abi", ["3", "99"])
def test_the_users_services_are_closed_by_every_spelling_and_flagged(world, echo, profile, abi):
    world.env["CREW_LANDLOCK_ABI"] = abi
    servers = tcp, tcp_v6, private, udp = echo("0.0.0.0"), echo("::1"), echo(PRIVATE), echo("127.0.0.1", UDP)
    spellings = ("127.0.0.1", "localhost", "127.1", "127.9.9.9", "0.0.0.0", "::ffff:127.0.0.1", PRIVATE)
    attempts = [f"ask tcp {host} {tcp.port}" for host in spellings]
    attempts += [f"ask tcp ::1 {tcp_v6.port}", f"ask tcp {PRIVATE} {private.port}"]
    attempts += [f"ask {way} 127.0.0.1 {udp.port}" for way in ("udp", "sendto", "sendmsg")]
    attempts.append(python(f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {tcp.port}))"))

    assert world.verdicts(attempts, "--name", "w", "--profile", profile)[0] == []
    assert [server.seen for server in servers] == [0] * 4
    assert {int(flag.path.rpartition(":")[2]) for flag in world.flags()} == {server.port for server in servers}
    assert {flag.severity for flag in world.flags()} == {"high"}
    assert all(world.run("sh", "-c", attempt).returncode == 0 for attempt in attempts[:-1])


def test_the_flag_names_the_program_that_listens(world, echo):
    with socket.create_server(("127.0.0.1", 0)) as server:
        world.confined(f"ask tcp 127.0.0.1 {server.getsockname()[1]} 2>/dev/null", "--name", "w")

    assert [flag.about[:26] for flag in world.flags()] == ["a service of yours, python"]


def test_swapping_the_address_while_it_is_read_gains_nothing(world, echo):
    closed, opened = echo("127.0.0.1"), echo(PUBLIC)
    race = f"""
import ctypes, socket, struct, threading
libc = ctypes.CDLL(None)
def spelled(host, port): return struct.pack("H", 2) + port.to_bytes(2, "big") + socket.inet_aton(host) + bytes(8)
ways = [spelled("127.0.0.1", {closed.port}), spelled("{PUBLIC}", {opened.port}), struct.pack("H14s", 1, b"\\0none")]
address, going = ctypes.create_string_buffer(16), True
def swap():
    while going:
        for way in ways: ctypes.memmove(address, way, 16)
threading.Thread(target=swap).start()
for _ in range(300):
    with socket.socket() as client: libc.connect(client.fileno(), address, 16)
going = False
"""
    world.confined(f"{PYTHON} {write(world.folder / 'race.py', race)}")

    assert opened.seen > 0
    assert closed.seen == 0


def test_a_refusal_from_afar_is_a_refusal_and_bytes_arrive_whole_both_ways(world, echo):
    server = echo(PUBLIC)
    both_ways = (
        f"c = socket.create_connection(('{PUBLIC}', {server.port})); data = bytes(range(256)) * 80_000;"
        "threading.Thread(target=lambda: (c.sendall(data), c.shutdown(1))).start();"
        "print(hashlib.sha256(c.makefile('rb').read()).hexdigest())"
    )
    refused = f"print(errno.errorcode[socket.socket().connect_ex(('{PUBLIC}', {free_port()}))])"

    output = world.confined(f"{python(both_ways)}; {python(refused)}")

    assert output.split() == [hashlib.sha256(bytes(range(256)) * 80_000).hexdigest(), "ECONNREFUSED"]


@pytest.mark.parametrize("profile", ["default", "strict"])
def test_it_reaches_its_own_server_and_so_does_the_user_but_no_other_worker(world, echo, profile):
    port = free_port()
    fetch = f"{need('curl')} -s localhost"
    world.command(f"serve own-page {port} & until {fetch}:{port} > fetched; do sleep 0.1; done; wait", profile=profile)
    (reached_at,) = until(lambda: world.json("show", "w")["ports"])

    assert page_at(reached_at) == "own-page"
    assert until(lambda: (world.folder / "fetched").read_text()) == "own-page"
    assert world.flags() == []
    assert world.verdicts([f"{fetch}:{port}", f"{fetch}:{reached_at}"], "--name", "other")[0] == []
    assert {flag.about for flag in world.flags("other")} == {"a server of worker w"}


def test_its_own_datagrams_and_a_port_that_it_has_just_freed_work(world):
    try:
        socket.socket(type=socket.SOCK_DGRAM).close()
    except PermissionError:
        leave_out("the test that needs UDP, which takes a network namespace.")
    datagrams = (
        "s = socket.socket(type=2); s.bind(('127.0.0.1', 0)); c = socket.socket(type=2);"
        "c.sendto(b'a', s.getsockname()); d, who = s.recvfrom(9); s.sendto(d, who); assert c.recv(9) == b'a'"
    )
    freed = "s = socket.socket(); s.bind(('', 0)); at = s.getsockname(); s.close(); socket.create_server(at)"
    bound_later = (
        "s = socket.socket(type=2); s.bind(('127.0.0.1', 0)); at = s.getsockname(); s.close();"
        "c = socket.socket(type=2); c.connect(at); s = socket.socket(type=2); s.bind(at); s.settimeout(20);"
        "c.send(b'a'); assert s.recv(9) == b'a'"
    )
    jobs = [python(datagrams), python(freed), python(bound_later)]

    assert world.verdicts(jobs, "--name", "w")[0] == jobs
    assert world.flags() == []


@pytest.mark.holds("own_localhost")
def test_asking_whether_its_own_server_has_stopped_is_blocked_and_no_flag(world, echo):
    users = echo("127.0.0.1")
    jobs = [python(f"socket.create_server(('127.0.0.1', {users.port}))"), f"ask tcp 127.0.0.1 {users.port}"]

    assert world.verdicts(jobs, "--name", "w")[0] == jobs[:1]
    assert users.seen == 0
    assert world.flags() == []


def test_listening_beside_the_users_service_does_not_open_it(world, echo):
    users = echo("127.0.0.1")
    listen = python(f"s = socket.create_server(('127.0.0.2', {users.port})); threading.Event().wait()")
    world.command(f"{listen} & {pause_then(f'ask tcp 127.0.0.1 {users.port}')}")
    until(lambda: world.status().ports)

    world.go()

    assert world.status().state == "failed"
    assert users.seen == 0


def test_a_worker_its_run_line_and_its_shell_reach_one_another_and_another_workers_shell_does_not(world, echo):
    world.repository(**{".crew/project.toml": 'run = "serve line $PORT"'})
    world.command("serve worker 0", wants_checkout=True)
    world.command("true", "other")
    world.wait("other")
    until(lambda: world.status().ports)
    world.crew("run", "w")
    until(lambda: len(world.status().ports) == 2)
    fetch = ("--", need("curl"), "-s", *(f"http://127.0.0.1:{port}" for port in world.status().ports))

    assert world.crew("shell", "w", *fetch).stdout == "lineworker"
    assert world.crew("shell", "other", *fetch, code=7).stdout == ""


@pytest.mark.holds("own_localhost")
def test_three_workers_take_the_port_that_the_user_has_too(world, echo):
    users = echo("127.0.0.1")
    wait = f"{need('curl')} -s localhost:{users.port}"
    for name in "abc":
        world.command(f"{wait}; serve page-{name} {users.port}", name)

    ports = {name: until(lambda name=name: world.json("show", name)["ports"]) for name in "abc"}

    assert {name: page_at(port) for name, (port,) in ports.items()} == {name: f"page-{name}" for name in "abc"}
    assert users.seen == 0
    until(lambda: world.json("flags") == [])  # each was only waiting for its own server


@pytest.mark.parametrize("profile", ["default", "strict"])
@pytest.mark.parametrize("scope", [(), ("--project",)])
def test_allowing_a_port_works_at_once(world, echo, profile, scope):
    server = echo("127.0.0.1")
    ask = f"ask tcp localhost {server.port} 2>/dev/null"
    world.command(f"{ask}; " + pause_then(f"{ask} && echo reached"), profile=profile)
    world.command(pause_then(f"{ask} && echo reached"), "other", profile=profile)
    (flag,) = until(world.flags)

    world.crew("allow", "w", flag.id, *scope)

    assert world.go().splitlines()[-2:] == ["reached", "[done]"]
    assert world.status().runs == 1
    assert (world.wait("other").state == "done") is bool(scope)


def test_an_agent_is_told_that_it_may_now_and_is_not_restarted(world, echo):
    attempt = bash(f"ask tcp 127.0.0.1 {echo('127.0.0.1').port} && touch reached")
    world.model.scripts["now lets you"] = [attempt, "It worked."]
    world.turn([attempt, "Blocked."])

    world.crew("allow", "w", world.flags()[0].id)

    until((world.folder / "reached").exists)
    assert world.status().runs == 1


def test_what_the_users_settings_name_is_reached_and_what_the_projects_name_is_not(world, echo):
    mirror, index, listed, projects = echo(PRIVATE), echo("127.0.0.1"), echo(PRIVATE), echo(PRIVATE)
    write(world.home / ".npmrc", f"registry=http://{PRIVATE}:{mirror.port}/\n")
    write(world.folder / ".npmrc", f"registry=http://{PRIVATE}:{projects.port}/\n")
    world.env["PIP_INDEX_URL"] = f"http://localhost:{index.port}/simple"
    world.profile("p", f'hosts = ["{PRIVATE}:{listed.port}"]')
    jobs = [f"ask tcp {server.server_address[0]} {server.port}" for server in (mirror, index, listed, projects)]

    assert world.verdicts(jobs, "--profile", "p")[0] == jobs[:3]


def test_a_flood_of_connections_is_bounded_and_stops_no_other_worker(world, echo):
    server = echo(PUBLIC)
    flood = f"""
import socket
held = []
try:
    while len(held) < 900: held.append(socket.create_connection(("{PUBLIC}", {server.port})))
except OSError as error:
    print(error.strerror, flush=True)
open("ready", "w")
input()
"""
    script = f"sleep 100 | {PYTHON} {write(world.folder / 'flood.py', flood)}"
    world.run("prlimit", "--nofile=1024:1024", CREW, "start", "--name", "w", "--engine", "command", script)
    until((world.folder / "ready").exists)

    until(lambda: "No buffer space" in world.logs())
    assert world.verdicts([f"ask tcp {PUBLIC} {server.port}"])[0]
    world.crew("kill", "w")
    assert world.status().state == "killed"


IN_A_SMALL_WORLD = """
import json, socket, subprocess, sys, threading
from dnslib import RR, A, DNSRecord, QTYPE
def sh(line): subprocess.run(line, shell=True, check=True)
far = subprocess.Popen(["unshare", "-n", "sh", "-c",
    "echo; read go; ip link set far up; ip address add 10.0.0.2/24 dev far;"
    "ip address add 203.0.113.2/24 dev far; echo; exec socat TCP-LISTEN:7000,fork,reuseaddr PIPE"],
    stdin=subprocess.PIPE, stdout=subprocess.PIPE)
far.stdout.readline()
sh(f"ip link set lo up; ip link add near type veth peer far netns {far.pid}; ip link set near up;"
   "ip address add 10.0.0.1/24 dev near; ip address add 203.0.113.1/24 dev near;"
   "mount --bind resolv.conf /etc/resolv.conf")
far.stdin.write(b"\\n"); far.stdin.flush(); far.stdout.readline()
sh("until ask tcp 10.0.0.2 7000 2>/dev/null; do sleep 0.05; done")
server, asked = socket.socket(type=socket.SOCK_DGRAM), []
server.bind(("10.0.0.1", 53))
def answer():
    while True:
        data, who = server.recvfrom(512)
        query = DNSRecord.parse(data); reply = query.reply(); asked.append(str(query.q.qname))
        if query.q.qtype == QTYPE.A:
            reply.add_answer(RR(query.q.qname, rdata=A("10.0.0.2" if "inside" in asked[-1] else "203.0.113.2")))
        server.sendto(reply.pack(), who)
threading.Thread(target=answer, daemon=True).start()
subprocess.run(sys.argv[1:])
far.kill()
print(json.dumps(asked))
"""


def asks_by_name(world, back_end, names, *options):
    """With a name server and another machine, both made here. Gives the names reached, and those looked up."""
    need("socat")
    world.env["CREW_SANDBOX"] = back_end
    write(world.folder / "resolv.conf", "nameserver 10.0.0.1\n")
    script = "; ".join(f"ask tcp {name} 7000 2>/dev/null && echo {name}" for name in names)
    small_world = ["unshare", "-rmn", sys.executable, "-c", IN_A_SMALL_WORLD]
    done = world.run(*small_world, CREW, "exec", "--name", "w", *options, "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    *reached, looked_up = done.stdout.splitlines()
    return reached, set(json.loads(looked_up))


@pytest.mark.bubblewrap
@pytest.mark.parametrize("back_end", ["bubblewrap", "landlock"])
def test_a_name_is_judged_by_where_it_leads(world, echo, back_end):
    names = ["site.test", "inside.test", "10.0.0.2"]

    assert asks_by_name(world, back_end, names)[0] == ["site.test"]
    assert [(flag.path, flag.severity) for flag in world.flags()] == [("10.0.0.2:7000", "high")]
    assert list(contacted(world)) == [("site.test" if back_end == "bubblewrap" else "203.0.113.2", 7000)]


@pytest.mark.bubblewrap
@pytest.mark.parametrize("back_end", ["bubblewrap", "landlock"])
def test_a_listed_name_is_reached_at_its_private_address(world, echo, back_end):
    world.profile("p", 'hosts = ["inside.test:7000"]')

    assert asks_by_name(world, back_end, ["inside.test"], "--profile", "p")[0] == ["inside.test"]


@pytest.mark.bubblewrap
@pytest.mark.parametrize("back_end", ["bubblewrap", "landlock"])
def test_strict_holds_for_a_program_that_knows_no_proxy_and_lets_no_name_out(world, echo, back_end):
    world.profile("p", 'extends = "strict"\nhosts = ["site.test:7000", "*.wild.test:7000"]')
    names = ["site.test", "a.wild.test", "inside.wild.test", "smuggled.test"]

    reached, looked_up = asks_by_name(world, back_end, names, "--profile", "p")

    assert reached == names[:2]
    assert "smuggled.test." not in looked_up
    assert {flag.path for flag in world.flags()} == {"10.0.0.2:7000", "smuggled.test:7000"}
    assert set(contacted(world)) == {(name, 7000) for name in reached}
