"""A deliberately faulty v2 sidecar. Its argument is the fault; a file `cured` ends it."""

import os
import signal
import subprocess
import sys
import threading

from wire import DATA, frame, log, receive, send, told, wait_until_told, write

MODE = "none" if told("cured") else sys.argv[1]
TEXT = "日本語 🥛"
forever = threading.Event().wait


def die(last_words):
    print(last_words, file=sys.stderr, flush=True)
    os._exit(7)


def delta(id, text):
    params = {"request_id": id, "type": "text", "delta": text}
    return frame(method="provider.stream.event", params=params)


def noise():
    write(b'Welcome!\n\n\x1b[32mready\x1b[0m\n{"level": "info"}\n' + frame(level="info") + b"half")


def initialize():
    if MODE == "slow_to_start":
        wait_until_told("go")
    if MODE == "noisy":
        noise()
    model = {"id": "m", "capabilities": {"streaming": True, "tool_use": True}}
    tool = {
        "name": "work",
        "description": "Works",
        "input_schema": {},
    }
    capabilities = {"providers": [{"id": "p", "models": [model]}], "tools": [tool]}
    version = 9 if MODE == "wrong_version" else 2
    return {"protocol_version": version, "max_concurrency": 8, "capabilities": capabilities}


def stream(id):
    write(delta(id, "so far"))
    if MODE == "dies_in_mid_stream":
        die("segfault in the tokenizer")
    if MODE == "noisy":
        noise()
    if MODE == "byte_by_byte":
        for byte in delta(id, TEXT):
            write(bytes([byte]))
    if MODE == "oversized_frame":
        write(b"Content-Length: 33554433\r\n\r\n")
    if MODE == "not_json":
        write(b"Content-Length: 5\r\n\r\n{oops")
    if MODE in ("oversized_frame", "ignores_cancel"):
        forever()
    while MODE.startswith("floods") and not told("enough"):
        if MODE == "floods_stdout":
            write(b"junk\n" * 2000)
        if MODE == "floods_stdout_without_a_newline":
            write(b"junk " * 20_000)
        if MODE == "floods_stderr":
            sys.stderr.buffer.write(b"\xff\xfe no newline " * 100_000)
            sys.stderr.flush()
        if MODE == "floods_requests":
            write(frame(id="again", method="config.get", params={"key": "k"}) * 100)
        if MODE == "floods_requests_and_reads_nothing":
            write(frame(id="again", method="nonsense") * 1000)
        log("flooded", 1)
    return {"content": [{"type": "text", "text": TEXT}]}


def call_tool(input):
    if MODE == "dies_in_a_tool_call":
        die("died with the money sent")
    return {"content": "x" * input.get("bytes", 1)}


def answer(request):
    if request["method"] == "initialize":
        send(id=request["id"], result=initialize())
        if MODE == "crash_loop":
            die("crashed again")
    elif request["method"] == "provider.stream":
        send(id=request["id"], result=stream(request["id"]))
    elif request["method"] == "tool.call":
        send(id=request["id"], result=call_tool(request["params"]["input"]))
    else:
        send(id=request["id"], error={"code": -32601, "message": "no such method"})


if MODE == "exits_early":
    die("no licence file")
if MODE == "silent":
    forever()
if MODE == "ignores_sigterm":
    signal.signal(signal.SIGTERM, lambda *_: log("signals.jsonl", "TERM"))
    escape = (
        "import signal, time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(999)"
    )
    child = subprocess.Popen([sys.executable, "-c", escape], start_new_session=True, stdout=-1)
    child.stdout.readline()
    (DATA / f"family-{os.getpid()}").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
while message := receive():
    if "method" in message and "id" in message:
        threading.Thread(target=answer, args=(message,), daemon=True).start()
    if MODE == "stops_reading" or (
        MODE.endswith("reads_nothing") and message.get("method") == "provider.stream"
    ):
        forever()
if MODE == "ignores_sigterm":
    forever()
os._exit(0)
