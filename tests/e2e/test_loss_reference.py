"""Losses, masks and inputs, against training in PyTorch (tests/bench/make_loss_reference.py)."""

import json

import loss_cases as cases
import numpy as np
import pytest
from harness import run, train
from model_cases import spaced_values
from test_export import load
from test_gpu_logic import MOCK_GPU
from test_gpu_logic import pytestmark as needs_the_mock

EXPECTED = np.load(cases.FOLDER / "expected.npz")
WITH_GAPS = [name for name, case in cases.CASES.items() if case.gaps]
OF_EACH_KIND = ["multi-label with gaps", "void pixels with a teacher", "dice with void pixels", "bert"]


def assert_close(found, expected):
    np.testing.assert_allclose(np.array(found, float), expected, rtol=0, atol=1e-4)


def assert_matches_pytorch(name, folder, ranks, extra="", **options):
    if not (folder / "data.h5").exists():
        cases.write_data(cases.CASES[name], folder)
    trained = train(folder / "run", f"{cases.arguments_of(cases.CASES[name])} {extra}", ranks, cwd=folder, **options)
    run("export --checkpoint run --output model.safetensors --accept scaled-targets", cwd=folder)
    losses = [line["train_loss"] for line in trained.metrics if line["team"] == 0]
    assert_close([*losses, trained.summary["teams"][0]["test_loss"]], EXPECTED[f"{name} losses"])
    assert_close(spaced_values(load(folder / "model.safetensors")[0]), EXPECTED[f"{name} weights"])
    return trained


@pytest.mark.parametrize(
    ("name", "ranks"), [(name, ranks) for name in cases.CASES for ranks in [1, 2, 3] if ranks != 2 or name in WITH_GAPS]
)
def test_case_matches_pytorch(name, ranks, tmp_path):
    assert_matches_pytorch(name, tmp_path, ranks if ranks > 1 else None)
    if ranks > 1:
        return
    run("export --checkpoint run --output model.onnx", cwd=tmp_path)
    for model in ["run", "model.safetensors", "model.onnx"]:
        found = json.loads(run(f"eval --checkpoint {model} --data data.h5 --json", cwd=tmp_path).stdout)
        assert_close(found["loss"], EXPECTED[f"{name} losses"][-1])


@pytest.mark.parametrize("extra", ["--accumulate 2", "--reproducible", "--data-memory 2kB", "--recompute"])
@pytest.mark.parametrize("name", OF_EACH_KIND)
def test_other_ways_to_run_give_the_same(name, extra, tmp_path):
    assert_matches_pytorch(name, tmp_path, 2, extra)


@pytest.mark.parametrize("name", OF_EACH_KIND)
def test_a_resumed_run_gives_the_same(name, tmp_path):
    cases.write_data(cases.CASES[name], tmp_path)
    train(tmp_path / "run", cases.arguments_of(cases.CASES[name]).replace("--steps 7", "--steps 4"), cwd=tmp_path)
    assert_matches_pytorch(name, tmp_path, 2)


@pytest.mark.parametrize("name", ["ignored rows", "dice with void pixels", "mse with gaps"])
def test_teams_that_average_the_same_steps_give_the_same(name, tmp_path):
    assert_matches_pytorch(name, tmp_path, 4, "--sync average --sync-every 3")


@pytest.mark.parametrize(
    "name", ["mse with gaps", "one logit for each pixel", "one-hot masks", "multi-label", "image and table", "bert"]
)
def test_packed_data_gives_the_same(name, tmp_path):
    case = cases.CASES[name]
    cases.write_data(case, tmp_path).rename(tmp_path / "loose.h5")
    gaps = "--missing-targets skip" * case.gaps
    run(f"pack loose.h5 --model {cases.FOLDER / case.model}.onnx {gaps} --output data.h5", cwd=tmp_path)
    assert_matches_pytorch(name, tmp_path, None)


@pytest.mark.parametrize("name", ["fourier operator", "bert", "dice with void pixels", "multi-label"])
def test_bf16_stays_close(name, tmp_path):
    cases.write_data(cases.CASES[name], tmp_path)
    trained = train(tmp_path / "run", f"{cases.arguments_of(cases.CASES[name])} --precision bf16", cwd=tmp_path)
    losses = np.array([line["train_loss"] for line in trained.metrics], float)
    np.testing.assert_allclose(losses, EXPECTED[f"{name} losses"][:-1], rtol=0.02)


@needs_the_mock
@pytest.mark.parametrize(
    "name", [*OF_EACH_KIND, "multi-label with a teacher", "huber on a field with gaps", "fourier operator"]
)
def test_case_over_cudnn_and_nccl(name, tmp_path):
    assert assert_matches_pytorch(name, tmp_path, 2, **MOCK_GPU).summary["transport"] == "nccl"
