"""Functions as tools. pydantic is imported only when needed, so that the kit works without it."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any, cast

from . import api
from ._kit import Failure, Json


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
        from pydantic import TypeAdapter, validate_call

        name = name or getattr(function, "__name__", None)
        if not name:
            raise TypeError(f"{function!r} has no name; pass it as Tool(function, name=…)")
        schema = TypeAdapter(cast(Any, function)).json_schema()
        if schema.get("type") != "object":
            raise TypeError(f"the tool `{name}` has to take all of its arguments by name")
        self._function = validate_call(function)
        self._spec: api.ClientTool = {
            "name": name,
            "description": description or inspect.getdoc(function) or "",
            "input_schema": schema,
            "read_only": read_only,
        }

    async def _run(self, input: Json) -> str:
        from pydantic import ValidationError
        from pydantic_core import to_json

        try:
            result = await invoke(self._function, **input)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, it['loc']))}: {it['msg']}" for it in error.errors())
            raise Failure("; ".join(faults)) from error
        return result if isinstance(result, str) else to_json(result).decode()


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls one of the application's functions. One that may block is given a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    outcome = concurrent.futures.Future[Any]()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function(*args, **kwargs))
            except Exception as error:
                # A future cannot carry StopIteration, and its reader would wait for ever.
                is_stop = isinstance(error, StopIteration)
                outcome.set_exception(RuntimeError(repr(error)) if is_stop else error)
            except BaseException as error:
                outcome.set_exception(RuntimeError(f"the function raised {error!r}"))

    # Not `asyncio.to_thread`: a function that outlives its call would keep the program from ending.
    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    result = await asyncio.wrap_future(outcome)
    return await result if inspect.isawaitable(result) else result
