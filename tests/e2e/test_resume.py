"""What a resumed run may change, and what it must keep."""

import math
import shutil

import numpy as np
import pytest
from harness import SAMPLES, RunFolder, read_weights, run, train, write_h5, write_rows
from resuming import (
    DATA,
    LENGTH,
    ONE_TEAM,
    assert_finishes_unharmed,
    assert_same_run,
    contents,
    cut_short,
    flip_data,
    numbers,
    recipe,
    step_of,
    unbroken,
)


def assert_close_weights(path, expected_path, teams):
    for team in range(teams):
        for name, values in read_weights(expected_path, team).items():
            np.testing.assert_allclose(read_weights(path, team)[name], values, rtol=0, atol=1e-5, err_msg=name)


def steps_and_teams(folder):
    return [(line["step"], line["team"]) for line in folder.metrics]


@pytest.mark.parametrize(("before", "after"), [(2, 1), (2, 3), (4, 2), (4, 6)])
def test_another_rank_count_continues_the_same_run(before, after, tmp_path):
    cut_short(tmp_path, before, newest=1)
    folder, expected = train(tmp_path, recipe(before), after), unbroken(recipe(before), before)
    assert_close_weights(folder.checkpoints[-1], expected.checkpoints[-1], len(expected.hashes))
    assert steps_and_teams(folder) == steps_and_teams(expected) == sorted(set(steps_and_teams(folder)))
    for line, expected_line in zip(folder.metrics, expected.metrics, strict=True):
        assert line["train_loss"] == pytest.approx(expected_line["train_loss"], rel=1e-4)
        assert line["lr"] == pytest.approx(0.01 * (1 + math.cos(math.pi * (line["step"] - 1 - 3) / (20 - 3))) / 2)


def test_no_row_is_repeated_or_skipped_when_the_rank_count_keeps_changing(tmp_path):
    """Row i has only feature i and a far target, so weight i counts the steps that the row was in."""
    rows, batch, target, rate = 60, 12, 1e6, 1e-4
    data = write_h5(tmp_path / "rows.h5", x=np.eye(rows, dtype="f4"), y=np.full(rows, target, "f4"))
    arguments = f"--data {data} --task regress --hidden none --optimizer sgd --lr {rate} --batch-size {batch}"
    for ranks, steps in [(2, 2), (3, 6), (1, 9), (4, 13), (2, 15)]:
        folder = train(tmp_path / "run", f"{arguments} --steps {steps}", ranks)
        visits = np.round(folder.weights()["layers.0.weight"][0] / (2 * target * rate / batch))
        epochs, more = divmod(steps * batch, rows)
        assert sorted(visits) == [epochs] * (rows - more) + [epochs + 1] * more


@pytest.mark.parametrize("extra", ["--distill logit --optimizer lamb", "--teams 2 --optimizer sgd --momentum 0.9"])
def test_a_run_that_grows_has_the_bits_of_a_longer_one(extra, tmp_path):
    train(tmp_path, f"{ONE_TEAM} {extra} --epochs 1", 2)
    result = assert_finishes_unharmed(tmp_path, 2, f"{ONE_TEAM} {extra} --steps 17")
    assert "at step 7" in result.stderr
    assert "follows the schedule" not in result.stderr


def test_growing_under_a_falling_schedule_warns_and_shrinking_is_refused(tmp_path):
    cut_short(tmp_path, 1, newest=2)
    command = f"train --out {tmp_path} {recipe(1)}"
    assert "is at step 15 of 20" in run(f"{command} --steps 14", expect=2).error
    assert run(f"{command} --steps 22").lines("warning: the run was to end at step 20 and now ends at 22")


def test_options_that_touch_the_arithmetic_are_refused_with_both_values(tmp_path):
    out = cut_short(tmp_path / "run", 2, newest=1).path
    before = contents(out)
    changes = [("hidden", "16,8", "16,9"), ("lr", "0.01", "0.02"), ("batch-size", "30", "31"), ("teams", "1", "2")]
    changes += [("seed", "42", "1"), ("data-seed", "12345", "1"), ("optimizer", "adam", "sgd")]
    changed = " ".join(f"--{name} {new}" for name, _, new in changes)
    error = run(f"train --out {out} {recipe(2)} {changed}", 2, expect=2).error
    for name, old, new in changes:
        assert f"--{name} was {old} and is now {new}" in error
    other = write_rows(tmp_path / "other.h5", seed=5)
    error = run(f"train --out {out} {recipe(2).replace(str(DATA), str(other))}", 2, expect=2).error
    assert f"--data was {DATA}" in error
    assert f"is now {other}" in error
    assert contents(out) == before


def test_other_options_may_change_and_the_data_may_move(tmp_path, test_data):
    out = cut_short(tmp_path / "run", 2, newest=1).path
    moved = ONE_TEAM.replace(str(DATA), str(shutil.copy(DATA, tmp_path)))
    free = f"--log-every 3 --eval-every 4 --checkpoint-every 2 --keep 1 --timeout 90s --test-data {test_data}"
    folder = train(out, f"{moved} {LENGTH} {free} --evaluators 1 --init-from {tmp_path}/gone.h5", 3)
    assert folder.hashes == unbroken(recipe(2), 2).hashes


def test_a_finished_run_says_so_and_changes_nothing(tmp_path):
    shutil.copytree(unbroken(recipe(2), 2).path, tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    result = run(f"train --out {tmp_path} {recipe(2)} --json", 2)
    assert "already finished, at step 20" in result.stderr
    assert result.stdout == (tmp_path / "summary.json").read_text()
    assert contents(tmp_path) == before


def test_resume_never_refuses_a_folder_with_a_checkpoint(tmp_path):
    command = f"train --out {tmp_path} {recipe(1)} --resume never"
    run(command)
    assert "checkpoint-000003.h5 exists" in run(command, expect=2).error


def test_resume_from_a_file_goes_back_once(tmp_path):
    folder = cut_short(tmp_path, 2, newest=2)
    arguments = f"{recipe(2)} --resume {folder.checkpoints[0]}"
    assert "checkpoint-000000.h5 at step 5" in run(f"train --out {tmp_path} {arguments}", 2).stderr
    assert numbers(tmp_path) == [0, 1, 2, 3, 4, 5]
    folder.checkpoints[-1].unlink()
    (tmp_path / "summary.json").unlink()
    assert "checkpoint-000004.h5 at step 15" in run(f"train --out {tmp_path} {arguments}", 2).stderr
    assert folder.hashes == unbroken(recipe(2), 2).hashes
    assert folder.untimed_metrics == unbroken(recipe(2), 2).untimed_metrics


def test_resume_from_a_file_into_a_new_folder(tmp_path):
    source = unbroken(recipe(4), 4)
    folder = train(tmp_path, f"{recipe(4)} --resume {source.checkpoints[1]}", 4)
    assert folder.hashes == source.hashes
    assert folder.untimed_metrics == [line for line in source.untimed_metrics if line["step"] > 10]
    assert step_of(tmp_path / "checkpoints" / "best.h5") == source.summary["best_step"]


def test_a_file_that_cannot_be_resumed_is_refused(tmp_path):
    damaged = shutil.copy(unbroken(recipe(2), 2).checkpoints[0], tmp_path / "damaged.h5")
    flip_data(damaged)
    out = tmp_path / "run"
    for file, code, words in [
        (tmp_path / "missing.h5", 2, "a checkpoint file that exists"),
        (damaged, 3, "does not match its checksum"),
        (unbroken(recipe(4), 4).path / "checkpoints" / "best.h5", 2, "Use --init-from"),
    ]:
        assert words in run(f"train --out {out} {recipe(1)} --resume {file}", expect=code).error
        assert not out.exists()
    cut_short(out, 1, newest=0)
    foreign = unbroken(recipe(2), 2).checkpoints[0]
    assert "of another run" in run(f"train --out {out} {recipe(1)} --resume {foreign}", expect=2).error


def test_a_run_folder_of_format_1_still_resumes(tmp_path):
    sample = shutil.copytree(SAMPLES / "format-1", tmp_path / "sample")
    result = run("train --config run/config.toml --data train.h5 --out run", 2, cwd=sample)
    assert "checkpoint-000000.h5 at step 10" in result.stderr
    folder, expected = RunFolder(sample / "run"), RunFolder(sample / "expected")
    assert_close_weights(folder.checkpoints[-1], sample / "expected" / "weights.h5", teams=2)
    for line, expected_line in zip(folder.untimed_metrics, expected.untimed_metrics, strict=True):
        del expected_line["bytes_sent"]  # The sample counted padding too.
        assert {key: line[key] for key in expected_line} == pytest.approx(expected_line, rel=1e-4)


def test_a_summary_that_a_later_launch_writes_is_the_same(tmp_path):
    folder = train(tmp_path, recipe(4), 2)
    expected = folder.summary["teams"]
    (tmp_path / "summary.json").unlink()
    assert train(tmp_path, recipe(4), 2).summary["teams"] == expected
    assert all(team["distill_loss"] > 0 for team in expected)


@pytest.mark.parametrize("bad_line", ['{"step": "four"}', '{"step": 9999, "team": 0}', '{"step": [4]}', "\0\0{"])
def test_a_bad_line_of_metrics_costs_no_other(bad_line, tmp_path):
    metrics = cut_short(tmp_path, 2, newest=2).path / "metrics.jsonl"
    first, rest = metrics.read_text().split("\n", 1)
    metrics.write_text(f"{first}\n{bad_line}\n{rest}")
    train(tmp_path, recipe(2), 2)
    metrics.write_text(metrics.read_text().replace(f"{bad_line}\n", ""))
    assert_same_run(RunFolder(tmp_path), unbroken(recipe(2), 2))
