"""A port of a sandbox, served on this machine's loopback."""

import asyncio
import logging
from contextlib import closing, suppress
from typing import Self

from aiohttp import ClientWebSocketResponse, WSMsgType

from ._transport import Server, decode
from .errors import SkepError
from .process import INPUT_CHUNK

log = logging.getLogger(__name__)

HOST = "127.0.0.1"


class AsyncForward:
    """Listens on `port` of 127.0.0.1. Leaving its `with` block ends its connections."""

    port: int
    _listener: asyncio.Server

    def __init__(self, server: Server, path: str) -> None:
        self._server = server
        self._path = path
        self._connections: set[asyncio.Task[None]] = set()

    async def _listen(self, port: int) -> Self:
        self._listener = await asyncio.start_server(self._accept, HOST, port)
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._carry(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                async with self._server.socket(self._path) as socket:
                    sending = asyncio.create_task(_send(reader, socket))
                    try:
                        await _receive(socket, writer)
                    finally:
                        sending.cancel()
            except SkepError as error:
                log.warning("a connection to port %d failed: %s", self.port, error)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._listener.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)


async def _send(reader: asyncio.StreamReader, socket: ClientWebSocketResponse) -> None:
    with suppress(ConnectionError):
        while data := await reader.read(INPUT_CHUNK):
            await socket.send_bytes(data)
    with suppress(ConnectionError):
        await socket.send_json({"type": "eof"})


async def _receive(socket: ClientWebSocketResponse, writer: asyncio.StreamWriter) -> None:
    """Returns when both sides are done, or the local one has left."""
    while True:
        frame = await socket.receive()
        kind = "data" if frame.type is WSMsgType.BINARY else decode(frame)["type"]
        try:
            if kind == "data":
                writer.write(frame.data[1:])
                await writer.drain()
            elif kind == "eof":
                writer.write_eof()
            elif kind == "exit":
                return
        except OSError:
            return
