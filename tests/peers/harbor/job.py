"""Runs a job with every verdict and a trial with three workers, and loads it with Harbor's models."""

import json
import subprocess
import sys

from harbor.models.job.result import JobStats
from harbor.models.task.config import TaskConfig
from harbor.models.task.task import Task
from harbor.models.trajectories import Trajectory
from harbor.utils.pass_at_k import compute_pass_at_k_by_evals
from harbor.viewer.scanner import JobScanner
from installation import SKEP, installation

PARTS = ["north", "south", "west"]
DELEGATE = {"calls": [{"tool": "task", "args": {"description": part}} for part in PARTS]}
SCRIPT = {
    "price": {"input": 1, "output": 2},
    "agents": [
        {"match": "Delegate", "steps": [DELEGATE, {"text": "Merged"}]},
        {"match": "Rest", "steps": [{"text": "Rested"}]},
        {"steps": [{"tool": "execute", "args": {"command": "touch {{prompt}}"}}, {"text": "Made"}]},
    ],
}
GRADE = "ls north south west; echo $((!$?)) > /logs/verifier/reward.txt"
# Each task's instruction, tests and image.
TASKS = {
    "passes": ("Delegate", GRADE, "default"),
    "fails": ("Rest", GRADE, "default"),
    "ungraded": ("Rest", "true", "default"),
    "faulty": ("Rest", GRADE, "Not An Image"),
}


def write_tasks(tree):
    for name, (instruction, tests, image) in TASKS.items():
        # With every default that Harbor itself writes out.
        config = TaskConfig.model_validate({"task": {"name": f"peer/{name}"}, "environment": {"docker_image": image}})
        files = {"task.toml": config.model_dump_toml(), "instruction.md": instruction, "tests/test.sh": tests}
        for path, text in files.items():
            (tree / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / name / path).write_text(text)
        assert Task.is_valid_dir(tree / name)


def check_results(jobs):
    scanner = JobScanner(jobs)
    job, names = scanner.get_job_result("job"), scanner.list_trials("job")
    trials = [scanner.get_trial_result("job", name) for name in names]
    assert job and scanner.get_job_config("job") and all(trials)
    assert all(scanner.get_trial_config("job", name) for name in names)
    rewards = {trial.task_name: trial.reward_valid and trial.verifier_result.rewards for trial in trials}
    due = {"passes": {"reward": 1}, "fails": {"reward": 0}, "ungraded": False, "faulty": False}
    assert rewards == {f"peer/{name}": reward for name, reward in due.items()}, rewards
    assert job.n_total_trials == len(trials) == 2 * len(TASKS)

    # Harbor, counting the trials itself, comes to the job's figures.
    theirs = JobStats.from_trial_results(trials)
    for field in "n_completed_trials", "n_errored_trials", "n_input_tokens", "n_output_tokens":
        assert getattr(job.stats, field) == getattr(theirs, field) > 0, field
    assert abs(job.stats.cost_usd - theirs.cost_usd) < 1e-9 < theirs.cost_usd
    ((key, ours),) = job.stats.evals.items()
    for field in "n_trials", "n_errors", "reward_stats", "exception_stats":
        assert getattr(ours, field) == getattr(theirs.evals[key], field), field
    # Harbor's pass@k leaves the ungraded task out, where Skep counts it as not passed.
    assert abs(ours.pass_at_k[2] * 3 / 2 - compute_pass_at_k_by_evals(trials)[key][2]) < 1e-9
    return next(trial for trial in trials if trial.task_name == "peer/passes")


def check_trajectory(path, workers):
    subprocess.run([sys.executable, "-m", "harbor.utils.trajectory_validator", path], check=True)
    trajectory = Trajectory.model_validate_json(path.read_text())
    # The validator does not follow references.
    results = [result for step in trajectory.steps if step.observation for result in step.observation.results]
    named = [ref.trajectory_id for result in results for ref in result.subagent_trajectory_ref or []]
    embedded = [worker.trajectory_id for worker in trajectory.subagent_trajectories or []]
    assert sorted(named) == sorted(embedded) and len(embedded) == workers, (named, embedded)


def check(skep):
    folder = skep.folder
    write_tasks(folder / "tasks")
    skep.configure(SCRIPT)
    command = [SKEP, "eval", "tasks", "--out", "jobs/job", "--attempts", "2", "--keep"]
    assert subprocess.run(command, cwd=folder, env=skep.env, check=False).returncode == 1, "a fault gives 1"
    passed = folder / "jobs/job" / check_results(folder / "jobs").trial_name
    check_trajectory(passed / "agent/trajectory.json", workers=3)

    # The whole sandbox as any task, with the harness's own commands in it.
    sandbox = json.loads((passed / "result.json").read_text())["skep"]["sandbox"]
    (folder / "whole.json").write_text(skep.run("trajectory", sandbox))
    check_trajectory(folder / "whole.json", workers=3)
    print("Harbor loads the job's results, and accepts a trajectory with three workers")


with installation() as installed:
    check(installed)
