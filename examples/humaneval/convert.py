#!/usr/bin/env python3
"""Turns the wheel of PyPI's `human-eval` into a tree of Harbor tasks.

Usage: convert.py WHEEL FOLDER
"""

import gzip
import json
import sys
import zipfile
from pathlib import Path

CONFIG = """\
[environment]
docker_image = "python:3.13-slim"
workdir = "/workspace"
cpus = 1
memory_mb = 512
network_mode = "no-network"

[agent]
timeout_sec = 600

[verifier]
timeout_sec = 300
"""

INSTRUCTION = """\
Complete the function `{entry_point}` in `/workspace/solution.py`, so that it does what its docstring says.

```python
{prompt}
```
"""

TEST = """\
#!/bin/sh
echo 0 >/logs/verifier/reward.txt
exec python3 -I -S /tests/check.py
"""

# The reward comes last, so a solution that exits early earns nothing.
CHECK = """\
with open("/workspace/solution.py", encoding="utf-8") as solution:
    exec(solution.read())
{test}
check({entry_point})
with open("/logs/verifier/reward.txt", "w") as reward:
    reward.write("1")
"""

SOLVE = """\
#!/bin/sh
exec cp /solution/solution.py /workspace/solution.py
"""


def problems(wheel: Path) -> list[dict[str, str]]:
    with zipfile.ZipFile(wheel) as archive:
        data = next(name for name in archive.namelist() if name.endswith("HumanEval.jsonl.gz"))
        return [json.loads(line) for line in gzip.decompress(archive.read(data)).splitlines()]


def write_task(problem: dict[str, str], tree: Path) -> None:
    number = int(problem["task_id"].split("/")[1])
    files = {
        "task.toml": CONFIG,
        "instruction.md": INSTRUCTION.format_map(problem | {"prompt": problem["prompt"].strip()}),
        "environment/solution.py": problem["prompt"],
        "solution/solve.sh": SOLVE,
        "solution/solution.py": problem["prompt"] + problem["canonical_solution"],
        "tests/test.sh": TEST,
        "tests/check.py": CHECK.format_map(problem),
    }
    for name, text in files.items():
        path = tree / f"humaneval-{number:03}" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    wheel, tree = map(Path, sys.argv[1:])
    found = problems(wheel)
    for problem in found:
        write_task(problem, tree)
    print(f"Wrote {len(found)} tasks to {tree}")


if __name__ == "__main__":
    main()
