import json
import os
import subprocess

import pytest
from harness import gone, run_examples

import skep


def test_the_task_example(server, project):
    names = run_examples("Tasks")
    assert names["result"].answer.startswith("Found a.txt")
    assert "a.txt" in (project.parent / "out/report.txt").read_text()


def test_the_sandbox_examples(server, project, capsys):
    names = run_examples("Sandboxes")
    assert capsys.readouterr().out == "0 1 a.txt\n\n1\n2\n3\nb'one\\n'\nb'first'\n"
    assert gone(names["box"].task) and gone(names["copy"].task)
    assert names["chat"].read("note") == b"first"


def test_the_asynchronous_example(server, capsys):
    run_examples("Async")
    assert capsys.readouterr().out == "['0\\n', '1\\n', '4\\n']\n"


@pytest.mark.parametrize("name", ["Client", "Task", "Sandbox", "Process", "Forward"])
def test_the_blocking_classes_have_every_method(name):
    def public(kind):
        return {member for member in vars(kind) if not member.startswith("_")}

    assert public(getattr(skep, name)) - {"id", "port"} == public(getattr(skep, f"Async{name}"))


def test_the_options_are_the_servers():
    schema = json.loads(subprocess.check_output([os.environ["SKEP_BIN"], "schema"]))
    options = set(schema["$defs"]["Configure"]["properties"]) - {"task"}
    assert set(skep.Options.__annotations__) == options
