"""--sync: what teams send, that they end with one model, and that a run resumes with a merge under way."""

import shutil

import h5py
import numpy as np
import pytest
from data_forms import refusal
from harness import SAMPLES, RunFolder, read_weights, run, train, write_rows
from images import CNN, write_images
from numpy_model import as_bfloat16, distance, random_model, write_models
from resuming import assert_resumes_to_the_same_bits, cut_back
from sites import quantized

SMALL = "--hidden 8 --activation tanh --batch-size 24 --lr 0.01"
PARAMETERS = 12 * 8 + 8 + 8 * 4 + 4
DELAYED = "--sync diloco --sync-every 5 --sync-delay 3"


@pytest.mark.parametrize("seed", range(5))
def test_one_merge_gives_the_mean_of_what_the_teams_would_have_reached_alone(seed, tmp_path):
    random = np.random.default_rng(seed)
    teams, team_size, steps = random.integers(2, 5), random.integers(1, 3), random.integers(1, 9)
    rows, bf16 = random.integers(30, 90, teams), seed % 2
    start = random_model(seed)
    options = f"{SMALL} --steps {steps} --init-from {write_models(tmp_path / 'start.h5', [start])}"
    for team in range(teams):
        options += f" --data {write_rows(tmp_path / f'{team}.h5', rows=rows[team], seed=team)}"
    alone = train(tmp_path / "alone", options, teams * team_size)
    options += f" --sync average --sync-every 8 --sync-delay {random.integers(8)}" + " --exchange-dtype bf16" * bf16
    merged = train(tmp_path / "merged", options, teams * team_size)

    def mean(name):
        changes = [alone.weights(team)[name] - start[name] for team in range(teams)]
        return start[name] + np.average(as_bfloat16(changes) if bf16 else changes, 0, rows)

    assert distance(merged.weights(), {name: mean(name) for name in start}) < 3e-7
    assert len(set(merged.hashes)) == 1
    sent, gathered = [team["bytes_sent"] for team in merged.summary["teams"]], (teams - 1) * PARAMETERS * (4 >> bf16)
    assert set(sent) == {gathered} or (teams > 2 and max(sent) < gathered)


@pytest.mark.parametrize(("kind", "team_size"), [("int4", 1), ("int4", 3), ("int2", 2)])
def test_quantised_updates_carry_their_residual_into_the_next_round(kind, team_size, tmp_path):
    start = {name: values.astype("f4") for name, values in random_model(0, (12, 50, 4)).items()}
    data = [write_rows(tmp_path / f"{team}.h5", rows=rows, seed=team) for team, rows in enumerate([30, 90])]
    options = "--hidden 50 --activation tanh --optimizer sgd --lr 0.1 --batch-size 90 --no-shuffle"
    options += f" --data {data[0]} --data {data[1]}"
    merged, residuals = start, [dict.fromkeys(start, 0), dict.fromkeys(start, 0)]
    for number in range(3):
        first = write_models(tmp_path / f"start-{number}.h5", [merged])
        alone = train(tmp_path / f"alone-{number}", f"{options} --init-from {first} --steps 2", 2 * team_size)
        totals = [{k: v - alone.weights(t)[k] + residuals[t][k] for k, v in merged.items()} for t in range(2)]
        sent = [{k: quantized(v, kind) for k, v in total.items()} for total in totals]
        residuals = [{k: totals[t][k] - sent[t][k] for k in merged} for t in range(2)]
        merged = {k: v - (np.float32(0.25) * sent[0][k] + np.float32(0.75) * sent[1][k]) for k, v in merged.items()}
    options += f" --init-from {tmp_path}/start-0.h5 --steps 6 --sync average --sync-every 2"
    folder = train(tmp_path / "run", f"{options} --exchange-dtype {kind}", 2 * team_size)
    assert distance(folder.weights(), merged) < 1e-6 < 1e-4 < max(np.abs(v).max() for v in residuals[0].values())
    with h5py.File(folder.checkpoints[-1]) as file:
        assert distance({k: v[:] for k, v in file["teams/1/sync/residual"].items()}, residuals[1]) < 1e-6
    # Tensors of 600, 50, 200 and 4 values have 6 blocks.
    codes = {"int4": 300 + 25 + 100 + 2, "int2": 150 + 13 + 50 + 1}[kind]
    assert folder.summary["teams"][0]["bytes_sent"] == 3 * (6 * 4 + codes)


@pytest.mark.parametrize(("kind", "teams"), [("f32", 6), ("bf16", 6), ("int4", 10)])
def test_many_teams_add_up_slices_and_send_under_8_bytes_a_weight(kind, teams, data, tmp_path):
    options = f"--data {data} --hidden 200,200 --split-data --batch-size 8 --steps 3 --teams {teams}"
    alone = train(tmp_path / "alone", f"{options} --team 0:lr=0.002 --init-from {wide_start(tmp_path)}", teams)
    options += f" --team 0:lr=0.002 --init-from {wide_start(tmp_path)} --sync average --exchange-dtype {kind}"
    merged, start = train(tmp_path / "merged", options, teams), read_weights(wide_start(tmp_path))
    rounded = {"f32": lambda v: v, "bf16": as_bfloat16, "int4": lambda v: quantized(v, "int4")}[kind]
    rows = [len(range(team, 200, teams)) for team in range(teams)]
    mean = {
        k: v - np.average([rounded(v - alone.weights(t)[k]) for t in range(teams)], 0, rows) for k, v in start.items()
    }
    assert distance(merged.weights(teams - 1), mean) < 2e-7 and len(set(merged.hashes)) == 1
    weights = sum(values.size for values in start.values())
    gathered = (teams - 1) * {"f32": 4, "bf16": 2, "int4": 132 / 256}[kind]
    assert max(team["bytes_sent"] for team in merged.summary["teams"]) < min(8, gathered) * weights


def wide_start(folder):
    model = random_model(0, (12, 200, 200, 4))
    return write_models(folder / "wide.h5", [{name: (0.1 * values).astype("f4") for name, values in model.items()}])


def test_all_teams_start_from_the_weights_of_team_0(data, tmp_path):
    options = f"--data {data} {SMALL} --steps 1 --optimizer sgd --lr 1e-9"
    alone = train(tmp_path / "alone", options)
    assert distance(train(tmp_path / "drawn", f"{options} --sync average", 2).weights(1), alone.weights()) < 1e-7
    start = write_models(tmp_path / "start.h5", [random_model(0), random_model(1)])
    loaded = train(tmp_path / "loaded", f"{options} --sync average --teams 3 --init-from {start}", 3)
    assert distance(loaded.weights(2), random_model(0)) < 1e-7


# Weights are sent after the steps 5, 10 and 15, and a delayed merge takes effect after 8, 13 and, at the end, 17.
@pytest.mark.parametrize(
    ("way", "ranks", "breaks"),
    [
        ("--sync average --sync-every 5 --split-data --validation-fraction 0.1", 4, [5, 7]),
        (DELAYED, 2, [4, 5, 7, 8, 16]),
        (f"{DELAYED} --exchange-dtype bf16 --teams 3 --transport mpi", 6, [11]),
        (f"{DELAYED} --exchange-dtype int4", 4, [6, 9]),
    ],
)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(way, ranks, breaks, tmp_path):
    images = write_images(tmp_path / "images.h5")
    options = f"--data {images} --test-data {images} {CNN} --dropout 0.2 --augment flip --steps 17 {way}"
    assert_resumes_to_the_same_bits(tmp_path / "run", options, ranks, breaks)


def test_a_merge_under_way_moves_to_other_rank_counts(data, tmp_path):
    options = f"--data {data} {SMALL} {DELAYED} --split-data --reproducible --steps 17 --checkpoint-every 1 --keep 0"
    folder = train(tmp_path, options, 2)
    unbroken = folder.hashes
    for ranks, step in [(6, 11), (4, 6)]:
        cut_back(folder, step)
        assert train(tmp_path, options, ranks).hashes == unbroken


def test_running_statistics_under_way_move_to_other_rank_counts(tmp_path):
    options = f"--data {write_images(tmp_path / 'images.h5')} {CNN} {DELAYED} --optimizer sgd --steps 9"
    folder = train(tmp_path / "run", f"{options} --checkpoint-every 6", 6)
    unbroken = folder.weights()
    cut_back(folder, 1)
    assert distance(train(tmp_path / "run", options, 4).weights(), unbroken) < 1e-5


def test_a_run_that_patience_ends_has_one_model(tmp_path):
    few = write_rows(tmp_path / "few.h5", rows=40)
    options = f"--data {few} --lr 0.1 --validation-fraction 0.3 --patience 2 --eval-every 3 --sync average --steps 900"
    folder = train(tmp_path / "run", f"{options} --sync-every 4 --sync-delay 2", 2)
    assert folder.summary["stopped_early"] and len(set(folder.hashes)) == 1
    assert distance(folder.weights(0), folder.weights(1)) == 0


@pytest.mark.parametrize(("delay", "more", "ranks"), [(0, "", 2), (3, "", 4), (3, "--evaluators 1", 5)])
def test_validation_waits_for_a_merge_and_keeps_the_merged_weights(delay, more, ranks, tmp_path):
    options = f"--data {write_images(tmp_path / 'images.h5')} {CNN} --split-data --validation-fraction 0.2 --steps 19"
    options += (
        f" --sync average --sync-every 5 --sync-delay {delay} --eval-every 7 --checkpoint-every 1 --keep 0 {more}"
    )
    folder = train(tmp_path / "run", options, ranks)
    lines = [line for line in folder.metrics if "validation_loss" in line]
    assert [line["step"] for line in lines[::2]] == [10 + delay, 15 + delay, 19]
    assert [line["validation_loss"] for line in lines[::2]] == [line["validation_loss"] for line in lines[1::2]]
    with h5py.File(folder.checkpoints[9 + delay]) as file:
        for team, state in file["teams"].items():
            assert distance(*({k: v[:] for k, v in state[part].items()} for part in ("best", "sync/merged"))) == 0, team


def test_a_run_that_is_shortened_to_its_checkpoint_still_merges(data, tmp_path):
    options = f"--data {data} {SMALL} {DELAYED} --checkpoint-every 7"
    folder = train(tmp_path / "run", f"{options} --steps 9", 2)
    cut_back(folder, 1)
    assert distance(folder.weights(0), folder.weights(1)) > 1e-3
    assert (
        train(folder.path, f"{options} --steps 7", 2).hashes
        == train(tmp_path / "short", f"{options} --steps 7", 2).hashes
    )
    assert distance(folder.weights(0), folder.weights(1)) == 0


def test_the_stored_run_resumes_with_its_merge_under_way(tmp_path):
    sample = SAMPLES / "teams-1"
    stored = RunFolder(shutil.copytree(sample / "run", tmp_path / "run"))
    final = stored.weights()
    with h5py.File(stored.checkpoints[0]) as file:
        assert file["teams/0/counters/sync_sent_step"][()] > file["teams/0/counters/sync_merged_step"][()]
    assert distance(read_weights(stored.checkpoints[0]), final) > 1e-2
    cut_back(stored, 1)
    files = f"--data {sample}/train.h5 --unlabelled-data {sample}/train.h5 --teacher {sample}/teacher.safetensors"
    assert "Resuming" in run(f"train --config {stored.path}/config.toml {files} --out {stored.path}", 2).stderr
    assert distance(stored.weights(), final) < 1e-5


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--sync average --distill weights", "leaves --distill no other to learn from"),
        ("--sync average --teams 1", "needs at least 2 teams"),
        ("--sync average --sync-delay 50", "Keep it below --sync-every, which is 50"),
        ("--sync average --team 1:hidden=3", "team 1 cannot have its own hidden"),
        ("--sync average --outer-lr 0.7", "the outer optimizer of --sync diloco"),
        ("--sync diloco --outer-momentum 1", "--outer-momentum"),
        ("--sync-every 5", "they need --sync average or diloco"),
        ("--sync average --distill-overlap", "use --sync-every and --sync-delay"),
    ],
)
def test_options_that_make_no_sense_together_are_refused(options, reason, data, tmp_path):
    assert reason in refusal(tmp_path, f"--data {data} {options}")
