"""`train` with a rank that stops, hangs, is slow, or holds other weights than its team."""

import os
import re
import signal
import time

import h5py
import numpy as np
import pytest
from bad_node import NAMED_NODES, TIMEOUT, bad, blamed, finish_after_strike, finish_in_time
from harness import UNIT, Launch, RunFolder, run, write_h5


def endless(data, out, extra="--checkpoint-every 50"):
    return f"train --data {data} --out {out} --hidden 16 --steps 100000000 --timeout {TIMEOUT}s --keep 0 {extra}"


def second_checkpoint(out):
    return out / "checkpoints" / "checkpoint-000001.h5"


def assert_tells_how_to_go_on(result, out):
    assert re.search(r'in "[a-z ]+"', result.error) and re.search(r"step \d+", result.error), result.error
    path, step = re.search(r"The newest checkpoint is (\S+) \(step (\d+)\)", result.stderr).groups()
    # A rank may stop between publishing a checkpoint and telling of it.
    assert path in map(str, RunFolder(out).checkpoints[-2:])
    with h5py.File(path) as file:
        assert file.attrs["step"] == int(step)


@pytest.mark.parametrize(
    ("ranks", "victim", "extra"),
    [(2, 0, ""), (2, 1, ""), (4, 0, ""), (4, 2, "--distill weights")],
)
def test_a_stopped_rank_ends_the_job_and_is_named(ranks, victim, extra, data, tmp_path):
    with Launch(f"{endless(data, tmp_path)} {extra}", ranks, **NAMED_NODES) as launch:
        launch.wait_until(second_checkpoint(tmp_path).exists)
        os.kill(launch.rank_pids()[victim], signal.SIGSTOP)
        result = finish_in_time(launch)
    assert blamed(result.error) == [victim] and "silent" in result.error
    assert_tells_how_to_go_on(result, tmp_path)


def test_an_mpi_without_threads_is_checked_and_watched_too(data, tmp_path):
    no_threads = bad("MPI_Init_thread", "skip")
    assert run("check --quick", 2, cwd=tmp_path, **no_threads).stdout.endswith(f"works on 2 {UNIT}s\n")
    with Launch(endless(data, tmp_path), 3, **no_threads) as launch:
        launch.wait_until(second_checkpoint(tmp_path).exists)
        os.kill(launch.rank_pids()[0], signal.SIGSTOP)
        result = finish_in_time(launch)
    assert "MPI_THREAD_MULTIPLE" in result.lines("warning: ")[0] and blamed(result.error) == [0]


def test_an_evaluator_speaks_for_the_only_training_rank(data, tmp_path):
    arguments = endless(data, tmp_path, f"--checkpoint-every 1s --test-data {data} --evaluators 1")
    trigger = tmp_path / "trigger"
    with Launch(arguments, 2, **bad("gemm", "stop", rank=0, trigger=trigger)) as launch:
        launch.wait_until(second_checkpoint(tmp_path).exists)
        trigger.touch()
        result = finish_after_strike(launch)
    assert blamed(result.error) == [0]
    assert_tells_how_to_go_on(result, tmp_path)


@pytest.mark.parametrize(("ranks", "victim", "action"), [(2, 0, "stop"), (4, 1, "stop"), (2, 1, "hang")])
def test_a_rank_lost_inside_a_checkpoint_write_is_named_and_the_run_continues(ranks, victim, action, data, tmp_path):
    fault = bad("pwrite", action, rank=victim, trigger=second_checkpoint(tmp_path))
    with Launch(endless(data, tmp_path), ranks, **fault) as launch:
        result = finish_after_strike(launch)
    assert blamed(result.error) == [victim] and '"write a checkpoint"' in result.error
    assert f"The newest checkpoint is {second_checkpoint(tmp_path)} (step 100)" in result.stderr
    assert "at step 100" in run(f"{endless(data, tmp_path)} --steps 110", ranks).lines("Resuming")[0]


def test_a_rank_that_answers_but_never_reaches_the_operation_is_named(data, tmp_path):
    fault = bad("gemm", "hang", rank=2, trigger=second_checkpoint(tmp_path))
    with Launch(endless(data, tmp_path), 4, **fault) as launch:
        result = finish_after_strike(launch)
    assert blamed(result.error) == [2] and "made no progress" in result.error
    assert 'Ranks 0, 1 and 3 wait in "reduce gradients"' in result.error
    assert_tells_how_to_go_on(result, tmp_path)


def test_a_file_system_that_hangs_for_all_ranks_ends_the_job(data, tmp_path):
    with Launch(endless(data, tmp_path), 2, **bad("pwrite", "hang")) as launch:
        result = finish_after_strike(launch)
    assert "no rank has made progress" in result.error and "There is no checkpoint yet" in result.stderr


def run_for_longer_than_the_timeout(arguments, ranks, fault):
    start = time.monotonic()
    result = run(f"train {arguments} --hidden none --timeout {TIMEOUT}s", ranks, **fault)
    assert time.monotonic() - start > 1.4 * TIMEOUT, "the fault did not slow it down"
    return result


def test_a_rank_that_loads_slowly_is_not_killed(tmp_path):
    big = write_h5(tmp_path / "big.h5", x=np.ones((20_000, 1000), "f4"), y=np.arange(20_000) % 2)
    run_for_longer_than_the_timeout(f"--data {big} --out {tmp_path}/run --steps 1", 2, bad("pread", 0.06, rank=0))


def test_a_rank_that_evaluates_slowly_is_not_killed(data, test_data, tmp_path):
    arguments = f"--data {data} --test-data {test_data} --out {tmp_path} --steps 1 --evaluators 1"
    run_for_longer_than_the_timeout(arguments, 2, bad("gemm", 1, rank=1))


def test_a_rank_that_is_always_slow_gets_one_warning(data, tmp_path):
    arguments = f"--data {data} --out {tmp_path} --steps 40 --checkpoint-every 1000"
    result = run_for_longer_than_the_timeout(arguments, 3, bad("gemm", 0.04, rank=1))
    assert [blamed(line) for line in result.lines("warning: ")] == [[1]]


@pytest.mark.parametrize(
    ("ranks", "odd", "named", "precision"), [(3, 0, [0], "fp32"), (4, 2, [2], "bf16"), (2, 1, [0, 1], "fp32")]
)
def test_replicas_that_differ_stop_the_job_and_are_not_saved(ranks, odd, named, precision, data, tmp_path):
    # The shares that the odd rank gets are spoilt from step 25 on: two transfers from each peer in a step.
    fault = bad("MPI_Irecv", "corrupt", rank=odd, after=25 * 2 * (ranks - 1))
    options = f"--checkpoint-every 10 --timeout 60s --precision {precision}"
    result = run(endless(data, tmp_path, options), ranks, expect=5, **fault)
    assert blamed(result.error) == named and "at step 30" in result.error
    assert [path.name for path in sorted((tmp_path / "checkpoints").iterdir())] == [
        "checkpoint-000000.h5",
        "checkpoint-000001.h5",
    ]


def test_control_messages_grow_with_the_ranks_and_not_with_their_square(data, tmp_path):
    ranks = 6
    arguments = endless(data, tmp_path, "--checkpoint-every 1h --timeout 60s")
    start = time.monotonic()
    with Launch(arguments, ranks, fault="bad_node", env={"COUNT_MESSAGES": "1"}) as launch:
        launch.wait_until(lambda: (tmp_path / "metrics.jsonl").exists() and time.monotonic() - start > 1.5)
        os.kill(launch.rank_pids()[3], signal.SIGUSR1)
        result = launch.finish(75)
    sent = [tuple(map(int, line.split()[1:])) for line in result.lines("sent: ")]
    pairs = {(sender, receiver) for sender, receiver, _ in sent if sender != receiver}
    assert pairs == {(0, rank) for rank in range(1, ranks)} | {(rank, 0) for rank in range(1, ranks)}
    # Two reports a second, and a few for the sync point at which they stop.
    assert max(count for *_, count in sent) <= 2 * (time.monotonic() - start) + 6
