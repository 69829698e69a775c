"""A command that runs in a sandbox, with its input and output."""

import asyncio
import codecs
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from signal import SIGTERM
from typing import Literal, Self

from aiohttp import ClientWebSocketResponse, WSMsgType

from ._text import as_bytes
from ._transport import Json, Server, decode
from .errors import ConnectionLost, SkepError
from .records import ExecResult, Output, parse

MAX_OUTPUT = 16 << 20
INPUT_CHUNK = 1 << 18
# With this many pieces of output unread, the command waits for its reader.
UNREAD_PIECES = 1024
# How long the server lets it wait.
STALL_SECONDS = 30


class AsyncProcess:
    """Iterate over it for its output. Leaving its `with` block kills a command that still runs."""

    _socket: ClientWebSocketResponse

    def __init__(self, server: Server, path: str, request: Json) -> None:
        self._settled = asyncio.Event()
        self._started = False
        self._stalled = False
        self._pieces: asyncio.Queue[Output | None] = asyncio.Queue()
        self._room = asyncio.Semaphore(UNREAD_PIECES)
        first = json.dumps(request, default=os.fspath)
        self._reader = asyncio.create_task(self._read(server, path, first))
        self._reader.add_done_callback(self._on_end)

    async def _read(self, server: Server, path: str, request: str) -> ExecResult:
        """Reads apart from the caller, so that pings are answered while it does other things."""
        decoder = codecs.getincrementaldecoder("utf-8")
        decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}
        async with server.socket(path) as self._socket:
            await self._socket.send_str(request)
            while True:
                frame = await self._socket.receive()
                if frame.type is WSMsgType.BINARY:
                    stream: Literal["stdout", "stderr"]
                    stream, data = "stderr" if frame.data[0] == 2 else "stdout", frame.data[1:]
                    since = time.monotonic()
                    await self._room.acquire()
                    self._stalled |= time.monotonic() - since >= STALL_SECONDS
                    self._pieces.put_nowait(Output(stream, data, decoders[stream].decode(data)))
                elif (message := decode(frame))["type"] == "exit":
                    return parse(ExecResult, message)
                elif message["type"] == "started":
                    self._started = True
                    self._settled.set()

    def _on_end(self, _: object) -> None:
        self._settled.set()
        self._pieces.put_nowait(None)

    def _end(self) -> ExecResult:
        if self._reader.cancelled():
            raise SkepError("the command was closed before it ended")
        if self._stalled and isinstance(lost := self._reader.exception(), ConnectionLost):
            why = f"the output was not read for {STALL_SECONDS} s, so the server killed the command"
            raise ConnectionLost(f"{why}: read it as it comes, or send it to a file") from lost
        return self._reader.result()

    async def _start(self) -> Self:
        try:
            await self._settled.wait()
        except asyncio.CancelledError:
            await self.close()
            raise
        if not self._started:
            self._end()
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def __aiter__(self) -> AsyncIterator[Output]:
        while piece := await self._pieces.get():
            self._room.release()
            yield piece
        self._pieces.put_nowait(None)
        self._end()

    async def write(self, data: str | bytes) -> None:
        """Adds to standard input. What comes after the command's end is dropped."""
        data = as_bytes(data)
        with suppress(ConnectionError):
            for start in range(0, len(data), INPUT_CHUNK):
                await self._socket.send_bytes(data[start : start + INPUT_CHUNK])

    async def close_stdin(self) -> None:
        await self._tell(type="eof")

    async def signal(self, number: int = SIGTERM) -> None:
        """Signals the command's process group. 9 kills all that it started."""
        await self._tell(type="signal", signal=number)

    async def resize(self, rows: int, columns: int) -> None:
        await self._tell(type="resize", rows=rows, columns=columns)

    async def _tell(self, **message: object) -> None:
        # The reader learns why a connection ended, and reports it.
        with suppress(ConnectionError):
            await self._socket.send_json(message)

    async def wait(self, max_output: int = MAX_OUTPUT) -> ExecResult:
        """Reads to the end. The result has the output that was not iterated over."""
        kept = {"stdout": _Ends(max_output), "stderr": _Ends(max_output)}
        async for piece in self:
            kept[piece.stream].add(piece.data)
        stdout, stderr = kept.values()
        truncated = bool(stdout.omitted or stderr.omitted)
        return replace(self._end(), stdout=str(stdout), stderr=str(stderr), truncated=truncated)

    async def close(self) -> None:
        """Kills the command if it still runs."""
        self._reader.cancel()
        await asyncio.gather(self._reader, return_exceptions=True)


class _Ends:
    """The first and the last bytes of a stream, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head, self._tail = bytearray(), bytearray()
        self.omitted = 0

    def add(self, data: bytes) -> None:
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        excess = max(0, len(self._head) + len(self._tail) - self._limit)
        del self._tail[:excess]
        self.omitted += excess

    def __str__(self) -> str:
        gap = f"\n[{self.omitted} bytes omitted]\n".encode() if self.omitted else b""
        return (self._head + gap + self._tail).decode(errors="replace")
