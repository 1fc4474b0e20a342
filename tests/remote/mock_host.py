"""A far side that says whatever its script does: `mock_host.py SCRIPT serve`. A script maps requests to replies."""

import json
import os
import sys

from confine.remote import wire

with open(sys.argv[1]) as file:
    script = json.load(file)


def say(data):
    wire.write_all(1, data)


while script.get("noise"):
    say(b"noise " * 10_000)
say(wire.GREETING + wire.frame(wire.HELLO, 0, wire.Hello(script.get("protocol", wire.PROTOCOL), "9.9\x1b[2J")))
reader = wire.Reader(lambda: os.read(0, 2**16))
while True:
    kind, number, body = reader.next()
    if kind != wire.CALL:
        continue
    method = json.loads(body)["method"]
    if "raw" in script:
        say(bytes.fromhex(script["raw"]))
    elif method == "Feed.watch":
        say(wire.frame_of(wire.NEWS, 0, json.dumps(script["news"]).encode()))
    elif method in script:
        say(wire.frame_of(wire.RESULT, number, json.dumps(script[method]).encode()))
    else:
        say(wire.frame(wire.FAILURE, number, wire.Failure("No\x1b]0;title\x07.", "None.")))
