"""One sandbox for each conversation, and what the agent frameworks' tools do in it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TypedDict, Unpack
from weakref import WeakValueDictionary

from ._loop import block_on
from .blocking import Client, Sandbox
from .client import AsyncClient
from .errors import Refused, SkepError
from .options import SandboxSetup
from .sandbox import AsyncSandbox

RUN_COMMAND = (
    "Run a shell command in this conversation's Linux VM, and get its output. "
    "Files and installed packages stay between calls. To run code, write it to a file or pipe it "
    "into its interpreter. `timeout` is in seconds."
)
DELEGATE_TASK = (
    "Hand a whole task to an agent that works on the files of this conversation's Linux VM, and "
    "get its answer. It cannot see this conversation, so say all that it needs in `prompt`. "
    "Background processes end when it starts."
)
COMMAND_SECONDS = 600
MODEL_OUTPUT = 30_000
# Refusals that a model can mend by making another call.
MODELS_MISTAKES = ("invalid", "too_large", "conflict")
# The label of each checkpoint that a framework's own refers to starts with this.
MARK = "thread:"


class Threads:
    """Persistent sandboxes, each made from `setup` when its thread first needs one.

    Thread ids are shared by a team's programs: `prefix` keeps one program's apart.
    """

    def __init__(
        self,
        client: Client | AsyncClient | None = None,
        *,
        prefix: str = "",
        **setup: Unpack[SandboxSetup],
    ) -> None:
        self._client = client.aio if isinstance(client, Client) else client or AsyncClient()
        self._prefix = prefix
        self._setup = setup
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    def sandbox(self, thread: str) -> Sandbox:
        return Sandbox(block_on(self.asandbox(thread)))

    async def asandbox(self, thread: str) -> AsyncSandbox:
        return await self._client.sandbox(self._prefix + thread, **self._setup)

    @asynccontextmanager
    async def exclusive(self, thread: str) -> AsyncIterator[AsyncSandbox]:
        """Puts a model's parallel calls in line: a turn or a rollback would end the others."""
        async with self._locks.setdefault((asyncio.get_running_loop(), thread), asyncio.Lock()):
            yield await self.asandbox(thread)


async def run_command(sandbox: AsyncSandbox, command: str, timeout: int | None) -> str:
    """The result of a command, in words for a model."""
    timeout = timeout or COMMAND_SECONDS
    try:
        result = await sandbox.exec(command, timeout=timeout, max_output=MODEL_OUTPUT)
    except Refused as error:
        if error.code not in MODELS_MISTAKES:
            raise
        return f"[not run: {error}]"
    end = "timed out" if result.timed_out else f"exit code {result.exit_code}"
    return f"{result.output.rstrip()}\n[{end}]".lstrip("\n")


async def delegate_task(sandbox: AsyncSandbox, prompt: str) -> str:
    """The result of a turn of Skep's agent, in words for a model."""
    await sandbox.task.send(prompt)
    try:
        info = await sandbox.task.wait()
    except asyncio.CancelledError:
        with suppress(SkepError):
            await sandbox.task.cancel()
        raise
    return (info.answer or "") if info.ok else f"[status {info.status}: {info.error}]"


class Mark(TypedDict):
    """What a framework saves in its own checkpoint. The keys are a stored format."""

    sandbox: str
    checkpoint: int


async def mark(sandbox: AsyncSandbox, step: str = "") -> Mark:
    return Mark(sandbox=sandbox.id, checkpoint=await sandbox.checkpoint(MARK + step))


async def align(sandbox: AsyncSandbox, saved: Mark | None, step: str | None = None) -> Mark | None:
    """Rolls back if the framework has gone back: that is, if the files descend from another mark.

    The goal is `saved`, or a later mark of this very `step`, which is then returned. The journal
    says where the files stand, so this works from any process. A conversation that simply goes on
    keeps its processes, and the files that others have added.
    """
    goal = head = saved["checkpoint"] if saved and saved["sandbox"] == sandbox.id else None
    known = None
    async for event in sandbox.task.events(goal or 0):
        if event.type == "checkpoint.restored":
            head = event["checkpoint"]
        elif event.type == "checkpoint.kept" and (event.get("label") or "").startswith(MARK):
            head = event["seq"]
            if step and event["label"] == MARK + step:
                goal, known = head, Mark(sandbox=sandbox.id, checkpoint=event["seq"])
    if goal is not None and goal != head:
        await sandbox.rollback(goal)
    return known
