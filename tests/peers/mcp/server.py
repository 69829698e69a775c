"""A server made with the official SDK. Run as a program, it speaks on stdio."""

import os
from typing import Annotated

from mcp import MCPError
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

Mirrored = Annotated[int, Field(json_schema_extra={"x-mcp-header": "Addend"})]


async def refuse_handshake(context, call_next):
    if context.method == "initialize":
        raise MCPError(-32601, "This server has only the revision without a handshake")
    return await call_next(context)


def make(handshake=True):
    server = MCPServer("check", log_level="CRITICAL", middleware=[] if handshake else [refuse_handshake])

    @server.tool()
    async def add(a: Mirrored, b: int, context: Context) -> int:
        """Adds two numbers."""
        await context.report_progress(1, 2, "adding")
        return a + b

    @server.tool()
    def describe(context: Context) -> str:
        """Says where it runs, under which revision, and with what credentials it was called."""
        credentials = (context.headers or {}).get("authorization")
        return f"{os.uname().nodename} {context.request_context.protocol_version} {credentials}"

    return server


if __name__ == "__main__":
    make().run()
