"""LangChain tools, with one sandbox for each `thread_id`."""

import functools
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired, TypeVar, cast

from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import ModelRequest, PrivateStateAttr, ToolCallRequest
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool

from . import threads
from ._loop import block_on
from .threads import Mark, Threads

T = TypeVar("T")
R = TypeVar("R", bound="ModelRequest[Any] | ToolCallRequest")


def current_thread() -> str:
    """The `thread_id` of the run that is calling."""
    thread = ensure_config().get("configurable", {}).get("thread_id")
    if thread is None:
        raise ValueError('a sandbox needs a thread: pass {"configurable": {"thread_id": …}}')
    return str(thread)


def tools(sandboxes: Threads) -> list[BaseTool]:
    """`run_command` and `delegate_task`."""

    async def run_command(command: str, timeout: int | None = None) -> str:
        async with sandboxes.exclusive(current_thread()) as sandbox:
            return await threads.run_command(sandbox, command, timeout)

    async def delegate_task(prompt: str) -> str:
        async with sandboxes.exclusive(current_thread()) as sandbox:
            return await threads.delegate_task(sandbox, prompt)

    return [_tool(run_command, threads.RUN_COMMAND), _tool(delegate_task, threads.DELEGATE_TASK)]


def _tool(coroutine: Callable[..., Awaitable[str]], description: str) -> BaseTool:
    @functools.wraps(coroutine)
    def blocking(*args: Any, **kwargs: Any) -> str:
        return block_on(coroutine(*args, **kwargs))

    return StructuredTool.from_function(blocking, coroutine, description=description)


class _State(AgentState[Any]):
    skep: NotRequired[Annotated[Mark, PrivateStateAttr]]


class Checkpoints(AgentMiddleware[_State, Any]):
    """Keeps a sandbox checkpoint in the graph's own, so that time travel takes the files along.

    One is taken before each model call. A replay can begin at any node, so each node checks.
    """

    state_schema = _State

    def __init__(self, sandboxes: Threads) -> None:
        self._sandboxes = sandboxes

    async def abefore_model(self, state: _State, runtime: object) -> dict[str, Any]:
        # The graph also saves between the tools and this node, with the mark from before the tools.
        # A replay from there finds the later mark by the message that it was taken after.
        step = state["messages"][-1].id or ""
        async with self._sandboxes.exclusive(current_thread()) as sandbox:
            known = await threads.align(sandbox, state.get("skep"), step)
            return {"skep": known or await threads.mark(sandbox, step)}

    def before_model(self, state: _State, runtime: object) -> dict[str, Any]:
        return block_on(self.abefore_model(state, runtime))

    async def awrap_tool_call(self, request: R, handler: Callable[[R], Awaitable[T]]) -> T:
        await self._align(request)
        return await handler(request)

    def wrap_tool_call(self, request: R, handler: Callable[[R], T]) -> T:
        block_on(self._align(request))
        return handler(request)

    awrap_model_call = awrap_tool_call
    wrap_model_call = wrap_tool_call

    async def _align(self, request: R) -> None:
        async with self._sandboxes.exclusive(current_thread()) as sandbox:
            await threads.align(sandbox, cast(_State, request.state).get("skep"))
