"""Signals and time limits: all ranks stop at one step, save it and exit 75."""

import json
import os
import re
import time
from signal import SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2

import pytest
from harness import Launch, RunFolder, run
from resuming import MODEL, ONE_TEAM, assert_finishes_unharmed, numbers, step_of

ENDLESS = "--steps 100000000"
NEVER_SAVING = "--checkpoint-every 100000000 --eval-every 50 --log-every 10"


def stopped_step(result, out, cause):
    stop = json.loads(result.stdout)
    newest = RunFolder(out).checkpoints[-1]
    assert (stop["stopped_by"], stop["checkpoint"], stop["steps"]) == (cause, str(newest), step_of(newest))
    assert len(result.lines(f"Stopped by {cause} at step {stop['steps']} ")) == 1
    assert not (out / "summary.json").exists()
    return stop["steps"]


def logged_step(out):
    metrics = out / "metrics.jsonl"
    return max(map(int, re.findall(r'"step":(\d+),', metrics.read_text() if metrics.exists() else "")), default=0)


EACH_SIGNAL = [(SIGTERM, -1), (SIGINT, 0), (SIGUSR1, 1), (SIGUSR2, -1), (SIGUSR1, "mpirun"), (SIGUSR2, "mpirun")]


@pytest.mark.parametrize(
    ("model", "ranks", "fault", "signals"),
    [
        (MODEL[2], 2, None, EACH_SIGNAL),
        (MODEL[4], 4, None, EACH_SIGNAL),
        (f"{ONE_TEAM} --teams 2 --validation-fraction 0.1 --evaluators 1", 3, None, [(SIGHUP, -1), (SIGUSR1, 1)]),
        (f"{ONE_TEAM} --distill logit", 2, "disk_without_threads", [(SIGTERM, 1)]),
    ],
    ids=["one team", "two teams", "teams that never talk, and an evaluator", "no threads"],
)
def test_a_signal_stops_the_job_and_loses_nothing(model, ranks, fault, signals, tmp_path):
    step = 0
    for number, target in signals:
        with Launch(f"train --out {tmp_path} {model} {NEVER_SAVING} {ENDLESS} --json", ranks, fault=fault) as job:
            job.wait_until(lambda since=step: logged_step(tmp_path) > since)
            os.kill(job.process.pid if target == "mpirun" else job.rank_pids()[target % ranks], number)
            step = stopped_step(job.finish(expect=75), tmp_path, number.name)
    assert numbers(tmp_path)[-1] == len(signals) - 1
    assert_finishes_unharmed(tmp_path, ranks, f"{model} {NEVER_SAVING} --steps {step + 7}")


def test_the_time_limit_stops_the_job_and_loses_nothing(tmp_path):
    arguments = f"{MODEL[4]} {NEVER_SAVING}"
    result = run(f"train --out {tmp_path} {arguments} {ENDLESS} --time-limit 1s --json", 4, expect=75)
    step = stopped_step(result, tmp_path, "the time limit")
    assert_finishes_unharmed(tmp_path, 4, f"{arguments} --steps {step + 7}")


def ending_in(seconds):
    return {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": str(int(time.time() + seconds))}


@pytest.mark.parametrize("seconds", [2, -5])
def test_slurms_end_time_is_the_default_limit(seconds, tmp_path):
    result = run(
        f"train --out {tmp_path} {ONE_TEAM} {NEVER_SAVING} {ENDLESS} --json", expect=75, env=ending_in(seconds)
    )
    assert stopped_step(result, tmp_path, "the time limit") > 0
    assert "time-limit" not in (tmp_path / "config.toml").read_text()


def test_a_limit_of_the_users_beats_slurms(tmp_path):
    result = run(
        f"train --out {tmp_path} {ONE_TEAM} --steps 2000 --checkpoint-every 1h --time-limit 1h", env=ending_in(-5)
    )
    assert RunFolder(tmp_path).summary["steps"] == 2000, result.stderr


def test_timed_checkpoints_are_of_one_step_on_all_teams(tmp_path):
    arguments = f"{ONE_TEAM} --teams 2 {NEVER_SAVING}"
    with Launch(f"train --out {tmp_path} {arguments} {ENDLESS} --checkpoint-every 100ms --keep 0", 2) as job:
        job.wait_until(lambda: len(numbers(tmp_path)) >= 3)
        job.process.send_signal(SIGUSR1)
        job.finish(expect=75)
    folder = RunFolder(tmp_path)
    for later in folder.checkpoints[2:]:
        later.unlink()
    assert_finishes_unharmed(tmp_path, 2, f"{arguments} --steps {step_of(folder.checkpoints[-1]) + 7}")


def test_signals_that_land_inside_a_gemm_corrupt_nothing(data, tmp_path):
    # For one gemm of the default model on these rows, oneDNN keeps its stack on the heap.
    options = f"--data {data} {ENDLESS} --checkpoint-every 1e8 --eval-every 1e8"
    for attempt in range(6):
        out = tmp_path / str(attempt)
        with Launch(f"train --out {out} {options}") as launch:
            launch.wait_until(lambda out=out: any(path.stat().st_size for path in out.glob("metrics.jsonl")))
            for _ in range(30):
                launch.process.send_signal(SIGUSR1)
                time.sleep(0.0002)
            launch.finish(75)
