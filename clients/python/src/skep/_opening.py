"""Lets `async with open()` stand for `async with await open()`."""

import functools
from collections.abc import Awaitable, Callable, Generator
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
C = TypeVar("C", bound=AbstractAsyncContextManager[Any])


class Opening(Generic[C]):
    """A context manager on its way: await it, or enter it."""

    def __init__(self, making: Awaitable[C]) -> None:
        self._making = making

    def __await__(self) -> Generator[Any, None, C]:
        return self._making.__await__()

    async def __aenter__(self) -> C:
        self._made = await self._making
        await self._made.__aenter__()
        return self._made

    async def __aexit__(self, *_: object) -> None:
        await self._made.__aexit__(None, None, None)


def opening(make: Callable[P, Awaitable[C]]) -> Callable[P, Opening[C]]:
    @functools.wraps(make)
    def begin(*args: P.args, **kwargs: P.kwargs) -> Opening[C]:
        return Opening(make(*args, **kwargs))

    return begin
