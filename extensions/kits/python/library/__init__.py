"""Run turns on the Turnhouse daemon, or write an extension for it.

`Client` and `AsyncClient` are the way in for an application, and `Extension` for an extension.
`turnhouse.api` has the types of everything that the daemon takes and gives.
"""

from . import api
from ._client import AsyncClient, AsyncSession
from ._errors import (
    DaemonUnavailable,
    Disconnected,
    ModelFailed,
    OutputInvalid,
    RpcError,
    TurnFailed,
    TurnhouseError,
)
from ._kit import (
    Command,
    Extension,
    Failure,
    HookAction,
    HookEvent,
    Json,
    ProviderRequest,
    Reference,
    Reply,
    ToolCall,
    ToolResult,
)
from ._responder import Answer
from ._sync import Client, Session, Turn
from ._tools import Tool
from ._turn import AsyncTurn, Result

__all__ = [
    "Answer",
    "AsyncClient",
    "AsyncSession",
    "AsyncTurn",
    "Client",
    "Command",
    "DaemonUnavailable",
    "Disconnected",
    "Extension",
    "Failure",
    "HookAction",
    "HookEvent",
    "Json",
    "ModelFailed",
    "OutputInvalid",
    "ProviderRequest",
    "Reference",
    "Reply",
    "Result",
    "RpcError",
    "Session",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Turn",
    "TurnFailed",
    "TurnhouseError",
    "api",
]
