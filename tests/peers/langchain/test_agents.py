import pytest
import skep
from deepagents import create_deep_agent
from harness import run_examples, until
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from skep.deepagents import SkepBackend
from skep.langchain import Checkpoints, tools


class Scripted(BaseChatModel):
    """Makes the calls that its script has for the user's message, then answers with their results."""

    script: dict

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        if isinstance(messages[-1], HumanMessage):
            calls = enumerate(self.script[messages[-1].text])
            calls = [
                {"name": tool, "args": args, "id": f"{len(messages)}-{n}"}
                for n, (tool, args) in calls
            ]
            reply = AIMessage("", tool_calls=calls)
        else:
            asked = max(n for n, message in enumerate(messages) if message.type == "ai")
            reply = AIMessage("\n".join(message.text for message in messages[asked + 1 :]))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def thread(name):
    return {"configurable": {"thread_id": name}}


def answer(state):
    return state["messages"][-1].text


def test_a_deep_agent_uses_a_package_after_a_sleep(client, index):
    use = [("execute", {"command": "python -c 'import greeting'"})]
    script = {
        "Install": [("execute", {"command": index.install})],
        "Use": use,
        "Hand over": [("task", {"description": "Use", "subagent_type": "general-purpose"})],
    }
    threads = skep.Threads(client, idle=5)
    agent = create_deep_agent(
        Scripted(script=script),
        backend=SkepBackend(threads),
        middleware=[Checkpoints(threads)],
        checkpointer=InMemorySaver(),
    )
    assert "Successfully installed greeting" in answer(
        agent.invoke({"messages": "Install"}, thread("a"))
    )
    task = threads.sandbox("a").task
    until(lambda: not task.info().awake)
    asleep, fetched = task.info().seq, len(index.requests)

    assert "hello from the index" in answer(agent.invoke({"messages": "Use"}, thread("a")))
    assert "vm.ready" in [event.type for event in task.events(asleep)]
    assert len(index.requests) == fetched
    assert "hello from the index" in answer(agent.invoke({"messages": "Hand over"}, thread("a")))
    assert "No module named" in answer(agent.invoke({"messages": "Use"}, thread("b")))


async def test_the_tools_share_a_threads_files_with_skeps_agent(client):
    calls = [("run_command", {"command": "touch mine"}), ("delegate_task", {"prompt": "List"})]
    script = {"Both": calls, "Read": [("run_command", {"command": "cat report.txt; exit 3"})]}
    threads = skep.Threads(client)
    agent = create_agent(Scripted(script=script), tools(threads))
    assert "[exit code 0]\nFound mine" in answer(
        await agent.ainvoke({"messages": "Both"}, thread("c"))
    )
    read = answer(await agent.ainvoke({"messages": "Read"}, thread("c")))
    assert read.startswith("mine\n") and read.endswith("[exit code 3]")
    with pytest.raises(ValueError, match="thread_id"):
        await agent.ainvoke({"messages": "Read"})
    threads.sandbox("c").destroy()


def test_the_files_follow_a_replay_from_every_checkpoint(server, project):
    def add(*words):
        return [("run_command", {"command": f"echo {word} >> log"}) for word in words]

    script = {"Run the tests": add("a"), "More": add("b", "b"), "Branch": add("c")}
    names = run_examples("LangChain", model=Scripted(script=script))
    agent, config, box = names["agent"], names["config"], names["threads"].sandbox("chat-1")
    first = agent.get_state(config).config
    agent.invoke({"messages": "More"}, config)
    assert box.read("log") == b"a\nb\nb\n"
    assert "checkpoint.restored" not in [event.type for event in box.task.events()]

    second_turn = [
        state
        for state in agent.get_state_history(config)
        if state.next and "More" in [message.text for message in state.values["messages"]]
    ]
    assert {state.next[0] for state in second_turn} == {
        "Checkpoints.before_model",
        "model",
        "tools",
    }
    for state in second_turn:
        agent.invoke({"messages": "Branch"}, first)
        assert box.read("log") == b"a\nc\n"
        agent.invoke(None, state.config)
        assert box.read("log") == b"a\nb\nb\n", state.next
    box.destroy()


def test_the_deep_agents_example(server, project):
    script = {"Run the tests": [("read_file", {"file_path": "/workspace/a.txt"})]}
    names = run_examples("Deep Agents", model=Scripted(script=script))
    assert "one" in answer(names["state"])
    names["threads"].sandbox("chat-2").destroy()
