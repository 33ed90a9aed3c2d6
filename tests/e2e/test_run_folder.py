"""One job at a time uses a run folder, and all of its ranks must see it."""

import pytest
from harness import MPIRUN, RunFolder, run
from kills import wait_for_end
from resuming import HeldJob, assert_finishes_unharmed, assert_same_run, cut_short, recipe, unbroken

NO_LOCKS = {"DISK_LACKS": "locks"}


# In the last case the locks do not reach from one job to the other, as on some mounts of several nodes.
@pytest.mark.parametrize(("first", "second"), [({}, {}), (NO_LOCKS, NO_LOCKS), ({}, NO_LOCKS)])
def test_a_second_job_is_refused_and_the_first_goes_on(first, second, tmp_path):
    arguments = f"--out {tmp_path} {recipe(2)}"
    with HeldJob(arguments, 2, "rename checkpoint-000001", env=first) as job:
        error = run(f"train {arguments}", 2, expect=2, fault="disk", env=second).error
        assert f"{tmp_path} is in use by another job (process {job.rank_pids()[0]} " in error
        assert "in use" in run(f"ckpt prune {tmp_path}", expect=2, fault="disk", env=second).error
        job.release().finish()
    assert_same_run(RunFolder(tmp_path), unbroken(recipe(2), 2))


def test_without_locks_a_killed_job_does_not_block(tmp_path):
    with HeldJob(f"--out {tmp_path} {recipe(2)}", 2, "rename checkpoint-000001", env=NO_LOCKS) as job:
        pids = job.rank_pids()
    wait_for_end(pids.values())
    assert str(pids[0]) in (tmp_path / ".lock").read_text()
    assert_finishes_unharmed(tmp_path, 2, fault="disk", env=NO_LOCKS)


@pytest.mark.parametrize("claim", ["another-node 1 0123456789abcdef 7\n", "\0\0\0"], ids=["dead node", "torn"])
def test_a_lock_file_that_nobody_renews_does_not_block(claim, tmp_path):
    cut_short(tmp_path, 2, newest=1)
    (tmp_path / ".lock").write_text(claim)
    assert_finishes_unharmed(tmp_path, 2)


def test_a_folder_that_a_rank_cannot_see_is_explained_before_training(tmp_path):
    for node in ("node0/run", "node1/run", "node2"):
        (tmp_path / node).mkdir(parents=True)
    own_disks = [MPIRUN, "-n", "3", "sh", "-c", 'cd "node$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh"]
    error = run(f"train --out run {recipe(2)}", expect=2, prefix=own_disks, cwd=tmp_path).error
    assert "ranks 1 and 2" in error
    assert "file system that every node shares" in error
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
