"""What the client raises."""

from . import api
from ._kit import Json


class TurnhouseError(Exception):
    """The base of the client's errors."""


class DaemonUnavailable(TurnhouseError):
    """No daemon could be found or started, or the one that was found cannot be used."""


class Disconnected(TurnhouseError):
    """The connection ended first. What was asked of the daemon may have been done, or not."""


class RpcError(TurnhouseError):
    """A request was not accepted. `code` and `data` are those of the JSON-RPC error."""

    def __init__(self, message: str, code: int, data: Json | None = None) -> None:
        super().__init__(message, code, data)
        self.code = code
        self.data = data or {}

    def __str__(self) -> str:
        return str(self.args[0])


class TurnFailed(TurnhouseError):
    """A turn did not complete. `code` is that of its error, or `canceled`."""

    def __init__(self, result: api.TurnResult, error: api.TurnError | None = None) -> None:
        super().__init__(result, error)
        self.result = result
        self._error = error or result.get("error")
        self.code: str = self._error["code"] if self._error else "canceled"

    def __str__(self) -> str:
        return _describe(self._error) if self._error else "the turn was canceled"


class OutputInvalid(TurnFailed):
    """A turn's last reply does not fit the type that was asked for."""


class ModelFailed(TurnhouseError):
    """The call of `stream` failed. `ending` is its `finished` event."""

    def __init__(self, ending: api.FinishedModelEvent, error: api.TurnError) -> None:
        super().__init__(ending, error)
        self.ending = ending
        self.code: str = error["code"]

    def __str__(self) -> str:
        return _describe(self.args[1])


def not_found(message: str) -> RpcError:
    return RpcError(message, -32001, {"code": "not_found"})


def _describe(error: api.TurnError) -> str:
    # A sidecar wrote the detail, so it is quoted, with any control characters escaped.
    detail = error.get("detail")
    return f"{error['message']}: {detail!r}" if detail else error["message"]
