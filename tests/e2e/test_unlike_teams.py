"""--team: teams with options of their own. test_team_reference.py has the arithmetic."""

import json
import tomllib

import numpy as np
import pytest
from data_forms import refusal
from harness import RunFolder, run, train
from images import CNN, write_images
from numpy_model import distance
from resuming import assert_resumes_to_the_same_bits, cut_back
from texts import GPT2, write_text

SMALL = "--hidden 8 --activation tanh --batch-size 24 --lr 0.01"
UNLIKE = "--team 1:model=mlp --team 1:hidden=7,5 --team 1:optimizer=sgd --team 1:momentum=0.9"


def test_a_sweep_gives_the_runs_that_it_stands_for_and_names_the_winner(data, test_data, tmp_path):
    common = f"--data {data} --test-data {test_data} {SMALL} --steps 40 --no-shuffle --validation-data {test_data}"
    teams = "--teams 3 --team 0:lr=1e-4 --team 2:hidden=none --team 2:optimizer=sgd"
    table = run(f"train --out {tmp_path}/sweep {common} {teams}", 3).stdout
    sweep = RunFolder(tmp_path / "sweep")
    for team, own in enumerate(["--lr 1e-4", "", "--hidden none --optimizer sgd"]):
        assert train(tmp_path / str(team), f"{common} {own} --seed {42 + 12345 * team}").hashes == [sweep.hashes[team]]
    assert [line["lr"] for line in sweep.metrics[-3:]] == pytest.approx([1e-4, 0.01, 0.01])
    assert sweep.summary["teams"][2]["options"] == {"hidden": "none", "lr": "0.01", "optimizer": "sgd"}
    assert sweep.summary["best_team"] == 1 == np.argmin([team["validation_loss"] for team in sweep.summary["teams"]])
    run(f"report {sweep.path} --output {tmp_path}/report.html")
    for text in [table, (tmp_path / "report.html").read_text()]:
        assert "hidden=8 lr=0.0001 optimizer=adam" in text and "Team 1 ends with the lowest validation loss." in text
    untold = run(f"train --out {tmp_path}/tested {common.split('--validation-data')[0]} {teams}", 3).stdout
    assert "Only validation may choose" in untold and "best_team" not in RunFolder(tmp_path / "tested").summary


def test_a_team_that_diverges_is_named(data, tmp_path):
    options = f"--data {data} --optimizer sgd --activation none --teams 3 --team 1:lr=1e6 --epochs 9"
    assert "in team 1 (lr=1000000)" in run(f"train --out {tmp_path} {options}", 3, expect=5).error


@pytest.mark.parametrize("mode", ["weights", "logit"])
def test_a_team_of_weight_0_trains_as_if_alone_and_is_sent_nothing(mode, data, tmp_path):
    common = f"--data {data} {SMALL} --steps 9"
    folder = train(tmp_path / "pair", f"{common} --distill {mode} --team 0:distill-weight=0 --team 1:hidden=3", 4)
    assert folder.hashes[0] == train(tmp_path / "alone", common, 2).hashes[0]
    teaching, taught = folder.summary["teams"]
    assert "distill_loss" not in teaching and taught["distill_loss"] > 0
    assert teaching["bytes_sent"] > 0 and taught["bytes_sent"] == 0


@pytest.mark.parametrize("way", ["weights --distill-every 4 --distill-overlap --exchange-dtype bf16", "logit"])
def test_unlike_teams_resume_to_the_same_bits_and_on_other_rank_counts(way, tmp_path):
    images = write_images(tmp_path / "images.h5")
    options = f"--data {images} --test-data {images} {CNN} {UNLIKE} --optimizer sgd --steps 11 --distill {way}"
    folder = assert_resumes_to_the_same_bits(tmp_path / "run", options, 4, [5])
    unbroken = [folder.weights(team) for team in (0, 1)]
    cut_back(folder, 9)
    train(folder.path, options, 6)
    assert max(distance(folder.weights(team), unbroken[team]) for team in (0, 1)) < 1e-5
    error = run(f"train --out {folder.path} {options} --team 1:momentum=0.5", 2, expect=2).error
    assert "--momentum of team 1 was 0.9 and is now 0.5" in error


def test_each_model_is_evaluated_and_exported_from_the_checkpoint_alone(tmp_path):
    images = write_images(tmp_path / "images.h5")
    options = f"--data {images} --test-data {images} {CNN} {UNLIKE} --teams 2 --steps 5 --evaluators 1"
    summary = train(tmp_path / "run", options, 3).summary
    run("export --checkpoint run --team 1 --output mlp.safetensors", cwd=tmp_path)
    for model, expected in [
        ("run --team 0", summary["teams"][0]),
        ("mlp.safetensors", summary["teams"][1]),
        ("run --ensemble", summary["ensemble"]),
    ]:
        result = json.loads(run(f"eval --checkpoint {model} --data {images} --json", cwd=tmp_path).stdout)
        assert result["loss"] == pytest.approx(expected["test_loss"], abs=1e-6)


def test_tables_of_a_config_file_are_teams_and_the_command_line_adds_to_them(data, tmp_path):
    (tmp_path / "sweep.toml").write_text("teams = 2\n[team.0]\nhidden = [6, 5]\n[team.1]\nlr = 0.5\nseed = 1\n")
    common = f"--data {data} --steps 3 --normalize auto"
    from_file = train(tmp_path / "file", f"{common} --config {tmp_path}/sweep.toml --team 1:lr=0.02", 2)
    typed = train(tmp_path / "typed", f"{common} --teams 2 --team 0:hidden=6,5 --team 1:lr=0.02 --team 1:seed=1", 2)
    assert from_file.hashes == typed.hashes == train(tmp_path / "again", f"--config {typed.path}/config.toml", 2).hashes
    assert tomllib.loads((typed.path / "config.toml").read_text())["team"].keys() == {"0", "1"}


def test_a_pretrained_team_teaches_a_new_and_smaller_one(tmp_path):
    options = f"--data {write_text(tmp_path / 'text.txt')} {GPT2}"
    large = train(tmp_path / "large", f"{options} --width 24 --steps 4")
    run("export --checkpoint large --output hub/", cwd=tmp_path)
    teams = "--team 0:model=./hub --team 0:distill-weight=0 --team 0:optimizer=sgd --team 0:lr=1e-12"
    pair = train(tmp_path / "pair", f"{options} --steps 3 --distill weights {teams}", 2, cwd=tmp_path)
    assert distance(pair.weights(0), large.weights()) < 1e-9
    assert pair.weights(1)["transformer.wte.weight"].shape == (256, 16)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--team 1:lr=0.1", "Pass --teams 2"),
        ("--team lr=0.1", "such as 1:lr=0.01"),
        ("--team 0:lr=fast", "--team 0: "),
        ("--team 0:hiden=3", "Did you mean hidden?"),
        ("--team 0:batch-size=3", "all teams share --batch-size"),
        ("--team 0:channels=3", "does not use --channels"),
        ("--team 0:momentum=0.9", "--team 0: --momentum is for --optimizer sgd"),
        ("--team 0:temperature=2", "needs --teacher or --distill"),
        ("--teams 2 --team 1:model=gpt2", "all teams train on the same kind of data"),
        ("--model gpt2 --teams 2 --team 1:context=8", "all teams share the run's --context"),
    ],
)
def test_what_a_team_cannot_have_is_refused(options, reason, data, tmp_path):
    assert reason in refusal(tmp_path, f"--data {data} {options}")
