"""Runs one turn over the socket, and prints the reply as it comes: client.py MODEL PROMPT"""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

if len(sys.argv) != 3:
    sys.exit("usage: client.py MODEL PROMPT")
model, prompt = sys.argv[1:]

link = socket.socket(socket.AF_UNIX)
link.connect(json.loads(subprocess.check_output(["turnhouse", "start", "--json"]))["socket"])


def receive() -> Iterator[Any]:
    for message in map(json.loads, link.makefile("rb")):
        if error := message.get("error") or message.get("params", {}).get("error"):
            sys.exit(error["message"])
        yield message
    sys.exit("the daemon closed the connection")


def send(method: str, **params: object) -> None:
    request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
    link.sendall(json.dumps(request).encode() + b"\n")


messages = receive()
send("session.create", model=model)
session_id = next(messages)["result"]["session_id"]
# Requests take effect in order, so the subscription misses nothing.
send("session.subscribe", session_id=session_id)
send("turn.start", session_id=session_id, prompt=prompt)
for event in (each["params"]["result"] for each in messages if "params" in each):
    if event["type"] == "text_delta":
        print(event["text"], end="", flush=True)
    elif event["type"] == "turn_finished":
        print()
        sys.exit(event["error"]["message"] if "error" in event else 0)
