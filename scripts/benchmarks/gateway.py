"""The gateway, beside nginx as a plain proxy and LiteLLM. All call an nginx with one reply."""

import asyncio
import json
import os
import resource
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .process import wait_until
from .setup import Setup, percentile, report
from .turnhouse import Turnhouse

UPSTREAM, PROXY, GATEWAY, LITELLM, HOLDER = range(4871, 4876)
KEY, PATH = "sk-bench", "/v1/chat/completions"
STREAMS = 2000


def chunk(**fields: object) -> str:
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return f"data: {json.dumps(head | fields)}\n\n"


FIRST = chunk(choices=[{"index": 0, "delta": {"role": "assistant", "content": "ok"}}])
USAGE = {"prompt_tokens": 250, "completion_tokens": 1, "total_tokens": 251}
REST = chunk(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}], usage=USAGE)
REST += "data: [DONE]\n\n"
NGINX = """
daemon off; user root; pid nginx.pid; error_log /dev/null; events {}
http {
  access_log off; keepalive_requests 10000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  %s
}
"""
ANSWERING = f"""server {{ listen {UPSTREAM}; location / {{ return 404; }}
  location {PATH} {{ default_type text/event-stream; return 200 '{FIRST}{REST}'; }} }}"""
PROXYING = f"""upstream model {{ server 127.0.0.1:{UPSTREAM};
    keepalive 64; keepalive_requests 10000000; }}
  server {{ listen {PROXY}; location / {{
    proxy_pass http://model; proxy_http_version 1.1; proxy_set_header Connection ""; }} }}"""
WRK = """
wrk.method, wrk.body = "POST", [[%s]]
wrk.headers = {["Content-Type"] = "application/json", Authorization = "Bearer %s"}
function done(all, latency)
  local errors = all.errors.status + all.errors.timeout + all.errors.read + all.errors.connect
  print(errors, all.requests / all.duration * 1e6, latency:percentile(50), latency:percentile(99))
end
"""


def body(model: str) -> str:
    return json.dumps(
        {"model": model, "stream": True, "messages": [{"role": "user", "content": "x" * 900}]}
    )


@contextmanager
def serving(port: int, command: list[str | Path], **options: Any) -> Iterator[int]:
    """Gives the process's id, once it listens."""

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, **options) as process:
        try:
            wait_until(f"{command[0]} listens", listens)
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def nginx(root: Path, port: int, servers: str) -> Iterator[int]:
    folder = root / f"nginx{port}"
    folder.mkdir()
    (folder / "nginx.conf").write_text(NGINX % servers)
    with serving(port, ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "/dev/null"]) as pid:
        yield pid


@contextmanager
def litellm(root: Path, program: Path) -> Iterator[int]:
    params = {"model": "openai/m", "api_base": f"http://127.0.0.1:{UPSTREAM}/v1", "api_key": "k"}
    config = root / "litellm.yaml"
    config.write_text(json.dumps({"model_list": [{"model_name": "m", "litellm_params": params}]}))
    env = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": KEY}
    with serving(LITELLM, [program, "--config", config, "--port", str(LITELLM)], env=env) as pid:
        yield pid


@contextmanager
def with_gateway(setup: Setup, upstream: int) -> Iterator[tuple[Turnhouse, int]]:
    """Gives the daemon, and the gateway's process id."""
    config = f'[providers.lab]\nplugin = "openai"\nbase_url = "http://127.0.0.1:{upstream}/v1"\n'
    with Turnhouse(setup.binary, None, config=config + '[aliases]\nm = "openai:lab:m"') as daemon:
        command: list[str | Path] = [setup.binary, "gateway", "--port", str(GATEWAY)]
        with serving(GATEWAY, command, env=daemon.env | {"TURNHOUSE_GATEWAY_TOKEN": KEY}) as pid:
            yield daemon, pid


def load(root: Path, port: int, connections: int, seconds: int) -> list[float]:
    """Gives requests a second, and the p50 and p99 in microseconds."""
    script = root / "wrk.lua"
    script.write_text(WRK % (body("m"), KEY))
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(script)]
    printed = subprocess.check_output(
        ["wrk", *options, f"http://127.0.0.1:{port}{PATH}"], text=True
    )
    errors, *figures = map(float, printed.splitlines()[-1].split())
    if errors:
        raise RuntimeError(f"{errors:.0f} requests to port {port} failed")
    return figures


def gateway(setup: Setup) -> None:
    with ExitStack() as stack:
        root = stack.enter_context(with_gateway(setup, UPSTREAM))[0].root
        stack.enter_context(nginx(root, UPSTREAM, ANSWERING))
        stack.enter_context(nginx(root, PROXY, PROXYING))
        ports = {"turnhouse": GATEWAY, "nginx": PROXY}
        if setup.litellm:
            stack.enter_context(litellm(root, setup.litellm))
            ports["litellm"] = LITELLM
        for port in ports.values():
            load(root, port, 1, 2)
        _, *direct = load(root, UPSTREAM, 1, 2)
        rounds = [
            {
                name: load(root, port, 1, 5)[1:] + load(root, port, 32, 5)[:1]
                for name, port in ports.items()
            }
            for _ in range(3)
        ]
    p50, p99, rate = (
        {name: percentile([it[name][at] for it in rounds]) for name in ports} for at in range(3)
    )
    for what, times, floor in zip(("p50", "p99"), (p50, p99), direct, strict=True):
        added = {name: (each - floor) / 1e3 for name, each in times.items()}
        report(f"gateway, 1 connection, added time, {what}", "ms", **added)
    report("gateway, 32 connections", "requests a second", **rate)
    report("that over nginx's", "times", turnhouse=rate["turnhouse"] / rate["nginx"])


def private_memory(pid: int) -> float:
    """In MiB, of a process and all below it."""
    status = Path(f"/proc/{pid}/status").read_text()
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    below = sum(private_memory(int(child)) for it in tasks for child in it.read_text().split())
    return int(status.partition("\nRssAnon:")[2].split()[0]) / 1024 + below


async def hold_streams(pids: dict[str, int]) -> None:
    """Each stream gets its first chunk, and the rest only once all of them have."""
    all_began = asyncio.Barrier(STREAMS + 1)
    released = asyncio.Event()

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if (await reader.readuntil(b"\r\n\r\n")).startswith(f"POST {PATH}".encode()):
            writer.write(
                f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n{FIRST}".encode()
            )
            await released.wait()
            writer.write(REST.encode())
        else:
            writer.write(
                b"HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
            )
        await reader.read()
        writer.close()

    async def ask() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", GATEWAY)
        head = f"POST {PATH} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}"
        writer.write(f"{head}\r\nContent-Length: {len(body('m'))}\r\n\r\n{body('m')}".encode())
        await reader.readuntil(b'"ok"')
        await all_began.wait()
        await reader.readuntil(b'"finish_reason":"stop"')
        writer.close()

    async with (
        await asyncio.start_server(answer, "127.0.0.1", HOLDER, backlog=4096),
        asyncio.timeout(120),
    ):
        began = time.perf_counter()
        asked = asyncio.gather(*(ask() for _ in range(STREAMS)))
        await all_began.wait()
        seconds = time.perf_counter() - began
        memory = {name: private_memory(pid) for name, pid in pids.items()}
        released.set()
        await asked
    report(f"{STREAMS:,} streams at once, until all have begun", "s", turnhouse=seconds)
    report("with them", "private MiB", **memory, all=sum(memory.values()))


def streams(setup: Setup) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with with_gateway(setup, HOLDER) as (daemon, pid):
        assert daemon.process
        asyncio.run(hold_streams({"gateway": pid, "daemon_and_sidecar": daemon.process.pid}))
