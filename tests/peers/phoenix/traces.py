"""A real Phoenix receives two tasks of three workers, and its own API gives back what happened.

The first completes, and goes over HTTP. The VM of the second is killed, and it goes over gRPC with
gzip. The VMs are real, and the model is scripted.
"""

import json
import os
import signal
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from installation import SKEP, Installation
from server import Phoenix

PROMPT = "Write three notes"
JOBS = {"worker-1": "alpha", "worker-2": "beta", "worker-3": "gamma"}
KINDS = {"invoke_agent": "AGENT", "chat": "LLM", "execute_tool": "TOOL"}
CHAT = "chat"


def start(folder, command, variables):
    """Starts a task in which each worker runs `command`."""
    folder.mkdir()
    delegate = {"calls": [{"tool": "task", "args": {"description": job}} for job in JOBS.values()]}
    work = [{"tool": "execute", "args": {"command": command}}, {"text": "Wrote {{prompt}}"}]
    script = {"steps": [delegate, {"text": "All written"}], "agents": [{"steps": work}]}
    skep = Installation(folder)
    skep.configure(script | {"price": {"input": 2, "output": 8}})
    run = [SKEP, "run", "--json", "--metadata", "suite=peers", PROMPT]
    return subprocess.Popen(run, env=skep.env | variables, stdout=subprocess.PIPE)


def kill_vm(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            if Path(f"/proc/{child}/comm").read_text().startswith(("qemu", "firecracker")):
                os.kill(int(child), signal.SIGKILL)
                return True
            if kill_vm(child):
                return True
    return False


def of(events, kind):
    return [event for event in events if event["type"] == kind]


def messages(span, direction):
    """Roles and texts, as Phoenix made them of Skep's attributes."""
    attributes, found = span["attributes"], []
    while role := attributes.get((key := f"llm.{direction}_messages.{len(found)}.message") + ".role"):
        found.append((role, attributes.get(f"{key}.content")))
    return found


class Trace:
    """What Phoenix holds of a task, checked against all that is true of both tasks."""

    def __init__(self, phoenix, project, events, tree):
        whole = sum(tree.values())
        self.spans = phoenix.read(f"projects/{project}/spans?limit=1000", lambda spans: len(spans) >= whole)
        self.spans.sort(key=lambda span: span["attributes"]["skep.seq"])
        for span in self.spans:
            span["name"] = CHAT if span["name"].startswith("chat script:") else span["name"]
        names = {span["context"]["span_id"]: span["name"] for span in self.spans} | {None: None}
        found = Counter((span["name"], names[span["parent_id"]]) for span in self.spans)
        assert found == tree, (found - tree, tree - found)
        for span in self.spans:
            assert span["span_kind"] == KINDS.get(span["name"].split()[0], "CHAIN"), span
            assert span["attributes"]["session.id"] == events[0]["task"], span

        (root,) = self.named("turn 1")
        assert root["attributes"]["input.value"] == PROMPT and root["attributes"]["metadata.suite"] == "peers", root
        assert messages(self.named(CHAT, "coordinator")[0], "input")[1:] == [("user", PROMPT)]
        for worker, job in JOBS.items():
            first = self.named(CHAT, worker)[0]
            assert [role for role, _ in messages(first, "input")] == ["system", "user"], first
            assert messages(first, "input")[1] == ("user", job), first
            assert first["attributes"]["llm.output_messages.0.message.tool_calls.0.tool_call.function.name"] == "execute"

        (trace,), usage = phoenix.read(f"projects/{project}/traces"), events[-1]["usage"]
        totals = trace["token_count_prompt"], trace["token_count_completion"]
        assert totals == (usage["input_tokens"], usage["output_tokens"]) and all(totals), (trace, usage)
        cost = sum(span["attributes"]["llm.cost.total"] for span in self.named(CHAT))
        assert abs(cost - usage["cost"]) < 1e-9 < cost, (cost, usage)
        print(f"{project}: {whole} spans, {totals[0]} input and {totals[1]} output tokens")

    def named(self, name, agent=None):
        spans = [span for span in self.spans if span["name"] == name]
        return [span for span in spans if agent in (None, span["attributes"].get("gen_ai.agent.id"))]

    def failed(self):
        return {span["name"] for span in self.spans if span["status_code"] == "ERROR"}


def tree(chats):
    """How often each span is under each parent, if every agent made this many model calls."""
    edges = Counter([("turn 1", None), ("queue", "turn 1"), ("start_vm", "turn 1")])
    edges["invoke_agent coordinator", "turn 1"] = 1
    edges["execute_tool task", "invoke_agent coordinator"] = len(JOBS)
    for agent in "coordinator", *JOBS:
        edges[CHAT, f"invoke_agent {agent}"] = chats
    for worker in JOBS:
        edges[f"invoke_agent {worker}", "execute_tool task"] = 1
        edges["execute_tool execute", f"invoke_agent {worker}"] = 1
    return edges


def completed(phoenix, folder):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": phoenix.http, "OTEL_EXPORTER_OTLP_HEADERS": "x-project-name=completed"}
    with start(folder, "echo {{prompt}} | tee {{prompt}}.txt", variables) as skep:
        events = [json.loads(line) for line in skep.stdout]
    assert skep.returncode == 0, events[-1]

    merges = Counter((f"merge {worker}", "execute_tool task") for worker in JOBS)
    trace = Trace(phoenix, "completed", events, tree(chats=2) + merges)
    assert not trace.failed()
    assert trace.named("turn 1")[0]["attributes"]["output.value"] == "All written"
    for worker, job in JOBS.items():
        last, (merge,) = trace.named(CHAT, worker)[-1], trace.named(f"merge {worker}")
        (tool,) = (event for event in of(events, "tool.finished") if event["agent"] == worker)
        assert messages(last, "input")[2:] == [("assistant", None), ("tool", tool["result"])], last
        assert messages(last, "output") == [("assistant", f"Wrote {job}")], last
        assert [merge["attributes"][f"skep.{key}"] for key in ("status", "added", "removed")] == ["merged", 1, 0]


def killed(phoenix, folder):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": phoenix.grpc,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_RESOURCE_ATTRIBUTES": "openinference.project.name=killed",
    }
    with start(folder, "sleep 600", variables) as skep:
        events = []
        while len(of(events, "tool.started")) < 2 * len(JOBS):
            events.append(json.loads(skep.stdout.readline()))
        assert kill_vm(skep.pid)
        events += map(json.loads, skep.stdout)
    assert events[-1]["status"] == "interrupted", events[-1]

    trace = Trace(phoenix, "killed", events, tree(chats=1))
    assert trace.failed() == {span["name"] for span in trace.spans} - {"queue", "start_vm", CHAT}, trace.failed()


with tempfile.TemporaryDirectory() as temporary, Phoenix(Path(temporary)) as server:
    server.read("projects")
    completed(server, Path(temporary) / "completed")
    killed(server, Path(temporary) / "killed")
