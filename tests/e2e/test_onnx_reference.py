"""Models that PyTorch exported, against their training there (tests/bench/make_onnx_reference.py)."""

import json

import h5py
import numpy as np
import onnx_cases as cases
import pytest
from harness import run, train, write_h5
from model_cases import spaced_values
from test_export import load
from test_gpu_logic import MOCK_GPU
from test_gpu_logic import pytestmark as needs_the_mock

EXPECTED = json.loads((cases.FOLDER / "expected.json").read_text())
VALUES = np.load(cases.FOLDER / "expected.npz")
TOLERANCE = 1e-4


def assert_matches_pytorch(name, folder, ranks, extra="", **options):
    if not (folder / "data.h5").exists():
        cases.write_data(cases.CASES[name], folder)
    trained = train(folder / "run", f"{cases.arguments_of(name)} {extra}", ranks, cwd=folder, **options)
    run("export --checkpoint run --output model.safetensors", cwd=folder)
    tensors, _ = load(folder / "model.safetensors")
    # This is all that load_state_dict(strict=True) compares.
    assert {key: list(tensor.shape) for key, tensor in tensors.items()} == EXPECTED[name]["shapes"]
    np.testing.assert_allclose(spaced_values(tensors), VALUES[name], rtol=0, atol=TOLERANCE)
    assert trained.summary["teams"][0]["test_loss"] == pytest.approx(EXPECTED[name]["test_loss"], abs=TOLERANCE)
    return trained


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", cases.CASES)
def test_case_matches_pytorch(name, ranks, tmp_path):
    assert EXPECTED[name]["moved"] > 5 * TOLERANCE
    assert_matches_pytorch(name, tmp_path, ranks)
    run("predict --checkpoint run --data data.h5 --output out.h5", ranks, cwd=tmp_path)
    with h5py.File(tmp_path / "out.h5") as file:
        predictions = file["probability" if cases.CASES[name].classes else "prediction"]
        np.testing.assert_allclose(predictions[:2], VALUES[f"{name} predictions"], rtol=0, atol=TOLERANCE)
        assert file["prediction"].shape == (cases.ROWS, *cases.CASES[name].labels)


@pytest.mark.parametrize("name", ["encoder", "field", "tokens"])
def test_reproducible_runs_match_pytorch_and_each_other(name, tmp_path):
    expected = assert_matches_pytorch(name, tmp_path, 1, "--reproducible").hashes
    assert train(tmp_path / "more", f"{cases.arguments_of(name)} --reproducible", 2, cwd=tmp_path).hashes == expected


@pytest.mark.parametrize("name", ["field", "tagger"])
def test_accumulated_passes_give_the_same(name, tmp_path):
    assert_matches_pytorch(name, tmp_path, 2, "--accumulate 2")


@pytest.mark.parametrize("name", ["mobilenet", "unet"])
def test_images_may_have_their_channels_last(name, tmp_path):
    x, y = cases.rows_of(cases.CASES[name])
    write_h5(tmp_path / "data.h5", x=np.moveaxis(x, 1, -1), y=y)
    assert_matches_pytorch(name, tmp_path, 1)


@pytest.mark.parametrize("name", ["field", "unet"])
def test_packed_labels_keep_their_shape(name, tmp_path):
    cases.write_data(cases.CASES[name], tmp_path).rename(tmp_path / "loose.h5")
    run("pack loose.h5 --output data.h5", cwd=tmp_path)
    assert_matches_pytorch(name, tmp_path, 1)


@pytest.mark.parametrize("name", ["field", "unet"])
def test_labels_with_a_shape_can_be_streamed(name, tmp_path):
    assert_matches_pytorch(name, tmp_path, 2, "--data-memory 10kB")
    again = run(f"train --out again {cases.arguments_of(name)} --data-memory 10kB", 2, cwd=tmp_path)
    assert "streamed" in again.stderr


@needs_the_mock
@pytest.mark.parametrize("name", ["encoder", "encoder-23", "field", "mobilenet", "tokens", "unet", "volume"])
def test_case_over_cudnn_and_nccl(name, tmp_path):
    assert assert_matches_pytorch(name, tmp_path, 2, **MOCK_GPU).summary["transport"] == "nccl"
