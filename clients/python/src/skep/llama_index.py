"""LlamaIndex tools, with one sandbox for each `Context`."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context

from . import threads
from .sandbox import AsyncSandbox
from .threads import Threads

THREAD_KEY = "skep_thread"
MARK_KEY = "skep_mark"


async def thread_of(ctx: Context) -> str:
    """The thread that the context's store names under `skep_thread`, or else a new one."""
    async with ctx.store.edit_state() as state:
        if state.get(THREAD_KEY) is None:
            state[THREAD_KEY] = uuid.uuid4().hex
        return str(state[THREAD_KEY])


def tools(sandboxes: Threads, *, checkpoints: bool = False) -> list[FunctionTool]:
    """`run_command` and `delegate_task`.

    With `checkpoints`, a context that is restored from a saved one gets the files of that time.
    """

    @asynccontextmanager
    async def sandbox_of(ctx: Context) -> AsyncIterator[AsyncSandbox]:
        async with sandboxes.exclusive(await thread_of(ctx)) as sandbox:
            if checkpoints:
                await threads.align(sandbox, await ctx.store.get(MARK_KEY, None))
            yield sandbox
            if checkpoints:
                await ctx.store.set(MARK_KEY, await threads.mark(sandbox))

    async def run_command(ctx: Context, command: str, timeout: int | None = None) -> str:
        async with sandbox_of(ctx) as sandbox:
            return await threads.run_command(sandbox, command, timeout)

    async def delegate_task(ctx: Context, prompt: str) -> str:
        async with sandbox_of(ctx) as sandbox:
            return await threads.delegate_task(sandbox, prompt)

    return [
        FunctionTool.from_defaults(async_fn=run_command, description=threads.RUN_COMMAND),
        FunctionTool.from_defaults(async_fn=delegate_task, description=threads.DELEGATE_TASK),
    ]
