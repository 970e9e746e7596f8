"""llama.cpp and Ollama, serving the GGUF file that REAL_MODEL names."""

import os
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

from .house import REPOSITORY, eventually

TEMPLATES = REPOSITORY / "scripts/real-model"
NAME = "smol"
# These are the servers' settings, so that Turnhouse's can all be the defaults. Unchecked, a small
# model answers differently each time, and may go on until its window is full.
MAX_REPLY_TOKENS = 160


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command, url, log, env=None):
    def is_ready():
        assert process.poll() is None, log.read_text()
        with suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return True

    with (
        log.open("w") as output,
        subprocess.Popen(command, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            eventually(is_ready)
            yield
        finally:
            process.terminate()


@contextmanager
def llama_cpp(folder, template="chatml-tools.jinja"):
    """Gives the server's origin."""
    port = free_port()
    flags = f"--alias {NAME} --host 127.0.0.1 --port {port} --ctx-size 8192 --parallel 1"
    flags += f" --flash-attn on --offline --no-webui --jinja --temp 0 --predict {MAX_REPLY_TOKENS}"
    files = ["--model", os.environ["REAL_MODEL"], "--chat-template-file", TEMPLATES / template]
    origin = f"http://127.0.0.1:{port}"
    with serving(["llama-server", *files, *flags.split()], f"{origin}/health", folder / "log"):
        yield origin


@contextmanager
def ollama(folder):
    """Gives the server's origin."""
    origin = f"http://127.0.0.1:{free_port()}"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "OLLAMA_HOST": origin}
    env["OLLAMA_NO_CLOUD"] = "1"
    (folder / "Modelfile").write_text(
        f"FROM {os.environ['REAL_MODEL']}\n"
        f'TEMPLATE """{(TEMPLATES / "chatml-tools.gotmpl").read_text()}"""\n'
        f"PARAMETER temperature 0\nPARAMETER num_predict {MAX_REPLY_TOKENS}\n"
    )
    with serving(["ollama", "serve"], origin, folder / "log", env):
        create = ["ollama", "create", NAME]
        subprocess.run(create, cwd=folder, env=env, check=True, capture_output=True)
        yield origin
