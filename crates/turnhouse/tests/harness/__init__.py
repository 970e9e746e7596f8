"""Drives the built binary as its users do: by its commands, its socket and its files."""

from .client import Client, RpcError
from .house import (
    BINARY,
    BUILT_IN,
    FILE_TOOLS,
    NARROW,
    PROBE,
    PYTHON,
    READ_ONLY,
    SCRIPT,
    TARGET,
    House,
    eventually,
    is_alive,
    notices,
    of_type,
    rounds,
    script,
)
from .openai_mock import OpenAiMock, chunk

__all__ = [
    "BINARY",
    "BUILT_IN",
    "FILE_TOOLS",
    "NARROW",
    "PROBE",
    "PYTHON",
    "READ_ONLY",
    "SCRIPT",
    "TARGET",
    "Client",
    "House",
    "OpenAiMock",
    "RpcError",
    "chunk",
    "eventually",
    "is_alive",
    "notices",
    "of_type",
    "rounds",
    "script",
]
