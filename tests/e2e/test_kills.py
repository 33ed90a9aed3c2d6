"""SIGKILL costs a run nothing but time."""

import os
import signal

import pytest
from kills import kill_many, wait_for_end
from resuming import HeldJob, assert_finishes_unharmed, hidden_files, numbers, recipe


@pytest.mark.parametrize("ranks", [2, 4])
def test_kills_at_random_moments_change_nothing(ranks):
    moments = kill_many(ranks, kills=10, seed=ranks)
    assert moments["during a write"] > moments["elsewhere"]


@pytest.mark.parametrize(
    ("ranks", "moment", "on_rank", "saved"),
    [
        (2, "write checkpoint-000000", 1, []),
        (2, "remove checkpoint-000000", 0, [0, 1, 2, 3]),
        (2, "rename summary.json", 0, [1, 2, 3]),
        (4, "rename checkpoint-000002", 0, [0, 1]),
        (4, "rename best.h5", 0, [0]),
    ],
)
def test_a_kill_at_a_delicate_moment_changes_nothing(ranks, moment, on_rank, saved, tmp_path):
    with HeldJob(f"--out {tmp_path} {recipe(ranks)}", ranks, moment, on_rank) as job:
        pids = job.rank_pids()
        os.kill(pids[on_rank], signal.SIGKILL)
        assert job.finish(expect=None).code != 0
        wait_for_end(pids.values())
    assert numbers(tmp_path) == saved
    assert ".lock" in hidden_files(tmp_path)
    assert_finishes_unharmed(tmp_path, ranks)
