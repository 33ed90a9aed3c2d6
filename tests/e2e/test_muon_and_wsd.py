"""--optimizer muon and --schedule wsd beside the other features. test_model_reference.py has their arithmetic."""

import json
import shutil
import tomllib

import h5py
import model_cases as cases
import numpy as np
import pytest
from harness import Launch, RunFolder, run, train
from sites import SMALL, Sites
from test_model_reference import EXPECTED, VALUES

MUON = "--hidden 24,40,16 --batch-size 20 --optimizer muon --lr 0.01"
WSD = "--hidden 8 --batch-size 20 --schedule wsd --warmup-steps 2 --lr 0.01 --log-every 1 --checkpoint-every 1 --keep 1"


@pytest.mark.parametrize(("precision", "ranks"), [("fp32", 1), ("bf16", 1), ("bf16", 3)])
@pytest.mark.parametrize("name", ["gpt2-muon", "2d-muon"])
def test_it_is_as_near_to_pytorchs_muon_as_bfloat16_allows(name, precision, ranks, tmp_path):
    cases.write_data(name, tmp_path)
    cases.write_start(name, EXPECTED[name]["shapes"], tmp_path)
    trained = train(tmp_path / "run", f"{cases.arguments_of(name)} --precision {precision}", ranks, cwd=tmp_path)
    ours, theirs, exact = cases.compared_values(name, trained.weights()), VALUES[f"{name} {precision}"], VALUES[name][0]
    start = cases.compared_values(name, cases.starting_weights(EXPECTED[name]["shapes"]))
    distance = np.linalg.norm
    assert distance(ours - theirs) < 1.5 * distance(exact - theirs) < 0.5 * distance(exact - start)


def test_only_hidden_matrices_lack_a_second_moment(tmp_path):
    (tmp_path / "text.txt").write_text("In the beginning was the word. " * 20)
    options = "--data text.txt --model llama --layers 1 --width 16 --heads 2 --context 8 --optimizer muon --steps 2"
    for more in ["", "--separate-head"]:
        with h5py.File(train(tmp_path / f"run{more}", f"{options} {more}", 2, cwd=tmp_path).checkpoints[-1]) as file:
            moments = file["teams/0/optimizer/exp_avg_sq"]
            assert {name for name in moments if not moments[name][:].any()} == {n for n in moments if "_proj" in n}


def test_a_reproducible_run_resumes_on_other_rank_counts(data, tmp_path):
    options = f"--data {data} {MUON} --reproducible"
    for steps, ranks in [(3, 2), (6, 4), (9, 3)]:
        resumed = train(tmp_path / "run", f"{options} --steps {steps}" + " --transport mpi" * (ranks == 3), ranks)
    assert resumed.hashes == train(tmp_path / "whole", f"{options} --steps 9").hashes


def test_it_is_the_default_of_a_new_language_model_whose_batch_is_large_enough(tmp_path):
    (tmp_path / "text.txt").write_text("In the beginning was the word. " * 20)
    options = "--data text.txt --model gpt2 --layers 1 --width 16 --heads 2 --context 8"

    def optimizer_of(name, more, is_explained=False, rate=None):
        result = run(f"train --out {name} {options} --steps 2 {more}", cwd=tmp_path)
        chosen = tomllib.loads((tmp_path / name / "config.toml").read_text())["optimizer"]
        rate = rate or {"muon": 0.003, "adam": 0.001}[chosen]
        assert f" {chosen}, lr {rate}, constant schedule" in result.lines("  optimizer")[0]
        assert ("is adam, not muon" in result.stderr) == is_explained
        return chosen

    assert optimizer_of("new", "--batch-size 16") == optimizer_of("new", "--batch-size 16 --steps 3") == "muon"
    assert optimizer_of("rate", "--batch-size 16 --lr 0.02", rate=0.02) == "muon"
    assert optimizer_of("small", "--batch-size 15", True) == optimizer_of("loaded", "--init-from new") == "adam"
    assert optimizer_of("team", "--batch-size 16 --team 0:init-from=new") == "adam"
    (tmp_path / "short.jsonl").write_text('{"text": "In"}\n' * 20)
    options = options.replace("text.txt", "short.jsonl")
    assert optimizer_of("documents", "--batch-size 16", True) == "adam"


def test_sites_with_different_batches_choose_one_optimizer(tmp_path):
    (tmp_path / "text.txt").write_text("In the beginning was the word. " * 20)
    options = "--model gpt2 --layers 1 --width 16 --heads 2 --context 8 --sync average --steps 2"
    sites = Sites(tmp_path, options, data=[tmp_path / "text.txt"] * 2)
    with sites.launch(0, "--batch-size 32") as north:
        north.wait_until(sites.file(0, "outline").exists)
        for rate in [0.001, 0.003]:
            refused = sites.run(1, f"--batch-size 32 --lr {rate}", expect=2)
            assert f"--lr is {rate} here, but not set at site north" in refused.error
        sites.run(1, "--batch-size 4")
        north.finish()
    assert len(set(sites.hashes)) == 1


def test_teams_and_sites_merge_it_alike(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} --optimizer muon --schedule wsd --sync diloco --sync-every 4 --steps 20")
    sites.run_all(ranks={0: 2, 1: 2})
    assert sites.hashes == sites.as_one_job(team_size=2).hashes
    assert "a new --exchange" in sites.run(0, "--steps 30", expect=2).error
    status = json.loads(run(f"status {sites.exchange} --json").stdout)
    assert [site["state"] for site in status["sites"]] == ["finished"] * 2


def test_the_rate_is_level_until_the_last_fifth(data, tmp_path):
    rates = [line["lr"] for line in train(tmp_path / "run", f"--data {data} {WSD} --steps 20").metrics]
    assert rates == pytest.approx([0.005] + [0.01] * 16 + [0.0075, 0.005, 0.0025])


@pytest.mark.parametrize(
    ("ranks", "options"),
    [(None, ""), (2, "--validation-fraction 0.2"), (2, "--sync diloco --sync-every 7 --sync-delay 3")],
)
def test_a_lengthened_run_is_the_longer_run(ranks, options, data, tmp_path):
    options = f"--data {data} {WSD} {options}"
    for steps in [19, 20, 33]:
        lengthened = run(f"train --out {tmp_path}/run {options} --steps {steps}", ranks)
        assert not lengthened.lines("warning: the run was")
    found, expected = RunFolder(tmp_path / "run"), train(tmp_path / "whole", f"{options} --steps 33", ranks)
    assert "at step 16" in lengthened.stderr and found.hashes == expected.hashes
    assert [(line["step"], line["lr"]) for line in found.metrics] == [(x["step"], x["lr"]) for x in expected.metrics]
    assert found.summary.get("best_step") == expected.summary.get("best_step")
    listed = json.loads(run(f"ckpt list {expected.path} --json").stdout)["checkpoints"]
    assert [each["step"] for each in listed if "best" not in each["path"][-8:]] == [27, 33]


def test_the_checkpoint_to_go_back_to_survives_a_lost_folder_and_a_branch(data, tmp_path):
    options = f"--data {data} {WSD}"
    whole = train(tmp_path / "whole", f"{options} --steps 30")
    first = train(tmp_path / "lost", f"{options} --steps 20 --mirror {tmp_path}/mirror")
    train(tmp_path / "branch", f"{options} --steps 20 --resume {first.checkpoints[0]}")
    shutil.rmtree(first.path)
    assert train(first.path, f"{options} --steps 30 --mirror {tmp_path}/mirror").hashes == whole.hashes
    assert train(tmp_path / "branch", f"{options} --steps 30").hashes == whole.hashes


def test_a_lengthening_that_is_killed_can_be_taken_back(data, tmp_path):
    options = f"--data {data} {WSD} --checkpoint-every 1h"
    folder = train(tmp_path / "run", f"{options} --steps 20")
    rates, saved = [line["lr"] for line in folder.metrics], len(folder.checkpoints)
    with Launch(f"train --out {folder.path} {options} --steps 1e8") as longer:
        longer.wait_until(
            lambda: len(folder.checkpoints) > saved and (folder.path / "metrics.jsonl").read_text().count("\n") > 30
        )
    assert [line["lr"] for line in train(folder.path, f"{options} --steps 20").metrics] == rates


def test_without_that_checkpoint_it_goes_on_and_says_that_the_rate_jumps(data, tmp_path):
    train(tmp_path / "run", f"--data {data} {WSD} --steps 20").checkpoints[0].unlink()
    assert "jumps" in run(f"train --out {tmp_path}/run --data {data} {WSD} --steps 30").stderr


@pytest.mark.parametrize("schedule", ["wsd", "constant"])
def test_it_says_that_the_rate_of_one_team_jumps(schedule, data, tmp_path):
    command = f"train --out {tmp_path}/run --data {data} {WSD} --schedule {schedule} --teams 2 --team 1:schedule=cosine"
    run(f"{command} --steps 20", 2)
    assert "so it jumps." in run(f"{command} --steps 30", 2).stderr


def test_it_names_that_checkpoint_if_it_is_damaged(data, tmp_path):
    first = train(tmp_path / "run", f"--data {data} {WSD} --steps 20").checkpoints[0]
    first.write_bytes(first.read_bytes()[:-100])
    assert f"{first} is damaged" in run(f"train --out {tmp_path}/run --data {data} {WSD} --steps 30").stderr


def test_it_goes_on_from_a_checkpoint_that_is_named(data, tmp_path):
    last = train(tmp_path / "run", f"--data {data} {WSD} --steps 20").checkpoints[-1]
    assert (
        f"{last} at step 20" in run(f"train --out {tmp_path}/run --data {data} {WSD} --steps 30 --resume {last}").stderr
    )
