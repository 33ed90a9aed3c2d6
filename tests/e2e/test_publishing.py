"""How checkpoints are written, numbered and pruned."""

import itertools
import shutil

import pytest
from harness import RunFolder, run, train
from resuming import (
    ONE_TEAM,
    HeldJob,
    assert_finishes_unharmed,
    assert_same_run,
    ckpt,
    cut_short,
    hidden_files,
    numbers,
    recipe,
    unbroken,
)


def logged_calls(log):
    return [line.split(" ", 3) for line in log.read_text().splitlines()]


def test_the_steps_of_publishing_come_in_order(tmp_path):
    out, log = tmp_path / "run", tmp_path / "log"
    train(out, f"{recipe(2)} --steps 10 --keep 1", 2, fault="disk", env={"DISK_LOG": str(log)})
    calls = [
        (rank, call if path != f"{out}/checkpoints" else "sync folder")
        for rank, _, call, path in logged_calls(log)
        if "checkpoint-000001" in path or path == f"{out}/checkpoints" or (call == "remove" and ".h5" in path)
    ]
    last = {call: place for place, call in enumerate(calls)}
    for rank in "01":
        story = [(rank, "write"), (rank, "sync"), ("0", "rename"), ("0", "sync folder"), ("0", "remove")]
        for earlier, later in itertools.pairwise([("0", "reserve"), *story]):
            assert last[earlier] < last[later]
        assert (rank, "read") in calls[max(last["0", "sync"], last["1", "sync"]) : last["0", "rename"]]
    assert last["0", "reserve"] < calls.index(("1", "write"))


def test_training_goes_on_while_a_snapshot_is_written(tmp_path):
    with HeldJob(f"--out {tmp_path} {recipe(2)} --keep 0", 2, "write checkpoint-000000", on_rank=1) as job:
        job.wait_until(lambda: '"step":8,' in (tmp_path / "metrics.jsonl").read_text())
        assert ckpt(f"list {tmp_path}")["checkpoints"] == []
        job.release().finish()

    def weight_checksums(folder):
        return [item for item in ckpt(f"inspect {folder.checkpoints[0]}")["datasets"] if "layers" in item["name"]]

    assert weight_checksums(RunFolder(tmp_path)) == weight_checksums(unbroken(recipe(2), 2))


@pytest.mark.parametrize("ranks", [2, 4])
def test_without_threads_it_writes_in_the_foreground_and_says_so_once(ranks, tmp_path):
    log = tmp_path / "log"
    result = assert_finishes_unharmed(tmp_path / "run", ranks, fault="disk_without_threads", env={"DISK_LOG": str(log)})
    assert result.stderr.count("written in the foreground") == 1
    assert {thread for _, thread, _, path in logged_calls(log) if "/checkpoints/" in path} == {"main"}


def test_numbers_are_compared_as_numbers(tmp_path):
    folder = cut_short(tmp_path, 2, newest=1)
    for path, number in zip(folder.checkpoints, [999999, 1000000], strict=True):
        path.rename(path.with_name(f"checkpoint-{number}.h5"))
    assert "checkpoint-1000000.h5 at step 10" in assert_finishes_unharmed(tmp_path, 2).stderr
    assert numbers(tmp_path) == [999999, 1000000, 1000001, 1000002]


def test_keep_spares_the_best_and_all_that_this_run_did_not_write(tmp_path):
    folder = cut_short(tmp_path, 4, newest=2)
    store = tmp_path / "checkpoints"
    shutil.copy(unbroken(recipe(2), 2).checkpoints[0], store)  # Of another run.
    shutil.copy(store / "checkpoint-000001.h5", store / "checkpoint-1.h5")
    shutil.copy(store / "checkpoint-000001.h5", store / "favourite.h5")
    (store / "checkpoint-000001.h5").write_text("not a checkpoint")
    train(tmp_path, f"{recipe(4)} --keep 1", 4)
    spared = {"best.h5", "checkpoint-000000.h5", "checkpoint-000001.h5", "checkpoint-1.h5", "favourite.h5"}
    assert {path.name for path in store.iterdir()} == spared | {"checkpoint-000003.h5"}
    assert_same_run(folder, unbroken(recipe(4), 4))


def test_by_default_each_epoch_is_saved_and_three_are_kept(tmp_path):
    folder = train(tmp_path, f"{ONE_TEAM} --steps 30")
    listed = [(item["number"], item["step"], item["epoch"]) for item in ckpt(f"list {tmp_path}")["checkpoints"]]
    assert listed == [(2, 21, 3), (3, 28, 4), (4, 30, 4)]
    assert folder.summary["checkpoints"]["count"] == 5


def test_leftover_temporary_files_are_removed_and_no_others(tmp_path):
    cut_short(tmp_path, 2, newest=1)
    for name in [".summary.0a.codistill-tmp", "checkpoints/.checkpoint-000002.0a.codistill-tmp", "checkpoints/.notes"]:
        (tmp_path / name).write_text("part")
    run(f"train --out {tmp_path} {recipe(2)}", 2)
    assert hidden_files(tmp_path) == [".notes"]
