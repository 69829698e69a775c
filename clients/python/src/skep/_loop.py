"""An event loop on a thread of its own, for blocking callers and for long-lived connections."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable
from concurrent.futures import Future
from contextlib import closing
from typing import TypeVar

T = TypeVar("T")

EXIT_SECONDS = 2


class _Background:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._process = os.getpid()
        self._exiting = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="skep", daemon=True)
        self._thread.start()
        atexit.register(self._stop)

    @property
    def inherited(self) -> bool:
        """A forked child has its parent's objects, but not its threads."""
        return self._process != os.getpid()

    def _run(self) -> None:
        # Not `asyncio.run`, whose clean-up starts a thread: Python 3.12 forbids that at exit.
        with closing(self.loop):
            self.loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        await self._exiting.wait()
        left = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)
        await self.loop.shutdown_asyncgens()

    def _stop(self) -> None:
        if not self.inherited:
            self.loop.call_soon_threadsafe(self._exiting.set)
            self._thread.join(EXIT_SECONDS)


_background: _Background | None = None
_starting = threading.Lock()


def start(work: Awaitable[T]) -> Future[T]:
    """Begins `work` on the background loop."""
    global _background

    async def awaited() -> T:
        return await work

    with _starting:
        if _background is None or _background.inherited:
            _background = _Background()
    return asyncio.run_coroutine_threadsafe(awaited(), _background.loop)


def block_on(work: Awaitable[T]) -> T:
    """Waits for `work`, and cancels it on Ctrl-C. The calling thread may have a loop of its own."""
    future = start(work)
    try:
        return future.result()
    finally:
        future.cancel()
