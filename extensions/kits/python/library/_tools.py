"""Functions as tools. pydantic is imported only when needed, so that the kit works without it."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import api
from ._kit import Failure, Json

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class Tool:
    """A function that the model may call. Wrap one in this only to set these options.

    The name is by default the function's, and the description its docstring. The input's schema
    comes from its annotations. One that is `read_only` needs no approval, and runs beside others.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
    ) -> None:
        inner = function.func if isinstance(function, functools.partial) else function
        name = name or getattr(inner, "__name__", None)
        if not name:
            raise TypeError(f"{function!r} has no name; pass it as Tool(function, name=…)")
        self._function = function
        self._arguments = _arguments_of(function)
        self._spec: api.ClientTool = {
            "name": name,
            "description": description or inspect.getdoc(inner) or "",
            "input_schema": self._arguments.json_schema(),
            "read_only": read_only,
        }
        if self._spec["input_schema"].get("type") != "object":
            raise TypeError(f"the tool `{name}` has to take all of its arguments by name")

    async def _run(self, input: Json) -> str:
        from pydantic import ValidationError
        from pydantic_core import to_json

        try:
            arguments = self._arguments.validate_json(to_json(input))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors())
            raise Failure("; ".join(faults)) from error
        result = await invoke(functools.partial(self._function, **arguments))
        return result if isinstance(result, str) else to_json(result).decode()


def _arguments_of(function: Callable[..., Any]) -> "TypeAdapter[Json]":
    """Validates a function's arguments, without calling it."""
    from pydantic import TypeAdapter

    # pydantic calls what it validates, and would look up postponed annotations in this module. So
    # it gets a stand-in, whose annotations are resolved, and which gives its arguments back.
    stand_in: Any = lambda **arguments: arguments  # noqa: E731
    stand_in.__signature__ = signature = inspect.signature(function, eval_str=True)
    stand_in.__annotations__ = {
        name: it.annotation
        for name, it in signature.parameters.items()
        if it.annotation is not it.empty
    }
    return TypeAdapter(stand_in)


async def invoke(call: Callable[[], Any]) -> Any:
    """Runs one of the application's functions. One that may block is given a thread."""
    try:
        result = call() if inspect.iscoroutinefunction(call) else await _on_a_thread(call)
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, asyncio.CancelledError) as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        # The first would end the event loop, and the second would leave its request unanswered.
        raise RuntimeError(f"the function raised {error!r}") from error


def _on_a_thread(call: Callable[[], Any]) -> asyncio.Future[Any]:
    """Unlike `asyncio.to_thread`, a function that outlives its call lets the program end."""
    outcome = concurrent.futures.Future[Any]()

    def run() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            outcome.set_result(call())
        except StopIteration as error:
            # An asyncio future cannot carry it, so its reader would wait for ever.
            outcome.set_exception(RuntimeError(f"the function raised {error!r}"))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return asyncio.wrap_future(outcome)
