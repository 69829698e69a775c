import asyncio

import skep
from harness import run_examples, until
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.workflow import Context
from skep.llama_index import thread_of, tools


def scripted(script):
    """Makes the calls that `script` has for the user's message, then answers with the last result."""

    def reply(messages, **options):
        if messages[-1].role == "tool":
            return ChatMessage(role="assistant", content=messages[-1].content)
        calls = [
            ToolCallBlock(tool_call_id=f"{len(messages)}-{n}", tool_name=tool, tool_kwargs=args)
            for n, (tool, args) in enumerate(script[messages[-1].content])
        ]
        return ChatMessage(role="assistant", blocks=calls)

    return MockFunctionCallingLLM(response_generator=reply, is_chat_model=True)


def run(*commands):
    return [("run_command", {"command": command}) for command in commands]


def test_an_agent_uses_a_package_after_a_sleep(client, index):
    script = {
        "Install": run(index.install, "touch mine"),
        "Use": run("python -c 'import greeting'"),
        "Hand over": [("delegate_task", {"prompt": "List"})],
    }
    threads = skep.Threads(client, idle=5)
    agent = FunctionAgent(llm=scripted(script), tools=tools(threads))

    async def converse():
        ctx = Context(agent)
        await agent.run("Install", ctx=ctx)
        task = threads.sandbox(await thread_of(ctx)).task
        until(lambda: not task.info().awake)
        asleep, fetched = task.info().seq, len(index.requests)

        assert "hello from the index" in str(await agent.run("Use", ctx=ctx))
        assert "vm.ready" in [event.type for event in task.events(asleep)]
        assert len(index.requests) == fetched > 0
        assert "Found mine" in str(await agent.run("Hand over", ctx=ctx))
        assert "No module named" in str(await agent.run("Use"))

    asyncio.run(converse())


def test_a_restored_context_gets_its_files_back(server, project):
    script = {"Run the tests": run("cat a.txt"), "Add": run("echo two >> a.txt; cat a.txt")}
    names = run_examples("LlamaIndex", model=scripted(script))
    agent = names["agent"]

    async def converse():
        answer, saved = await names["chat"]()
        assert str(answer) == "one\n[exit code 0]"
        ctx = Context.from_dict(agent, saved)
        await agent.run("Add", ctx=ctx)
        assert str(await agent.run("Add", ctx=ctx)) == "one\ntwo\ntwo\n[exit code 0]"
        again = await agent.run("Add", ctx=Context.from_dict(agent, saved))
        assert str(again) == "one\ntwo\n[exit code 0]"

    asyncio.run(converse())
