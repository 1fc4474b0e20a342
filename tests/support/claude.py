"""Gives a world's Claude settings, hooks, MCP servers and plugins."""

import json
import os
import sys

from tests.support.world import write

PYTHON = os.path.realpath(sys.executable)
SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "from-" + sys.argv[1] + os.environ.get("KEY", "")}]},
    }
    if "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)


def settings(world, **values):
    write(world.config / "settings.json", json.dumps(values))


def hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def add_server(world, name, *options):
    server = write(world.config / "servers/s.py", SERVER)
    line = ("claude", "mcp", "add", name, *options, "--", PYTHON, server, name)
    assert world.run(*line).returncode == 0


def add_plugin(world, contents):
    """Installs the plugin `p` from a marketplace in the home. Returns where its source is."""
    market = world.home / "market"
    listing = {"name": "mine", "owner": {"name": "Test"}, "plugins": [{"name": "p", "source": "./p"}]}
    write(market / ".claude-plugin/marketplace.json", json.dumps(listing))
    write(market / "p/.claude-plugin/plugin.json", json.dumps({"name": "p", "version": "1.0.0"}))
    for name, text in contents.items():
        write(market / "p" / name, text).chmod(0o755)
    assert world.run("claude", "plugin", "marketplace", "add", market).returncode == 0
    assert world.run("claude", "plugin", "install", "p@mine").returncode == 0
    return market / "p"


def subscribe(world, *scopes):
    """Signs Claude in as a subscriber, in place of the key. Returns the file."""
    del world.env["ANTHROPIC_API_KEY"]
    tokens = {"accessToken": "dummy-access", "refreshToken": "dummy-refresh", "expiresAt": 4102444800000}
    sign_in = {"claudeAiOauth": tokens | {"scopes": ["user:inference", "user:profile", *scopes]}}
    return write(world.config / ".credentials.json", json.dumps(sign_in))
