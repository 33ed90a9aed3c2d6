"""The shipped job script under a real Slurm."""

import os
import re
import signal
import sys

import pytest
from harness import BUILD, EXECUTABLE, ROOT, RunFolder
from resuming import DATA, MODEL, ONE_TEAM, assert_same_run, numbers, step_of, unbroken
from sites import SMALL, Sites
from slurm_cluster import cluster_of_two_nodes, running_cluster

SCRIPT = ROOT / "jobs" / "train_cpu.sbatch"
THIS_BUILD = {"CODISTILL": str(EXECUTABLE)}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


def braked_build(folder):
    """An executable whose checkpoints are slow while the returned file exists, so that a signal cannot be late."""
    brake, program = folder / "brake", folder / "codistill"
    brake.touch()
    settings = f"LD_PRELOAD={BUILD}/tests/faults/disk.so DISK_FAULT='slow rename checkpoint-' DISK_GATE={brake}"
    program.write_text(f'#!/bin/sh\n{settings} exec {EXECUTABLE} "$@"\n')
    program.chmod(0o755)
    return {"CODISTILL": str(program)}, brake


def assert_requeues_and_ends_with_the_same_weights(slurm, nodes, tmp_path):
    out, arguments = tmp_path / "run", f"{MODEL[4]} --steps 200 --schedule cosine --checkpoint-every 3"
    env, brake = braked_build(tmp_path)
    job = slurm.submit(f"--nodes={nodes}", "--ntasks=4", SCRIPT, "--out", out, *arguments.split(), env=env)
    slurm.wait_until(lambda: numbers(out))
    slurm.call("scancel", "--signal=USR1", job)
    slurm.wait_until(lambda: "Stopped by SIGUSR1" in slurm.log(job))
    brake.unlink()
    facts, log = slurm.finish(job), slurm.log(job)
    assert (facts["JobState"], facts["Restarts"]) == ("COMPLETED", "1"), log
    assert re.search(r"Stopped by SIGUSR1 at step (\d+) .*Requeueing.*Resuming from \S+ at step \1\.", log, re.DOTALL)
    assert RunFolder(out).summary["ranks"] == 4 and log.count(f"4 ranks on {nodes} node") == 2
    assert_same_run(RunFolder(out), unbroken(arguments, 4))


def test_a_signalled_job_requeues_and_ends_with_the_same_weights(slurm, tmp_path):
    assert_requeues_and_ends_with_the_same_weights(slurm, 1, tmp_path)


def test_so_does_a_job_on_two_nodes(tmp_path):
    with cluster_of_two_nodes(tmp_path) as (slurm, first_host):
        assert_requeues_and_ends_with_the_same_weights(slurm, 2, tmp_path)
        assert min(first_host.traffic()) > 200_000


def test_a_cancelled_job_saves_and_stays_cancelled(slurm, tmp_path):
    arguments = (
        f"--out {tmp_path} {ONE_TEAM} --steps 100000000 --checkpoint-every 1h --log-every 1000 --eval-every 1000"
    )
    job = slurm.submit("--ntasks=2", SCRIPT, *arguments.split(), env=THIS_BUILD)
    slurm.wait_until((tmp_path / "metrics.jsonl").exists)
    slurm.call("scancel", job)
    facts = slurm.finish(job)
    assert (facts["JobState"], facts["Restarts"]) == ("CANCELLED", "0")
    assert step_of(RunFolder(tmp_path).checkpoints[-1]) > 0


def test_a_site_that_gave_up_is_requeued_and_meets_the_other(slurm, tmp_path):
    sites = Sites(tmp_path, f"{SMALL} --sync diloco --steps 120 --normalize none")
    own = f"--sites north,south --site north --data {sites.data[0]} --out {tmp_path}/run-0 --exchange {sites.exchange}"
    job = slurm.submit("--ntasks=2", SCRIPT, *f"{own} {sites.options} --site-timeout 2".split(), env=THIS_BUILD)
    slurm.wait_until(lambda: "Requeueing" in slurm.log(job))
    with sites.launch(1, defaults=True) as south:
        facts = slurm.finish(job)
        south.finish()
    assert facts["JobState"] == "COMPLETED" and facts["Restarts"] != "0" and len(set(sites.hashes)) == 1


def test_a_failed_job_is_not_requeued(slurm, tmp_path):
    job = slurm.submit("--ntasks=2", SCRIPT, "--out", tmp_path, "--data", "missing.h5", env=THIS_BUILD)
    facts = slurm.finish(job)
    assert (facts["JobState"], facts["ExitCode"], facts["Restarts"]) == ("FAILED", "2:0", "0")


def test_the_default_time_limit_is_the_jobs_less_a_margin(slurm, tmp_path):
    job = slurm.submit("--ntasks=2", "--time=100", SCRIPT, "--out", tmp_path, *ONE_TEAM.split(), env=THIS_BUILD)
    assert slurm.finish(job)["JobState"] == "COMPLETED"
    assert re.search(r"saves and stops within 9[78] min", slurm.log(job))


def test_srun_without_pmix_is_explained(slurm, tmp_path):
    srun = ["srun", "--ntasks=2", "--mpi=none", "--kill-on-bad-exit=0"]
    done = slurm.call(*srun, EXECUTABLE, "train", "--out", tmp_path, *ONE_TEAM.split(), check=False)
    assert done.returncode == 2
    assert done.stderr.count("srun --mpi=pmix") == 1


def test_a_job_that_loses_a_rank_ends_and_the_same_command_finishes_it(slurm, tmp_path):
    out, arguments = tmp_path / "run", f"{ONE_TEAM} --steps 200 --checkpoint-every 3"
    env, brake = braked_build(tmp_path)
    submission = ["--ntasks=2", SCRIPT, "--out", out, *arguments.split()]
    job = slurm.submit(*submission, "--timeout", "2s", env=env)
    slurm.wait_until(lambda: numbers(out))
    os.kill(slurm.rank_pid(1), signal.SIGKILL)
    assert slurm.finish(job)["JobState"] != "COMPLETED"
    brake.unlink()
    job = slurm.submit(*submission, env=env)
    assert slurm.finish(job)["JobState"] == "COMPLETED"
    assert "Resuming" in slurm.log(job)
    assert_same_run(RunFolder(out), unbroken(arguments, 2))


def test_in_an_array_only_the_stopped_task_is_requeued(slurm, tmp_path):
    env, brake = braked_build(tmp_path)
    for task, steps in enumerate([1, 200]):
        (tmp_path / f"{task}.toml").write_text(f"steps = {steps}\n")
    options = f"--config {tmp_path}/%a.toml --out {tmp_path}/run-%a {ONE_TEAM} --checkpoint-every 3"
    array = slurm.submit("--array=0-1", "--ntasks=1", SCRIPT, *options.split(), env=env)
    assert slurm.finish(f"{array}_0")["JobState"] == "COMPLETED"
    slurm.wait_until(lambda: numbers(tmp_path / "run-1"))
    assert slurm.facts(f"{array}_1")["JobId"] == array
    slurm.call("scancel", "--signal=USR1", f"{array}_1")
    slurm.wait_until(lambda: "Requeueing" in slurm.log(array))
    brake.unlink()
    endings = [slurm.finish(f"{array}_{task}") for task in (1, 0)]
    assert [(facts["JobState"], facts["Restarts"]) for facts in endings] == [("COMPLETED", "1"), ("COMPLETED", "0")]
    assert [RunFolder(tmp_path / f"run-{task}").summary["steps"] for task in (0, 1)] == [1, 200]


def test_the_mpi_plugin_can_be_chosen(slurm, tmp_path):
    env = {**THIS_BUILD, "SLURM_MPI_TYPE": "none"}
    job = slurm.submit("--ntasks=2", SCRIPT, "--out", tmp_path, *ONE_TEAM.split(), env=env)
    assert slurm.finish(job)["ExitCode"] == "2:0" and "2 separate jobs" in slurm.log(job)


@pytest.mark.parametrize(
    ("srun", "script", "code", "words"),
    [
        ("--ntasks=1 --mpi=none", "exec {}", 0, "job of one rank. Start several with `srun --mpi=pmix`"),
        ("--ntasks=1 --mpi=pmi2", "exec {}", 0, "job of one rank"),
        ("--ntasks=2 --mpi=none", "[ $SLURM_PROCID = 0 ] || {}; exit", 0, "job of one rank"),
        ("--ntasks=2 --mpi=none", "exec {}", 2, "2 separate jobs"),
        ("--ntasks=2 --mpi=pmix --export=ALL,SLURM_PTY_PORT=1", "timeout 60 {}; exit", 0, "ranks           2"),
        ("--ntasks=1 --mpi=pmix", "{0} && {0}", 0, "has already finished"),
    ],
    ids=[
        "one task",
        "one task with PMI-2",
        "a lone command",
        "two tasks without PMIx",
        "a wrapper with PMIx",
        "two commands",
    ],
)
def test_a_command_in_a_step_runs_alone_unless_all_tasks_run_it(srun, script, code, words, slurm, tmp_path):
    command = script.format(f"{EXECUTABLE} train --data {DATA} --out {tmp_path}/run")
    done = slurm.call("srun", "--kill-on-bad-exit=0", *srun.split(), "sh", "-c", command, check=False)
    assert (done.returncode, done.stderr.count(words)) == (code, 1), done.stderr
    assert (tmp_path / "run").exists() == (code == 0)


@pytest.mark.parametrize("plugin", ["none", "pmix"])
def test_a_command_that_is_typed_in_an_interactive_step_runs_alone(plugin, slurm, tmp_path):
    typed = f"[ $SLURM_PROCID = 1 ] || {EXECUTABLE} train --data {DATA} --out {tmp_path}/run; exit"
    on_a_terminal = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
    shell = ["bash", "--norc", "-ic", typed]
    said = slurm.call(*on_a_terminal, "srun", "--ntasks=2", f"--mpi={plugin}", "--pty", *shell).stdout
    assert "PMIx" not in said and "error" not in said
    assert RunFolder(tmp_path / "run").summary["ranks"] == 1
