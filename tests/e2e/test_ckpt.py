"""The ckpt commands, and the format as docs/checkpoint-format.md specifies it."""

import os
import re
import shutil
import subprocess
import time
import zlib

import h5py
import pytest
from harness import ROOT, SAMPLES, run, train
from resuming import ONE_TEAM, ckpt, contents, cut_short, flip_data, numbers, recipe, require, unbroken


def test_list_shows_number_step_epoch_size_and_age(tmp_path):
    first, second, third = cut_short(tmp_path, 2, newest=2).checkpoints
    os.utime(first, (0, time.time() - 7200))
    third.write_text("torn")
    listed = ckpt(f"list {tmp_path}")["checkpoints"]
    assert [(item["number"], item["step"], item["epoch"], item["bytes"], item["path"]) for item in listed] == [
        (0, 5, 0, first.stat().st_size, str(first)),
        (1, 10, 1, second.stat().st_size, str(second)),
        (2, None, None, 4, str(third)),
    ]
    assert listed[0]["age_seconds"] == pytest.approx(7200, abs=120)
    lines = run(f"ckpt list {tmp_path}").stdout.splitlines()
    assert lines[0].split() == ["number", "step", "epoch", "size", "age", "file"]
    assert re.match(r"0 +5 +0 +[\d.]+ kB +2", lines[1])
    assert lines[3].endswith("(unreadable)")


def test_inspect_shows_the_newest_of_a_folder():
    folder = unbroken(recipe(4), 4)
    shown = ckpt(f"inspect {folder.path}")
    assert (shown["path"], shown["step"], shown["teams"]) == (str(folder.checkpoints[-1]), 20, 2)
    assert shown["classes"] == ["0", "1", "2", "3"]
    assert shown["config"] == (folder.path / "config.toml").read_text()
    assert {item["name"]: item["shape"] for item in shown["datasets"]}["/teams/1/model/layers.0.weight"] == [16, 12]
    assert re.search(r"/teams/1/model/layers.0.weight +\[16, 12\]", run(f"ckpt inspect {folder.path}").stdout)


@pytest.mark.parametrize("ranks", [None, 3])
def test_verify_exits_1_and_names_the_damaged_dataset(ranks, tmp_path):
    first, second = cut_short(tmp_path, 2, newest=1).checkpoints
    assert ckpt(f"verify {tmp_path}", ranks=ranks)["valid"]
    flip_data(first, "teams/0/model/layers.2.bias")
    verdicts = ckpt(f"verify {tmp_path}", expect=1, ranks=ranks)["checkpoints"]
    assert [[fault["dataset"] for fault in item["faults"]] for item in verdicts] == [
        ["/teams/0/model/layers.2.bias"],
        [],
    ]
    assert run(f"ckpt verify {first}", ranks, expect=1).stdout.count(f"{first}:/teams/0/model/layers.2.bias") == 1
    assert ckpt(f"verify {second}")["valid"] is True


def test_prune_counts_only_valid_checkpoints(tmp_path):
    paths = cut_short(tmp_path, 4, newest=3).checkpoints
    flip_data(paths[3])
    before = contents(tmp_path)
    assert ckpt(f"prune {tmp_path} --keep 0")["removed"] == []
    assert ckpt(f"prune {tmp_path} --keep 1 --dry-run")["removed"] == [str(path) for path in paths[:2]]
    assert contents(tmp_path) == before
    assert ckpt(f"prune {tmp_path} --keep 1", ranks=2)["removed"] == [str(path) for path in paths[:2]]
    assert numbers(tmp_path) == [2, 3]
    assert (tmp_path / "checkpoints" / "best.h5").exists()


def test_bad_input_gets_one_clear_error(tmp_path):
    for arguments, words in [
        (f"list {tmp_path}/missing", "does not exist"),
        (f"verify {tmp_path}", "holds no checkpoint"),
        (f"prune {tmp_path} --keep -1", "whole number"),
        (f"prune {ROOT}/LICENSE", "not a folder"),
    ]:
        result = run(f"ckpt {arguments} --json", expect=2)
        assert words in result.error
        assert result.stdout == ""
    assert "not an HDF5 file" in run(f"ckpt inspect {ROOT}/LICENSE", expect=3).error
    assert "does not exist" in run(f"ckpt list {tmp_path}/missing", 2, expect=2).error


def test_the_program_in_the_specification_computes_both_checksums(tmp_path):
    program = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "checkpoint-format.md").read_text(), re.DOTALL)
    names = {}
    exec(program[1], names)
    folder = unbroken(recipe(4), 4)
    for path in [*folder.checkpoints, folder.path / "checkpoints/best.h5", *SAMPLES.glob("format-1/run/*/*.h5")]:
        assert names["is_valid"](path)
    damaged = shutil.copy(folder.checkpoints[0], tmp_path / "damaged.h5")
    flip_data(damaged)
    assert not names["is_valid"](damaged)


def test_checksums_do_not_depend_on_the_rank_count(tmp_path):
    """Resuming a finished checkpoint into a new folder saves the same state again."""
    source = train(tmp_path / "source", f"{ONE_TEAM} --steps 9").checkpoints[-1]
    expected = ckpt(f"inspect {source}")["datasets"]
    for ranks in (2, 3):
        copy = train(tmp_path / str(ranks), f"{ONE_TEAM} --steps 9 --resume {source}", ranks).checkpoints[-1]
        assert ckpt(f"inspect {copy}")["datasets"] == expected
        with h5py.File(copy) as file:
            assert all(zlib.crc32(file[item["name"]][()].tobytes()) == item["crc32"] for item in expected)


def test_h5dump_reads_a_checkpoint():
    require("command -v h5dump", "h5dump (hdf5-tools)")
    dump = subprocess.run(["h5dump", unbroken(recipe(4), 4).checkpoints[0]], capture_output=True, text=True, check=True)
    assert 'ATTRIBUTE "format_version"' in dump.stdout
    assert 'DATASET "layers.0.weight"' in dump.stdout
    assert dump.stderr == ""


def test_copy_brings_a_run_whole_and_replaces_no_other_checkpoint(tmp_path):
    source, copy = cut_short(tmp_path / "source", 4, newest=2), tmp_path / "copy"
    flip_data(source.checkpoints[0])
    results = {
        os.path.basename(item["target"]): item["result"] for item in ckpt(f"copy {source.path} {copy}", 1)["files"]
    }
    assert [name for name, result in results.items() if result != "copied"] == ["checkpoint-000000.h5"]
    assert {"best.h5", "config.toml", "metrics.jsonl"} < results.keys()
    assert numbers(copy) == [1, 2]

    newest = copy / "checkpoints" / source.checkpoints[2].name
    assert ckpt(f"copy {source.checkpoints[2]} {copy}")["files"][0]["result"] == "present"
    flip_data(newest)
    assert ckpt(f"copy {source.checkpoints[2]} file://{copy}")["files"][0]["result"] == "copied"
    assert newest.read_bytes() == source.checkpoints[2].read_bytes()

    before = contents(copy)
    assert "not the same checkpoint" in run(f"ckpt copy {source.checkpoints[1]} {newest}", expect=2).error
    assert "another run" in run(f"ckpt copy {unbroken(recipe(2), 2).path} {copy}", expect=2).error
    assert contents(copy) == before


def test_a_run_in_a_zip_archive_is_read_like_a_folder(tmp_path):
    archive = shutil.make_archive(tmp_path / "runs", "zip", SAMPLES / "format-1", "run")
    assert ckpt(f"inspect {archive}/run")["step"] == 10
    assert "only reads" in run(f"ckpt copy {archive}/run {archive}/again", expect=2).error
