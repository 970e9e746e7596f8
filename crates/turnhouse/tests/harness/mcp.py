"""Where the reference MCP servers are, and config entries for servers."""

import json
import sys
from pathlib import Path

from .house import TARGET

NODE_BIN = TARGET.parent / "node/node_modules/.bin"
VENV_BIN = Path(sys.executable).parent


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f'"{key}" = {toml(each)}' for key, each in value.items()) + " }"
    return json.dumps(value, default=str)


def entry(name, **keys):
    return f"[mcp.{name}]\n" + "".join(f"{key} = {toml(value)}\n" for key, value in keys.items())
