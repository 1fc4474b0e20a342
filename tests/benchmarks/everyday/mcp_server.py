#!/usr/bin/env python3
"""An MCP server with one tool, `ping`, which answers with the server's arguments."""

import json
import sys


def answer(method, params):
    if method == "initialize":
        about = {"name": "ping", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]}
    if method == "tools/call":
        return {"content": [{"type": "text", "text": " ".join(["pong", *sys.argv[1:]])}]}
    return {}


def main():
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    main()
