"""A `via` command that logs what the daemon sends, and can change what either end says.

Usage: tap.py FOLDER COMMAND... Its log is FOLDER/wire.jsonl. There, params.py and result.py may
change the variables of those names.
"""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

FOLDER = Path(sys.argv[1])


def log(record):
    with (FOLDER / "wire.jsonl").open("a") as file:
        file.write(json.dumps(record) + "\n")


def messages(stream):
    while header := stream.readline():
        stream.readline()
        yield json.loads(stream.read(int(header.split()[1])))


def send(stream, message):
    body = json.dumps(message).encode()
    stream.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    stream.flush()


def changed(message, key):
    if key in message and (change := FOLDER / f"{key}.py").exists():
        exec(change.read_text(), {key: message[key], "method": message.get("method")})
    return message


def to_node():
    for message in messages(sys.stdin.buffer):
        log(message)
        send(node.stdin, changed(message, "params"))
    node.stdin.close()


log({"method": "start", "argv": sys.argv[2:], "env": dict(os.environ)})
print("Welcome to the build machine!", flush=True)
node = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
threading.Thread(target=to_node, daemon=True).start()
try:
    for answer in messages(node.stdout):
        send(sys.stdout.buffer, changed(answer, "result"))
finally:
    log({"method": "end", "status": node.wait()})
    os._exit(0)
