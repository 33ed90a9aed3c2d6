"""Damage to a checkpoint is always noticed, and costs at most the steps since the one before."""

import os
import random
import shutil

import h5py
import numpy as np
import pytest
from harness import run, train, write_h5
from resuming import assert_finishes_unharmed, ckpt, contents, cut_short, flip, flip_data, numbers, recipe, unbroken


def truncate(path):
    os.truncate(path, path.stat().st_size - 100)


def flip_metadata(path):
    flip(path, path.read_bytes().index(b"batch-size"))


def edit_attribute(path):
    with h5py.File(path, "r+") as file:
        file.attrs["step"] = 16


def lose_dataset(path):
    with h5py.File(path, "r+") as file:
        del file["teams/0/counters/samples"]


@pytest.mark.parametrize(
    ("damage", "ranks"),
    [
        *[(damage, ranks) for damage in (truncate, flip_data, flip_metadata) for ranks in (2, 4)],
        (edit_attribute, 2),
        (lose_dataset, 2),
    ],
)
def test_a_damaged_newest_checkpoint_is_named_kept_and_passed_over(damage, ranks, tmp_path):
    newest = cut_short(tmp_path, ranks, newest=2).checkpoints[-1]
    damage(newest)
    damaged = newest.read_bytes()
    result = assert_finishes_unharmed(tmp_path, ranks, f"{recipe(ranks)} --keep 1")
    assert len(result.lines(f"warning: {newest} is damaged")) == 1
    assert "checkpoint-000001.h5 at step 10" in result.stderr
    assert numbers(tmp_path) == [2, 4]
    assert newest.read_bytes() == damaged


def test_when_none_is_valid_the_run_stops_and_touches_nothing(tmp_path):
    first, second, third = cut_short(tmp_path, 2, newest=2).checkpoints
    first.write_bytes(b"")
    flip_data(second)
    truncate(third)
    before = contents(tmp_path)
    result = run(f"train --out {tmp_path} {recipe(2)}", 2, expect=3)
    assert "3 checkpoints, but none is valid" in result.error
    assert result.stderr.count("is damaged") == 3
    assert contents(tmp_path) == before


def test_a_newer_format_is_refused_by_name(tmp_path):
    newest = cut_short(tmp_path, 2, newest=1).checkpoints[-1]
    with h5py.File(newest, "r+") as file:
        file.attrs["format_version"] = 2
    before = contents(tmp_path)
    for command, ranks in [(f"train --out {tmp_path} {recipe(2)}", 2), (f"ckpt verify {newest}", None)]:
        assert f"{newest} has format_version 2" in run(command, ranks, expect=2).error
    assert contents(tmp_path) == before


def test_a_pipe_in_the_place_of_a_checkpoint_hangs_nothing(tmp_path):
    cut_short(tmp_path, 2, newest=1)
    os.mkfifo(tmp_path / "checkpoints" / "checkpoint-000002.h5")
    assert "checkpoint-000002.h5 is damaged" in assert_finishes_unharmed(tmp_path, 2).stderr


def meaning(path):
    """All that a reader can get from the file."""
    with h5py.File(path) as file:
        found = {"/": dict(file.attrs)}

        def note(name, item):
            is_dataset = isinstance(item, h5py.Dataset)
            found[name] = is_dataset and (item.dtype, item.shape, item[()].tobytes(), dict(item.attrs))

        file.visititems(note)
    return found


def with_long_attributes(scratch):
    labels = np.arange(800) * 1000
    data = write_h5(scratch / "many.h5", x=np.ones((800, 1), "f4"), y=labels)
    return train(scratch / "run", f"--data {data} --task classify --hidden none --optimizer sgd --steps 1")


@pytest.mark.parametrize("make", [lambda _: unbroken(recipe(4), 4), with_long_attributes], ids=["teams", "long"])
def test_no_flipped_byte_crashes_verify_or_changes_anything_unnoticed(make, tmp_path):
    original = make(tmp_path).checkpoints[-1]
    size, chance = original.stat().st_size, random.Random(1)
    # The superblock and the root's header are at the start; the rest is hit at random.
    offsets = [*chance.sample(range(400), 60), *chance.sample(range(size), 240)]
    for number, offset in enumerate(offsets):
        flip(shutil.copy(original, tmp_path / f"checkpoint-{number}.h5"), offset, chance.randrange(1, 256))
    verdicts = ckpt(f"verify {tmp_path}", expect=1)["checkpoints"]
    assert len(verdicts) == len(offsets)
    passed = [verdict["path"] for verdict in verdicts if verdict["valid"]]
    assert len(passed) < len(offsets) / 3  # Only padding may change.
    expected = meaning(original)
    for path in passed:
        assert meaning(path) == expected, path
