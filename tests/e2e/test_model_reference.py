"""The models beside the MLP, against PyTorch, torchvision and transformers (tests/bench/make_model_reference.py)."""

import json
import shutil

import model_cases as cases
import numpy as np
import pytest
from harness import SAMPLES, run, train
from test_export import load
from test_gpu_logic import MOCK_GPU
from test_gpu_logic import pytestmark as needs_the_mock

EXPECTED = json.loads((SAMPLES / "reference/models.json").read_text())
VALUES = np.load(SAMPLES / "reference/models.npz")


def tolerance(name):
    """A ResNet takes only two steps."""
    return 1e-5 if name.startswith("resnet") else 1e-4


@pytest.fixture
def folder(tmp_path):
    """A ResNet's run takes hundreds of megabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def assert_matches_pytorch(name, folder, ranks_per_team, extra="", **options):
    shapes = EXPECTED[name]["shapes"]
    cases.write_data(name, folder)
    cases.write_start(name, shapes, folder)
    ranks = ranks_per_team * cases.teams_of(name)
    arguments = f"{cases.arguments_of(name)} --checkpoint-every 1000 --eval-every 1000 {extra}"
    trained = train(folder / "run", arguments, ranks, cwd=folder, **options)
    for team, (expected, actual) in enumerate(zip(EXPECTED[name]["teams"], trained.summary["teams"], strict=True)):
        np.testing.assert_allclose(
            cases.compared_values(name, trained.weights(team)), VALUES[name][team], rtol=0, atol=tolerance(name)
        )
        assert actual["test_loss"] == pytest.approx(expected["test_loss"], abs=1e-4)
        assert actual["test_accuracy"] == pytest.approx(expected.get("test_accuracy"), abs=1e-6)
    return trained


@pytest.mark.parametrize("ranks_per_team", [1, 2, 3])
@pytest.mark.parametrize("name", cases.CASES)
def test_case_matches_pytorch(name, ranks_per_team, folder):
    assert_matches_pytorch(name, folder, ranks_per_team)
    if ranks_per_team == 1:
        # This is all that load_state_dict(strict=True) compares.
        run("export --checkpoint run --output model.safetensors", cwd=folder)
        tensors, _ = load(folder / "model.safetensors")
        assert {key: list(tensor.shape) for key, tensor in tensors.items()} == EXPECTED[name]["shapes"]


@pytest.mark.parametrize("name", cases.CASES)
def test_most_weights_of_a_case_move_by_far_more_than_the_tolerance(name):
    start = cases.compared_values(name, cases.starting_weights(EXPECTED[name]["shapes"]))
    assert np.median(np.abs(VALUES[name][0] - start)) > 5 * tolerance(name)


@pytest.mark.parametrize("name", ["1d-group", "2d-none", "3d-group", "gpt2-adamw", "gpt2-muon"])
def test_reproducible_runs_match_pytorch_too(name, folder):
    assert_matches_pytorch(name, folder, 2, "--reproducible")


@needs_the_mock
@pytest.mark.parametrize("name", ["1d-group", "2d-batch", "2d-none", "3d-batch", "gpt2-accumulate", "gpt2-muon"])
def test_case_over_cudnn_and_nccl(name, folder):
    assert assert_matches_pytorch(name, folder, 2, **MOCK_GPU).summary["transport"] == "nccl"


@needs_the_mock
def test_where_cudnn_has_no_algorithm_the_plain_form_serves_and_check_says_so(folder):
    assert_matches_pytorch("2d-batch", folder, 1, env={"MOCK_CUDA_NO_CUDNN_ALGORITHM": "1"}, **MOCK_GPU)
    error = run("check --quick", expect=1, cwd=folder, env={"MOCK_CUDA_NO_CUDNN_ALGORITHM": "1"}, **MOCK_GPU).error
    assert "cannot compute the output of a 3x3 convolution" in error
