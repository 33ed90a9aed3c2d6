"""A model from an ONNX file with the rest of the program: resuming, teams, teachers and frozen weights."""

import json
import shutil

import h5py
import numpy as np
import onnx_cases as cases
import pytest
from data_forms import refusal
from harness import SAMPLES, RunFolder, run, train, write_h5
from numpy_model import distance
from resuming import assert_resumes_to_the_same_bits, cut_back
from test_export import load

SHORT = "--data data.h5 --batch-size 8 --lr 0.01 --steps 6"


def prepare(name, folder):
    """Copies the model and writes its data. Returns the options."""
    for file in cases.FOLDER.glob(f"{name}.onnx*"):
        shutil.copy(file, folder)
    cases.write_data(cases.CASES[name], folder)
    return f"--model {name}.onnx {SHORT}"


@pytest.mark.parametrize(
    ("name", "teams"),
    [
        ("unet", "--distill weights --distill-every 2"),
        ("field", "--sync diloco --sync-every 2 --sync-delay 1"),
        ("tagger", "--distill logit"),
        ("tokens", "--teams 1 --validation-fraction 0.2"),
    ],
)
def test_a_run_resumes_to_the_same_bits(name, teams, tmp_path):
    assert_resumes_to_the_same_bits(tmp_path / "run", f"{prepare(name, tmp_path)} {teams}", 2, [3], cwd=tmp_path)


def test_a_checkpoint_needs_no_other_file(tmp_path):
    options = f"{prepare('encoder', tmp_path)} --checkpoint-every 3"
    folder = train(tmp_path / "run", options, cwd=tmp_path)
    expected = folder.hashes
    for file in tmp_path.glob("encoder.onnx*"):
        file.unlink()
    cut_back(folder, 1)
    assert train(folder.path, options, cwd=tmp_path).hashes == expected
    for command in ("eval --data data.h5", "predict --data data.h5 --output out.csv", "export --output out.onnx"):
        run(f"{command} --checkpoint run", cwd=tmp_path)
    assert "does not exist" in refusal(tmp_path, options)


def test_a_run_does_not_continue_with_another_graph(tmp_path):
    options = prepare("encoder", tmp_path)
    train(tmp_path / "run", options, cwd=tmp_path)
    shutil.copy(cases.FOLDER / "encoder-14.onnx", tmp_path / "encoder.onnx")
    assert (
        "has another graph"
        in run(f"train --out run {options} --steps 8 --accept buffers", expect=2, cwd=tmp_path).error
    )


def test_the_stored_run_resumes_and_its_export_predicts(tmp_path):
    sample = SAMPLES / "onnx-1"
    stored = RunFolder(shutil.copytree(sample / "run", tmp_path / "run"))
    final = stored.weights()
    cut_back(stored, 1)
    assert distance(stored.weights(), final) > 1e-3
    assert "Resuming" in run(f"train --config run/config.toml --data {sample}/data.h5 --out run", cwd=tmp_path).stderr
    assert distance(stored.weights(), final) < 1e-5
    with h5py.File(sample / "predictions.h5") as file:
        expected = file["probability"][:]
    for model in ("run", "model.onnx", "model.safetensors"):
        run(f"predict --checkpoint {sample / model} --data {sample}/data.h5 --output out.h5", cwd=tmp_path)
        with h5py.File(tmp_path / "out.h5") as file:
            np.testing.assert_allclose(file["probability"], expected, atol=1e-5)


def test_an_export_trains_as_the_built_in_model_in_teams(tmp_path):
    """The built-in model's arithmetic in teams is checked against PyTorch elsewhere."""
    cases.write_data(cases.CASES["mobilenet"], tmp_path)
    options, sizes = f"{SHORT} --optimizer sgd --momentum 0.9", "--model cnn --channels 4 --hidden 6"
    train(tmp_path / "start", f"{options} {sizes}", cwd=tmp_path)
    run("export --checkpoint start --output start.onnx", cwd=tmp_path)
    for number, teams in enumerate(["--distill weights --distill-every 2", "--sync average --sync-every 2"]):
        both = f"{options} {teams} --split-data --batch-size 5"
        expected = train(tmp_path / f"built-in-{number}", f"{both} {sizes} --init-from start.onnx", 2, cwd=tmp_path)
        imported = train(tmp_path / f"imported-{number}", f"{both} --model start.onnx", 2, cwd=tmp_path)
        assert max(distance(imported.weights(team), expected.weights(team)) for team in (0, 1)) < 1e-5


@pytest.mark.parametrize("exchange", ["logit", "weights --distill-every 1"])
def test_it_is_the_peer_of_a_built_in_model(exchange, tmp_path):
    prepare("mobilenet", tmp_path)
    options = f"{SHORT} --model cnn --channels 4 --team 1:model=mobilenet.onnx --distill {exchange}"
    folder = train(tmp_path / "run", options, 2, cwd=tmp_path)
    assert "convs.0.weight" in folder.weights(0) and "features.0.0.weight" in folder.weights(1)
    assert all(team["distill_loss"] > 0 for team in folder.summary["teams"])
    run("eval --checkpoint run --data data.h5 --ensemble", cwd=tmp_path)


@pytest.mark.parametrize("name", ["encoder", "field", "tagger"])
def test_it_teaches_as_a_file_as_a_run_and_as_an_export(name, tmp_path):
    options = prepare(name, tmp_path)
    train(tmp_path / "unchanged", f"{options} --lr 0", cwd=tmp_path)
    run("export --checkpoint unchanged --output exported.onnx", cwd=tmp_path)
    train(tmp_path / "other", f"{options} --lr 0.05", cwd=tmp_path)
    options += " --init-from other --optimizer sgd"
    first, *others = (
        train(tmp_path / f"by-{teacher}", f"{options} --teacher {teacher} --distill-weight 5", cwd=tmp_path).weights()
        for teacher in (f"{name}.onnx", "unchanged", "exported.onnx")
    )
    assert max(distance(first, other) for other in others) < 1e-5
    assert distance(first, train(tmp_path / "alone", options, cwd=tmp_path).weights()) > 1e-3


def test_frozen_weights_stay_and_are_exported(tmp_path):
    options = f"{prepare('encoder', tmp_path)} --optimizer adamw --weight-decay 0.1"
    start = train(tmp_path / "start", f"{options} --lr 0", cwd=tmp_path).weights()
    train(tmp_path / "run", f"{options} --freeze token,encoder.layers.0", 2, cwd=tmp_path)
    run("export --checkpoint run --output model.safetensors", cwd=tmp_path)
    tensors, _ = load(tmp_path / "model.safetensors")
    kept = {name for name in start if np.array_equal(tensors[name], start[name])}
    assert kept == {name for name in start if name.startswith(("token", "encoder.layers.0."))}
    assert "no weight or module has that name" in refusal(tmp_path, f"{options} --freeze encoder.layer")
    assert "no weight to train" in refusal(tmp_path, f"{options} --freeze token,encoder,head,project")


def test_random_masks_drop_channels_and_samples_in_training_only(tmp_path):
    write_h5(tmp_path / "data.h5", x=np.ones((4000, 4, 3, 3), "f4"), y=np.zeros((4000, 4), "f4"))
    options = f"--model {cases.FOLDER}/masked.onnx --data data.h5 --test-data data.h5 --task regress --lr 0 --epochs 1"
    one, three = (train(tmp_path / str(n), options, n, cwd=tmp_path).summary["teams"][0] for n in (1, 3))
    # An output is 1 / 0.4 with a probability of 0.4. Masks for single pixels would give a mean square of 1.4.
    assert one["train_loss"] == pytest.approx(2.5, rel=0.04) and three["train_loss"] == pytest.approx(one["train_loss"])
    assert one["test_loss"] == pytest.approx(1)


def test_eval_counts_each_position(tmp_path):
    train(tmp_path / "run", prepare("unet", tmp_path), cwd=tmp_path)
    x, y = cases.rows_of(cases.CASES["unet"])
    run("predict --checkpoint run --data data.h5 --output out.h5", 3, cwd=tmp_path)
    with h5py.File(tmp_path / "out.h5") as file:
        chosen = file["prediction"][:]
        assert np.array_equal(file["probability"][:].argmax(1), chosen)
    found = json.loads(run("eval --checkpoint run --data data.h5 --json", 3, cwd=tmp_path).stdout)
    assert found["confusion_matrix"] == [[int(np.sum((y == a) & (chosen == b))) for b in range(3)] for a in range(3)]
    assert (found["rows"], found["accuracy"]) == (len(x), pytest.approx(np.mean(chosen == y)))
    assert ".h5" in run("predict --checkpoint run --data data.h5 --output out.csv", expect=2, cwd=tmp_path).error
    write_h5(tmp_path / "turned.h5", x=x, y=y.transpose(0, 2, 1))
    assert "[12, 8]" in run("eval --checkpoint run --data turned.h5", expect=2, cwd=tmp_path).error


def test_a_built_in_team_beside_an_onnx_model_resumes_also_from_an_earlier_release(tmp_path):
    teams = "--distill weights --team 1:model=mlp --team 1:hidden=2 --optimizer sgd"
    options = f"--model {cases.FOLDER}/tokens.onnx --data {cases.write_data(cases.CASES['tokens'], tmp_path)} {teams}"
    folder = train(tmp_path / "run", f"{options} --steps 3 --resume {SAMPLES}/mixed-teams-1/checkpoint-000000.h5", 2)
    assert 'model = "mlp"' in (folder.path / "config.toml").read_text()
    assert "at step 3" in run(f"train --out {folder.path} {options} --steps 4", 2).stderr
