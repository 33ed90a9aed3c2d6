"""A run whose loss explodes stops, keeps its last good checkpoint, and goes on from there at another rate."""

import json
import re
import shutil
import signal

import h5py
import numpy as np
import pytest
from harness import Launch, RunFolder, make_rows, read_weights, run, train, write_h5

SGD = "--hidden none --optimizer sgd --batch-size 200 --no-shuffle"
# The rate rises until it is too large for this quadratic loss, at about step 60.
WARMING_UP = f"{SGD} --steps 100 --warmup-steps 100 --checkpoint-every 2 --keep 2"


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    x, _ = make_rows()
    return write_h5(tmp_path_factory.mktemp("line") / "line.h5", x=x, y=x[:, :1] + np.sin(x[:, 1:2]))


def loss_of(checkpoint, data):
    return json.loads(run(f"eval --checkpoint {checkpoint} --data {data} --json").stdout)["loss"]


def last_good(error):
    return re.search(r"To go on from (\S+) \(step (\d+)\)", error).groups()


@pytest.mark.parametrize("mirrored", [False, True])
def test_an_exploding_run_keeps_its_last_good_checkpoint_and_goes_on_from_it(mirrored, line, tmp_path):
    options = f"--data {line} {WARMING_UP}" + (f" --mirror {tmp_path}/mirror" if mirrored else "")
    folder = RunFolder(tmp_path / "run")
    error = run(f"train --out {folder.path} {options} --lr 1.2", 2, expect=5).error
    path, step = last_good(error)
    assert "the loss has diverged" in error and len(folder.checkpoints) == 3 and str(folder.checkpoints[0]) == path
    assert loss_of(folder.path, line) == loss_of(path, line) < 8

    assert last_good(run(f"train --out {folder.path} {options} --lr 1.2", expect=5).error) == (path, step)
    assert "--momentum was 0" in run(f"train --out {folder.path} {options} --lr 0.3 --momentum 0.5", expect=2).error
    exploded = folder.metrics
    result = run(f"train --out {folder.path} {options} --lr 0.3", 2)
    assert f"Resuming from {path} at step {step}" in result.stderr and "--lr was 1.2 and is now 0.3" in result.stderr
    assert folder.summary["steps"] == 100 and loss_of(folder.path, line) < 0.1
    (kept,) = folder.path.glob("metrics-*.jsonl")
    assert [json.loads(text) for text in kept.read_text().splitlines()] == exploded
    if mirrored:
        assert loss_of(tmp_path / "mirror", line) < 0.1
    # The run has passed the place where it diverged, so its rate is fixed again.
    assert "--lr was 0.3" in run(f"train --out {folder.path} {options} --lr 0.2 --steps 200", expect=2).error


@pytest.mark.parametrize("remedy", ["--lr 0.3", "--lr 1e6 --clip-norm 1e-7"])
def test_after_a_nan_the_advice_works(remedy, line, tmp_path):
    # An epoch has 200 steps, so the loss overflows before it is looked at again.
    options = f"--data {line} {SGD} --batch-size 1 --warmup-steps 1e8 --steps 5000 --log-every 5000"
    train(tmp_path, f"{options} --lr 1e6 --steps 1")
    error = run(f"train --out {tmp_path} {options} --lr 1e6", expect=5).error
    assert "is not finite at step" in error and last_good(error)[1] == "1"
    assert train(tmp_path, f"{options} {remedy}").summary["steps"] == 5000


def test_a_run_that_ends_far_above_its_start_is_no_success(line, tmp_path):
    options = f"train --out {tmp_path} --data {line} {SGD} --steps 12 --checkpoint-every 100"
    assert "Start again with a lower --lr" in run(f"{options} --lr 1.2", expect=5).error
    assert not RunFolder(tmp_path).checkpoints
    run(f"{options} --lr 0.1")


@pytest.mark.parametrize(
    ("ranks", "options", "too_high", "lower"),
    [
        (None, "--hidden 32,32 --batch-size 200 --epochs 300", "--lr 100", "--lr 0.01"),
        (2, f"{SGD} --lr 0.05 --sync diloco --sync-every 5 --checkpoint-every 5 --steps 300", "--outer-lr 1e5", ""),
        (2, f"{SGD} --lr 0.05 --sync diloco --sync-every 30 --steps 30", "--outer-lr 1e12", ""),
    ],
)
def test_weights_that_the_last_update_has_ruined_are_never_taken_for_good(
    ranks, options, too_high, lower, line, tmp_path
):
    error = run(f"train --out {tmp_path} --data {line} {options} {too_high}", ranks, expect=5).error
    assert ("--outer-lr" in error) == ("--outer-lr" in too_high)
    assert "To go on" not in error or loss_of(last_good(error)[0], line) < 8
    train(tmp_path, f"--data {line} {options} {lower}", ranks)
    assert loss_of(tmp_path, line) < 0.5


def test_one_easy_batch_does_not_clear_a_high_loss(data, tmp_path):
    # The last batch of an epoch has one row.
    options = f"--data {data} --lr 30 --warmup-steps 40 --epochs 40 --batch-size 199 --keep 0"
    run(f"train --out {tmp_path} {options}", expect=None)
    folder = RunFolder(tmp_path)
    high_epochs = [entry["train_loss"] > 5 for entry in folder.metrics]
    assert sum(high_epochs) > 5
    for is_high, checkpoint in zip(high_epochs, folder.checkpoints, strict=False):
        with h5py.File(checkpoint) as file:
            assert "high_loss" in file.attrs or not is_high


def test_outliers_in_the_last_batch_are_no_divergence(tmp_path):
    x, _ = make_rows(rows=128 * 20 + 1)
    data = write_h5(tmp_path / "tail.h5", x=x, y=np.append(x[:-1, 0], 1000))
    assert train(tmp_path / "run", f"--data {data} --hidden 8 --no-shuffle --epochs 2").summary["steps"] == 42


@pytest.mark.parametrize("out", ["parent", "branch"])
def test_a_branch_that_explodes_goes_back_to_the_file_that_it_began_from(out, line, tmp_path):
    options = f"--data {line} {SGD} --steps 40"
    start = train(tmp_path / "parent", f"{options} --lr 0.1 --checkpoint-every 10 --keep 0").checkpoints[1]
    branch = f"train --out {tmp_path / out} {options} --resume {start} --checkpoint-every 15 --steps 60"
    assert f"To go on from {start}," in run(f"{branch} --lr 1.5", expect=5).error
    assert f"Resuming from {start} at step 20" in run(f"{branch} --lr 0.01").stderr
    assert "has already finished" in run(f"{branch} --lr 0.01").stderr


def test_a_branch_from_the_newest_checkpoint_may_take_another_rate(line, tmp_path):
    newest = train(tmp_path, f"--data {line} {SGD} --lr 0.1 --steps 10").checkpoints[-1]
    assert train(tmp_path, f"--data {line} {SGD} --lr 0.01 --steps 20 --resume {newest}").metrics[-1]["lr"] == 0.01


def test_the_last_good_checkpoint_comes_back_from_a_mirror(line, tmp_path):
    command = f"train --out {tmp_path}/run --data {line} {WARMING_UP} --mirror {tmp_path}/mirror"
    path, step = last_good(run(f"{command} --lr 1.2", expect=5).error)
    shutil.rmtree(tmp_path / "run")
    assert f"Resuming from {path} at step {step}" in run(f"{command} --lr 0.3").stderr


def test_a_loss_that_shoots_up_and_recovers_is_left_alone(line, tmp_path):
    folder = train(tmp_path, f"--data {line} --hidden 300,300 --lr 0.05 --batch-size 200 --steps 150 --log-every 1")
    losses = [entry["train_loss"] for entry in folder.metrics]
    assert max(losses) > 100 * losses[0] > 100 * losses[-1] and len(folder.checkpoints) == 3


def test_a_run_that_is_stopped_while_it_explodes_can_go_back(line, tmp_path):
    options = f"train --out {tmp_path} --data {line} {SGD} --steps 1e8 --checkpoint-every 1e8 --eval-every 1e8"
    with Launch(f"{options} --log-every 1e8 --lr 3000 --clip-norm 0.01") as job:
        job.wait_until((tmp_path / "metrics.jsonl").exists)
        job.process.send_signal(signal.SIGUSR1)
        job.finish(None)
    assert "Resuming" not in run(f"{options} --lr 0.1 --steps 50").stderr
    assert loss_of(tmp_path, line) < 0.1


@pytest.mark.parametrize(
    ("ranks", "method", "lr"),
    [
        (2, "--sync average", "3"),
        (4, "--sync diloco --sync-delay 2 --exchange-dtype bf16", "3"),
        (3, "--sync diloco --teams 3", "1e12"),
    ],
)
def test_one_teams_explosion_is_not_merged_and_the_others_work_is_saved(ranks, method, lr, line, tmp_path):
    options = (
        f"--data {line} {SGD} --lr 0.05 {method} --sync-every 5 --steps 60 --checkpoint-every 1e3 --eval-every 1e3"
    )
    error = run(f"train --out {tmp_path} {options} --team 1:lr={lr}", ranks, expect=5).error
    assert re.search(r"at step \d in team 1 \(lr=", error)
    path, step = last_good(error)
    assert int(step) in (5, 7)
    with h5py.File(path) as file:
        merged = {name: values[:] for name, values in file["teams/0/sync/merged"].items()}
    np.testing.assert_equal(read_weights(path, 1), merged)
    assert loss_of(f"{path} --team 0", line) < 0.6 * loss_of(f"{path} --team 1", line)
    folder = train(tmp_path, f"{options} --team 1:lr=0.04", ranks)
    assert loss_of(tmp_path, line) < 0.1 and all(entry["train_loss"] is not None for entry in folder.metrics)


@pytest.mark.parametrize("method", ["--distill weights --distill-every 1", "--distill logit"])
@pytest.mark.parametrize("lr", ["1e30", "1e4"])
def test_a_team_that_learns_from_a_diverged_one_is_not_blamed_alone(lr, method, line, tmp_path):
    options = f"--data {line} {SGD} --lr 0.05 {method} --team 1:lr={lr} --steps 9 --checkpoint-every 9 --eval-every 9"
    assert "in team 1 (lr=" in run(f"train --out {tmp_path} {options}", 2, expect=5).error


@pytest.mark.parametrize(("ranks", "options"), [(1, ""), (3, "--clip-norm 0.01")])
def test_the_gradients_norm_is_logged_before_clipping(ranks, options, line, tmp_path):
    folder = train(tmp_path, f"--data {line} {SGD} --lr 0 --steps 1 {options}", ranks)
    with h5py.File(line) as file:
        x, y = np.column_stack([file["x"], np.ones(200)]), file["y"][:, 0]
    weights = folder.weights()
    gradient = 2 * x.T @ (x @ np.append(weights["layers.0.weight"], weights["layers.0.bias"]) - y) / 200
    assert folder.metrics[0]["grad_norm"] == pytest.approx(np.linalg.norm(gradient), rel=1e-5)
