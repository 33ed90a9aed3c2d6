"""One job at a time uses a run folder, and all of its ranks must see it."""

import fcntl
import shutil
import signal

import pytest
from harness import MPIRUN, Launch, RunFolder, open_mpi_version, run, train
from kills import send, wait_for_end
from resuming import (
    ONE_TEAM,
    HeldJob,
    assert_finishes_unharmed,
    assert_same_run,
    contents,
    cut_short,
    numbers,
    recipe,
    step_of,
    unbroken,
)

NO_LOCKS = {"DISK_LACKS": "locks"}
MANDATORY = {"DISK_LOCKS": "mandatory"}


# In the last case the locks do not reach from one job to the other, as on some mounts of several nodes.
@pytest.mark.parametrize(("first", "second"), [({}, {}), (NO_LOCKS, NO_LOCKS), (MANDATORY, MANDATORY), ({}, NO_LOCKS)])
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


def test_a_lock_that_outlives_its_node_does_not_block(tmp_path):
    cut_short(tmp_path, 2, newest=1)
    with (tmp_path / ".lock").open("w") as kept_by_the_server:
        print("another-node 1 0123456789abcdef 7", file=kept_by_the_server, flush=True)
        fcntl.flock(kept_by_the_server, fcntl.LOCK_EX)
        assert_finishes_unharmed(tmp_path, 2)


def test_a_suspended_job_that_has_lost_its_folder_writes_nothing_when_it_wakes(tmp_path):
    with HeldJob(f"--out {tmp_path} {recipe(2)}", 2, "write checkpoint-000001", env=NO_LOCKS) as job:
        pids = job.rank_pids().values()
        send(pids, signal.SIGSTOP)
        assert_finishes_unharmed(tmp_path, 2, fault="disk", env=NO_LOCKS)
        finished = contents(tmp_path)
        send(pids, signal.SIGCONT)
        assert "taken over by another job" in job.release().finish(3).error
    assert contents(tmp_path) == finished


@pytest.mark.parametrize(
    ("take_away", "at"),
    [("rm", "sync metrics.jsonl"), ("mv", "sync metrics.jsonl"), ("mv", "remove checkpoint-000000")],
)
def test_a_job_whose_folder_is_taken_away_leaves_the_next_run_alone(take_away, at, tmp_path):
    out, other = tmp_path / "run", f"{recipe(2)} --seed 7 --keep 0"
    with HeldJob(f"--out {out} {recipe(2)} --keep 1 --validation-fraction 0.1", 2, at) as old:
        shutil.rmtree(out) if take_away == "rm" else out.rename(tmp_path / "moved")
        # The new job has no checkpoint yet, and holds a lock that the old one must not remove.
        with HeldJob(f"--out {out} {other}", 2, "sync metrics.jsonl") as new:
            error = old.release().finish(3).error
            assert f"{out} was removed, moved or taken over" in error
            assert (out / ".lock").exists() and list((out / "checkpoints").iterdir()) == []
            new.release().finish()
    assert_same_run(RunFolder(out), unbroken(other, 2))
    assert [step_of(path) for path in RunFolder(out).checkpoints] == [5, 10, 15, 20]


def test_a_job_that_seldom_saves_notices_soon_that_its_folder_is_gone(tmp_path):
    out = tmp_path / "run"
    with Launch(f"train --out {out} {ONE_TEAM} --steps 1e9 --checkpoint-every 1h") as job:
        job.wait_until((out / "metrics.jsonl").exists)
        out.rename(tmp_path / "moved")
        assert "was removed, moved" in job.finish(3, timeout=30).error
    assert not out.exists()


@pytest.mark.parametrize("library", ["ompio", "^ompio"], ids=["OMPIO", "ROMIO"])
def test_a_path_may_hold_a_colon(library, data, tmp_path):
    if library != "ompio" and open_mpi_version() >= 6:
        pytest.skip("Open MPI 6 has no ROMIO")
    out, env = tmp_path / "12:30", {"OMPI_MCA_io": library}
    assert train(out, recipe(2), 2, env=env).hashes == unbroken(recipe(2), 2).hashes
    run(f"predict --checkpoint {out} --data {data} --output {tmp_path}/a:b.h5", 2, env=env)
    assert numbers(out) == [1, 2, 3] and (tmp_path / "a:b.h5").exists()


def test_a_job_that_is_suspended_on_this_node_keeps_its_folder(tmp_path):
    with HeldJob(f"--out {tmp_path} {recipe(1)}", None, "rename checkpoint-000001") as job:
        job.process.send_signal(signal.SIGSTOP)
        assert "in use" in run(f"ckpt prune {tmp_path}", expect=2).error
        job.process.send_signal(signal.SIGCONT)
        job.release().finish()
    assert_same_run(RunFolder(tmp_path), unbroken(recipe(1), None))


def test_a_mirror_gets_no_file_of_the_next_run_in_its_folder(tmp_path):
    out, options = tmp_path / "run", f"{ONE_TEAM} --epochs 1 --validation-fraction 0.1"
    with HeldJob(f"--out {out} --mirror {tmp_path}/mirror {options}", None, "rename /mirror/checkpoints/") as old:
        old.wait_until((out / "summary.json").exists)
        out.rename(tmp_path / "moved")
        train(out, f"{options} --seed 7")
        assert "was removed, moved" in old.release().finish(3).error
    assert set(contents(tmp_path / "mirror").values()).isdisjoint(contents(out).values())
