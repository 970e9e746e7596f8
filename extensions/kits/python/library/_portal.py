"""An event loop on a thread of its own, for callers that have none."""

import asyncio
import concurrent.futures
import contextlib
import selectors
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from ._errors import DaemonUnavailable

P = ParamSpec("P")
T = TypeVar("T")


class Portal:
    """Any number of threads may use it at once. So may a program that has a loop of its own."""

    def __init__(self) -> None:
        # Not epoll, which a forked process shares: as that ends, it would unregister our sockets.
        self._loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self._stopping = asyncio.Event()
        # Held to submit work, so that none is submitted to a loop that will never run it.
        self._lock = threading.Lock()
        self._is_stopped = False
        self._thread = threading.Thread(target=self._serve, name="turnhouse", daemon=True)
        self._thread.start()

    @property
    def is_closed(self) -> bool:
        # A forked process does not have the thread.
        return self._is_stopped or not self._thread.is_alive()

    def run(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Awaits the function on the loop. Ctrl-C cancels it, and lets it clean up."""
        if threading.current_thread() is self._thread:
            raise RuntimeError("an `async` handler cannot use the blocking client; use `def`")
        ended = threading.Event()

        async def work() -> T:
            try:
                return await function(*args, **kwargs)
            finally:
                ended.set()

        with self._lock:
            if self.is_closed:
                raise DaemonUnavailable("the client is closed, or was made before a fork")
            outcome = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return outcome.result()
        except concurrent.futures.CancelledError:
            raise DaemonUnavailable("the client is closed") from None
        finally:
            if not outcome.done() and outcome.cancel():
                # It has a limit, since work that is canceled before its first step never runs.
                ended.wait(timeout=10)

    def iterate(self, events: AsyncIterator[T]) -> Iterator[T]:
        while True:
            try:
                yield self.run(events.__anext__)
            except StopAsyncIteration:
                return

    @contextlib.contextmanager
    def subscribe(
        self, manager: contextlib.AbstractAsyncContextManager[AsyncIterator[Any]]
    ) -> Iterator[Iterator[Any]]:
        events = self.run(manager.__aenter__)
        try:
            yield self.iterate(events)
        finally:
            if not self.is_closed:
                self.run(manager.__aexit__, None, None, None)

    def close(self) -> None:
        with self._lock:
            if not self.is_closed:
                self._loop.call_soon_threadsafe(self._stopping.set)
            self._is_stopped = True
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stopping.wait())
