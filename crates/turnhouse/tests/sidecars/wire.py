"""What the test sidecars share: framing, and a log of their starts and of all they receive."""

import json
import os
import sys
import threading
import time
from pathlib import Path

DATA = Path(os.environ["PYTHONPYCACHEPREFIX"]).parent
writing = threading.Lock()


def log(name, record):
    with (DATA / name).open("a") as file:
        file.write(json.dumps(record) + "\n")


def write(data):
    with writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def frame(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def send(**message):
    write(frame(**message))


def receive():
    if not (header := sys.stdin.buffer.readline()):
        return None
    assert header.startswith(b"Content-Length: ")
    assert sys.stdin.buffer.readline() == b"\r\n"
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    log("received.jsonl", message)
    return message


def told(word):
    """Whether the test has made this file in our data folder."""
    return (DATA / word).exists()


def wait_until_told(word):
    while not told(word):
        time.sleep(0.005)


log(
    "starts.jsonl",
    {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd(), "argv": sys.argv},
)
