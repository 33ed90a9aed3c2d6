"""Teams that exchange weights: the arithmetic, the rows that each sees, the bytes sent, and resuming."""

import numpy as np
import pytest
from harness import EXECUTABLE, make_rows, train, write_h5
from numpy_model import distance, random_model, read_rows, train_teams, write_models
from resuming import assert_resumes_to_the_same_bits

SMALL = "--hidden 8 --activation tanh"
PARAMETERS = 12 * 8 + 8 + 8 * 4 + 4
MODELS = [random_model(team) for team in range(3)]


@pytest.fixture
def plain_sgd(tmp_path):
    """The options that train_teams follows."""
    start = write_models(tmp_path / "start.h5", MODELS)
    return f"{SMALL} --init-from {start} --no-shuffle --optimizer sgd --lr 0.3 --batch-size 16"


@pytest.mark.parametrize(
    ("overlap", "bf16", "ranks"), [(False, False, 3), (True, False, 6), (False, True, 6), (True, True, 9)]
)
def test_three_teams_on_split_data_match_numpy(overlap, bf16, ranks, plain_sgd, data, tmp_path):
    options = "--teams 3 --split-data --distill weights --distill-burn-in 2 --distill-every 3 --steps 13"
    options += " --distill-overlap" * overlap + " --exchange-dtype bf16" * bf16
    folder = train(tmp_path / "run", f"--data {data} {plain_sgd} {options} --eval-every 99 --log-every 2", ranks)
    x, y = read_rows(data)
    parts = [(x[team::3], y[team::3]) for team in range(3)]
    models, history = train_teams(MODELS, parts, 13, 16, 0.3, 3, 2, overlap, bf16)
    in_other_type, _ = train_teams(MODELS, parts, 13, 16, 0.3, 3, 2, overlap, not bf16)
    for team in range(3):
        assert distance(folder.weights(team), models[team]) < distance(in_other_type[team], models[team]) / 5
        lines = {line["step"]: line for line in folder.metrics if line["team"] == team}
        assert "distill_loss" not in lines[2]
        task, distillation = (np.concatenate(rows).mean() for rows in zip(*history[team][8:10], strict=True))
        assert (lines[10]["train_loss"], lines[10]["distill_loss"]) == pytest.approx((task, distillation), abs=1e-4)
        # Two copies at each of the steps 2, 5, 8 and 11.
        copies = lines[13]["bytes_sent"] / PARAMETERS / (2 if bf16 else 4)
        assert lines[2]["bytes_sent"] == 0 and lines[13]["bytes_sent"] == 4 * lines[4]["bytes_sent"]
        assert copies == 8
        assert all(lines[13][f"{kind}_seconds"] > 0 for kind in ("compute", "reduce", "wait"))


def test_logit_teams_send_their_outputs_and_share_their_row_order(data, tmp_path):
    start = write_models(tmp_path / "start.h5", MODELS[:1])
    options = f"--data {data} {SMALL} --init-from {start} --distill logit --batch-size 50 --distill-burn-in 4"
    folder = train(tmp_path / "run", f"{options} --epochs 3", 4)
    assert folder.hashes[0] == folder.hashes[1]
    assert [team["bytes_sent"] for team in folder.summary["teams"]] == [2 * 200 * 4 * 4] * 2


def test_each_team_opens_only_its_own_data_and_all_take_the_same_steps(plain_sgd, tmp_path):
    parts = [make_rows(rows, seed=rows) for rows in (20, 70)]
    for team, (x, y) in enumerate(parts):
        (tmp_path / f"site{team}").mkdir()
        write_h5(tmp_path / f"site{team}" / f"{team}.h5", x=x, y=y)
    # Each team runs in a folder of its own, where the other's file does not exist.
    options = f"{plain_sgd} --data 0.h5 --data 1.h5 --distill weights --distill-every 2 --epochs 2 --out {tmp_path}/run"
    # Not `mpirun --wdir A … : --wdir B …`, since Debian 13's mpirun crashes on any such list of programs.
    at_its_site = tmp_path / "at-its-site"
    at_its_site.write_text(f'#!/bin/sh\ncd {tmp_path}/site$((OMPI_COMM_WORLD_RANK / 2)) && exec {EXECUTABLE} "$@"\n')
    at_its_site.chmod(0o755)
    folder = train(tmp_path / "run", options, 4, executable=at_its_site)
    assert folder.summary["steps"] == 10
    models, _ = train_teams(MODELS[:2], parts, 10, 16, 0.3, every=2)
    assert max(distance(folder.weights(team), models[team]) for team in (0, 1)) < 1e-5
    assert [team["samples"] for team in folder.summary["teams"]] == [100, 140]


# An epoch has 9 steps, or 5 of split data. Exchanges come before the steps 4, 9 and 14.
WEIGHTS = "--distill weights --distill-burn-in 4 --distill-every 5"
MODES = {
    "one team": ("--optimizer lamb --schedule cosine --warmup-steps 3", None, [7]),
    "logit": ("--distill logit --distill-burn-in 4 --distill-loss kl --optimizer sgd --momentum 0.9", 2, [7]),
    "weights": (f"{WEIGHTS} --split-data --validation-fraction 0.1", 4, [4, 7]),
    "overlap": (f"{WEIGHTS} --distill-overlap", 2, [3, 5, 9, 11]),
    "overlap in bf16": (f"{WEIGHTS} --distill-overlap --exchange-dtype bf16 --teams 3", 6, [11]),
}


@pytest.mark.parametrize("mode", MODES)
def test_resumed_run_has_the_bits_and_the_metrics_of_an_unbroken_one(mode, data, test_data, tmp_path):
    way, ranks, breaks = MODES[mode]
    options = f"--data {data} --test-data {test_data} {SMALL} --dropout 0.2 --batch-size 24 --steps 17 {way}"
    assert_resumes_to_the_same_bits(tmp_path, options, ranks, breaks)
