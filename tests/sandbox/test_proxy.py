"""The strict profile, and crew's proxy. Every server here is the test's own, on loopback."""

import pytest

from tests.support.fences import PRIVATE
from tests.support.http_server import Handler, serving
from tests.support.world import need, write


class Site(Handler):
    """A web server that also plays an upstream proxy, answering for every host itself."""

    protocol_version = "HTTP/1.1"

    def do_GET(self, body=b""):
        self.server.seen.append((self.command, self.path, self.headers["Proxy-Authorization"], body))
        self.send_response(200)
        self.send_header("Content-Length", "6")
        self.end_headers()
        self.wfile.write(b"hello\n")
        self.close_connection = self.headers["Connection"] == "close" and not self.server.keeps_alive
        self.connection.settimeout(1)

    def do_POST(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            self.do_GET(self.rfile.read(int(self.headers["Content-Length"])))
            return
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        self.do_GET(b"".join(chunks))

    def do_CONNECT(self):
        self.server.seen.append((self.command, self.path, self.headers["Proxy-Authorization"], b""))
        self.send_response(407 if self.path.startswith("refused.") else 200)
        self.end_headers()


@pytest.fixture
def site():
    with serving(Site, seen=[], keeps_alive=False) as server:
        yield server


def curl(arguments):
    return f"{need('curl')} -sSf --max-time 20 {arguments}"


def ways_to(site):
    url = f"http://{site.address}/"
    return [curl(f"--noproxy '*' {url}"), curl(f"--noproxy '' {url}"), curl(f"--noproxy '' --proxytunnel {url}")]


def test_strict_blocks_an_unlisted_host_by_every_way_and_flags_it(world, site):
    assert world.verdicts(ways_to(site), "--profile", "strict", "--name", "w")[0] == []
    assert site.seen == []
    assert [(flag.path, flag.process, flag.count) for flag in world.flags()] == [
        (f"localhost:{site.server_port}", "curl", 3)
    ]


def test_a_listed_host_is_reached_by_every_way(world, site):
    world.profile("p", f'extends = "strict"\nhosts = ["{site.address}"]')
    attempts = [*ways_to(site), curl(f"--noproxy '' -d posted http://{site.address}/form?a=1")]
    assert world.verdicts(attempts, "--profile", "p", "--name", "w")[0] == attempts
    assert site.seen[-1] == ("POST", "/form?a=1", None, b"posted")
    assert world.flags() == []


def test_an_upstream_proxy_carries_listed_hosts_only(world, site):
    world.env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://user:word@{site.address}")
    world.profile("p", 'extends = "strict"\nhosts = ["*.listed.test"]')
    listed = [curl("http://a.listed.test/x"), curl("--proxytunnel http://b.listed.test/y")]
    others = [curl(f"http://{host}/") for host in ("other.test", "notlisted.test", "a.listed.test:8080")]
    assert world.verdicts([*listed, *others, "env | grep user:word"], "--profile", "p")[0] == listed
    token = "Basic dXNlcjp3b3Jk"
    assert [row[:3] for row in site.seen[:2]] == [
        ("GET", "http://a.listed.test/x", token),
        ("CONNECT", "b.listed.test:80", token),
    ]


def send_raw(world, text):
    write(world.folder / "raw", text)
    send = "exec 3<>/dev/tcp/127.0.0.1/${HTTP_PROXY##*:}; cat raw >&3; cat <&3"
    return world.confined(f"bash -c '{send}'", "--profile", "p")


def test_a_second_request_on_one_connection_does_not_reach_the_upstream_proxy(world, site):
    site.keeps_alive = True
    world.env["HTTP_PROXY"] = f"http://{site.address}"
    world.profile("p", 'extends = "strict"\nhosts = ["listed.test"]')
    assert "hello" in send_raw(world, "GET http://listed.test/ HTTP/1.1\r\n\r\nGET http://other.test/ HTTP/1.1\r\n\r\n")
    assert [row[1] for row in site.seen] == ["http://listed.test/"]


@pytest.mark.parametrize(
    ("head", "answer"),
    [
        ("POST http://listed.test/ HTTP/1.1\r\nContent-Length: 2\r\nTransfer-Encoding: chunked", "400 Bad Request"),
        ("GET http://listed.test/ HTTP/1.1\r\nno colon", "400 Bad Request"),
        ("GET http://listed.test:port/ HTTP/1.1", "400 Bad Request"),
        ("CONNECT refused.listed.test:443 HTTP/1.1", "the upstream proxy answered 407"),
    ],
)
def test_nothing_follows_a_request_that_is_turned_down(world, site, head, answer):
    world.env |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://{site.address}")
    world.profile("p", 'extends = "strict"\nhosts = ["listed.test", "*.listed.test"]')
    assert answer in send_raw(world, f"{head}\r\n\r\nGET http://other.test/ HTTP/1.1\r\n\r\n")
    assert [row for row in site.seen if row[0] != "CONNECT"] == []


def test_bodies_arrive_whole_however_they_are_framed(world, site):
    world.profile("p", f'extends = "strict"\nhosts = ["{site.address}"]')
    body = write(world.folder / "body", "0123456789" * 30_000).read_bytes()
    framings = ["", "--http1.0", "-H 'Transfer-Encoding: chunked'", "-H 'Expect: 100-continue'"]
    attempts = [curl(f"--noproxy '' {framing} --data-binary @body http://{site.address}/") for framing in framings]
    assert world.verdicts(attempts, "--profile", "p")[0] == attempts
    assert [row[3] == body for row in site.seen] == [True] * len(framings)


def test_a_socks_proxy_is_not_spoken_to_and_the_worker_is_told_why(world, site):
    world.env["ALL_PROXY"] = f"socks5://user:word@{site.address}"
    world.profile("p", 'extends = "strict"\nhosts = ["listed.test"]')
    for head in ("GET http://listed.test/", "CONNECT listed.test:443"):
        answer = send_raw(world, f"{head} HTTP/1.1\r\n\r\n")
        assert "502 Bad Gateway" in answer and "ALL_PROXY names a socks5:// proxy" in answer and "word" not in answer
    assert site.seen == []


@pytest.mark.linux
def test_no_proxy_takes_a_listed_host_past_the_upstream_proxy(world, site):
    """127.1 is the site again, under a name that is not taken for loopback."""
    address = f"127.1:{site.server_port}"
    world.env["HTTP_PROXY"] = f"http://{site.address}"
    world.profile("p", f'extends = "strict"\nhosts = ["{address}"]')
    for no_proxy in ("a.test 127.1:1", f"a.test {address}"):
        world.env["NO_PROXY"] = no_proxy
        assert "hello" in send_raw(world, f"GET http://{address}/ HTTP/1.1\r\n\r\n")
    assert [row[1] for row in site.seen] == [f"http://{address}/", "/"]


def test_allowing_a_flagged_host_resumes_the_worker_with_it(world, site):
    world.command(ways_to(site)[1], profile="strict")
    assert world.wait().state == "failed"
    world.crew("allow", "w", world.flags()[0].id)
    assert world.wait().state == "done" and "hello" in world.logs()


@pytest.mark.linux
def test_with_an_open_network_the_users_proxy_is_used_and_each_host_still_judged_and_recorded(world, site):
    world.env["http_proxy"] = f"http://{site.address}"
    attempts = [curl("http://a.example.test/x"), curl(f"--noproxy '' http://{PRIVATE}:{site.server_port}/")]

    assert world.verdicts(attempts, "--name", "w")[0] == attempts[:1]
    assert [row[1] for row in site.seen] == ["http://a.example.test/x"]
    assert [contact["host"] for contact in world.json("show", "w")["contacted"]] == ["a.example.test"]
