"""Usage: deep_agents.py PROMPT. Runs Deep Agents, and prints how many of its commands succeeded."""

import os
import sys

from deepagents import create_deep_agent
from deepagents.backends import LocalShellBackend
from deepagents.backends.protocol import ExecuteResponse
from langchain_openai import ChatOpenAI

statuses: list[int | None] = []


class CountingBackend(LocalShellBackend):
    """The local shell, which also notes each command's status."""

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        response = super().execute(command, timeout=timeout)
        statuses.append(response.exit_code)
        return response


def main(prompt: str) -> None:
    model = ChatOpenAI(model=os.environ["SKEP_MODEL"], use_responses_api=False)
    backend = CountingBackend(root_dir=os.getcwd(), virtual_mode=True)
    agent = create_deep_agent(model=model, backend=backend)
    agent.invoke({"messages": [{"role": "user", "content": prompt}]}, {"recursion_limit": 100_000})
    print(statuses.count(0))


if __name__ == "__main__":
    main(sys.argv[1])
