"""Runs Phoenix in a network namespace of its own, since its gRPC port binds every interface.

It has no way out. The way in is a pair of sockets that listen on this machine's loopback, which the
namespace inherits and relays to Phoenix's ports.
"""

import asyncio
import contextlib
import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

PORTS = 6006, 4317
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
PATIENCE = 300
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Phoenix(contextlib.AbstractContextManager):
    def __init__(self, folder):
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in PORTS]
        self.http, self.grpc = (f"http://127.0.0.1:{it.getsockname()[1]}" for it in listeners)
        self.log = folder / "phoenix.log"
        descriptors = [it.detach() for it in listeners]
        env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder),
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        }
        apart = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child"]
        command = [*apart, sys.executable, __file__, *map(str, descriptors)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=env, pass_fds=descriptors, stdout=log, stderr=log)
        for descriptor in descriptors:
            socket.close(descriptor)

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def read(self, path, until=lambda _: True):
        """The `data` of an answer of its REST API, once that passes a test."""
        deadline, data = time.monotonic() + PATIENCE, None
        while time.monotonic() < deadline and self.process.poll() is None:
            with contextlib.suppress(OSError), DIRECT.open(f"{self.http}/v1/{path}", timeout=30) as answer:
                if until(data := json.load(answer)["data"]):
                    return data
            time.sleep(0.5)
        sys.exit(f"Phoenix did not give what was awaited at {path}: {data}\n{self.log.read_text()}")


async def pump(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()


def relay_to(port):
    async def relay(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(pump(reader, inner_writer), pump(inner_reader, writer))

    return relay


async def inside(descriptors):
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    for descriptor, port in zip(descriptors, PORTS, strict=True):
        await asyncio.start_server(relay_to(port), sock=socket.socket(fileno=int(descriptor)))
    phoenix = await asyncio.create_subprocess_exec(Path(sys.executable).with_name("phoenix"), "serve")
    await phoenix.wait()


if __name__ == "__main__":
    asyncio.run(inside(sys.argv[1:]))
