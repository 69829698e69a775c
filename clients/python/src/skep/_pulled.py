"""An iterator that may be dropped halfway, with no word at the program's exit.

A generator that holds a connection cannot be: asyncio closes left-over generators in any order,
even those of nested context managers. Left-over tasks it cancels properly.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

Give = Callable[[T], Awaitable[None]]


async def pulled(produce: Callable[[Give[T]], Coroutine[Any, Any, None]]) -> AsyncIterator[T]:
    """Runs `produce` as a task, in which `give` waits as `yield` would."""
    given: asyncio.Queue[T | None] = asyncio.Queue()

    async def give(item: T) -> None:
        given.put_nowait(item)
        await given.join()

    producer = asyncio.create_task(produce(give))
    producer.add_done_callback(lambda _: given.put_nowait(None))
    try:
        while (item := await given.get()) is not None:
            yield item
            given.task_done()
        producer.result()
    finally:
        producer.cancel()
