"""What the sandbox costs a command: at its start, and in a download through the proxy."""

import json
import socket
import subprocess
import threading
import time
from pathlib import Path

from .process import PYTHON
from .setup import Setup, percentile, report
from .turnhouse import Client, Turnhouse, events_in

STARTS, DOWNLOADS = 200, 7
SO_MAX_PACING_RATE = 47
# A model takes longer than this between two calls.
PAUSE = 0.02
CLOCK = "echo $EPOCHREALTIME"
# Prints the rate in MiB/s. It goes through the proxy if there is one.
DOWNLOAD = """
import os, sys, time, urllib.request
os.environ["no_proxy"] = ""
began, count = time.perf_counter(), 0
with urllib.request.urlopen(sys.argv[1]) as body:
    while piece := body.read(1 << 16):
        count += len(piece)
print(count / (1 << 20) / (time.perf_counter() - began))
"""


def prompt(tool: str, **input: str) -> str:
    return f"tool {tool} {json.dumps(input)}"


def session(client: Client) -> str:
    made = client.call("session.create", model="script:mock:default", **client.settings)
    return str(made["session_id"])


def command_start(setup: Setup) -> None:
    """From the call's admission to bash's first statement, and to the call's result."""

    def bare() -> tuple[float, float]:
        time.sleep(PAUSE)
        began = time.time()
        started = subprocess.check_output(["bash", "-c", CLOCK], env={})
        return float(started) - began, time.time() - began

    def sandboxed() -> tuple[float, float]:
        id = session(client)
        client.call("session.subscribe", session_id=id)
        time.sleep(PAUSE)
        client.send("turn.start", session_id=id, prompt=prompt("shell", command=CLOCK))
        client.link.through(b'"type":"tool_started"')
        began = time.time()
        client.link.through(b'"type":"tool_finished"')
        ended = time.time()
        started = events_in(client.link.through(b'"type":"turn_finished"'))[-1]["text"]
        return float(started) - began, ended - began

    with Turnhouse(setup.binary, None) as daemon:
        client = Client(daemon)
        pairs = [(sandboxed(), bare()) for _ in range(STARTS)]
    for at, what in enumerate(["start", "result"]):
        ours, bash = (percentile([pair[side][at] for pair in pairs]) * 1e3 for side in (0, 1))
        report(f"a command's {what}, p50", "ms", turnhouse=ours, bash=bash, more=ours - bash)


def serve(listener: socket.socket, mebibytes: int) -> None:
    piece = bytes(1 << 20)
    for _ in range(2 * DOWNLOADS):
        with listener.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            for _ in range(mebibytes):
                connection.sendall(piece)


def download(setup: Setup) -> None:
    compare(setup, "at 1 Gbit/s", 128, 125_000_000)
    compare(setup, "at loopback's own speed", 1024, -1)


def compare(setup: Setup, what: str, mebibytes: int, bytes_a_second: int) -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Turnhouse(setup.binary, None) as daemon,
    ):
        listener.setsockopt(socket.SOL_SOCKET, SO_MAX_PACING_RATE, bytes_a_second)
        threading.Thread(target=serve, args=(listener, mebibytes), daemon=True).start()
        host = f"127.0.0.1:{listener.getsockname()[1]}"
        daemon.settings["allow_hosts"] = [host]
        daemon.settings["env"] = {"PATH": str(Path(PYTHON[0]).parent)}
        (daemon.work / "get.py").write_text(DOWNLOAD)
        client, words = Client(daemon), [*PYTHON, "get.py", f"http://{host}/"]
        get = prompt("shell", command=" ".join(words))
        pairs = [
            (
                float(client.call("turn.run", session_id=session(client), prompt=get)["text"]),
                float(subprocess.check_output(words, cwd=daemon.work, env={})),
            )
            for _ in range(DOWNLOADS)
        ]
    proxy, direct = map(percentile, zip(*pairs, strict=True))
    report(f"a download {what}", "MiB/s", proxy=proxy, direct=direct, ratio=proxy / direct)
