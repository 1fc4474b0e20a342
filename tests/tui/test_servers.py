"""A worker's servers and the hosts that it reached, as the dashboard shows them."""

import re
import socket
import urllib.request

import pytest

from confine.remote.near.hosts import Hosts
from tests.sandbox.test_network import PYTHON, SERVE
from tests.support.pilot import dashboard
from tests.support.sshd import Box, list_hosts
from tests.support.world import until, write

pytestmark = pytest.mark.linux


def serve(world, text, port=0):
    write(world.folder / "serve.py", SERVE)
    world.command(f"{PYTHON} serve.py {text} {port}")
    return until(lambda: world.workers.get("w").ports)[0]


def page_at(url):
    with urllib.request.urlopen(url, timeout=60) as answer:
        return answer.read().decode()


def with_browser(world):
    opened = world.root / "opened"
    write(world.bin / "browser", f'#!/bin/sh\necho "$@" > {opened}.part; mv {opened}.part {opened}\n').chmod(0o755)
    world.env["BROWSER"] = "browser"
    return opened


async def test_the_row_shows_the_url_and_a_key_opens_it(world):
    opened = with_browser(world)
    port = serve(world, "hello")
    async with dashboard(world, (120, 30)) as board:
        await board.sees(rf"URL.*\n.*localhost:{port}")
        await board.press("O")
        await board.until(opened.exists)
    assert page_at(opened.read_text().strip()) == "hello"


async def test_without_a_browser_the_url_is_copied(world):
    port = serve(world, "hello")
    async with dashboard(world, (120, 30)) as board:
        await board.sees(f"localhost:{port}")
        await board.press("O")
        await board.sees(f"Copied http://localhost:{port}")


async def test_a_browser_that_a_worker_could_have_written_is_not_run(world):
    write(world.folder / "bin/browser", "#!/bin/sh\ntouch ran\n").chmod(0o755)
    world.env |= {"BROWSER": "browser", "PATH": f"{world.folder}/bin:{world.env['PATH']}"}
    port = serve(world, "hello")
    async with dashboard(world, (200, 30)) as board:
        await board.sees(f"localhost:{port}")
        await board.press("O")
        await board.sees("a worker could have written it")


async def test_a_server_on_another_machine_is_reached_through_ssh_while_the_dashboard_is_open(world):
    box = Box(world)
    try:
        list_hosts(world, box.entry)
        there = serve(box.world, "from-afar")
        assert f"port {there} on box" in world.crew("show", "box:w").stdout
        async with dashboard(world, (120, 30), Hosts(world.places).joined) as board:
            await board.sees(r"localhost:\d+")
            here = int(re.search(r"localhost:(\d+)", board.screen())[1])
            assert here != there
            assert page_at(f"http://127.0.0.1:{here}") == "from-afar"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", here))
    finally:
        box.close()


async def test_details_and_the_review_name_the_hosts_that_were_reached(world):
    world.repository()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        world.profile("open", f'hosts = ["localhost:{port}"]')
        line = f"bash -c 'echo > /dev/tcp/127.0.0.1/{port}'; echo new > file"
        world.command(line, wants_checkout=True, profile="open")
        world.wait()
    async with dashboard(world, (120, 50)) as board:
        await board.sees("done")
        await board.press("2")
        await board.sees(f"reached +localhost port {port}, 1 connection")
        await board.press("R")
        await board.sees(f"file.* reached localhost port {port}")
