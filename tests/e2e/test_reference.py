"""The arithmetic, against weights and losses that PyTorch computed (tests/bench/make_reference.py)."""

import json

import numpy as np
import pytest
from harness import SAMPLES, read_weights, train

REFERENCE = SAMPLES / "reference"
CASES = json.loads((REFERENCE / "cases.json").read_text())


def assert_matches_pytorch(name, out, ranks_per_team, extra="", **options):
    case = CASES[name]
    folder = train(out, f"{case['arguments']} {extra}", ranks_per_team * len(case["teams"]), cwd=REFERENCE, **options)
    for expected, actual in zip(case["teams"], folder.summary["teams"], strict=True):
        weights = folder.weights(expected["team"])
        expected_weights = read_weights(REFERENCE / case["weights"], expected["team"])
        assert weights.keys() == expected_weights.keys()
        for tensor, values in expected_weights.items():
            np.testing.assert_allclose(weights[tensor], values, rtol=0, atol=1e-4, err_msg=tensor)
        assert actual["test_loss"] == pytest.approx(expected["test_loss"], abs=1e-5)
        assert actual["test_accuracy"] == pytest.approx(expected.get("test_accuracy"), abs=1e-6)
    return folder


@pytest.mark.parametrize("ranks_per_team", [1, 2, 3])
@pytest.mark.parametrize("name", CASES)
def test_case_matches_pytorch(name, ranks_per_team, tmp_path):
    assert_matches_pytorch(name, tmp_path, ranks_per_team)


@pytest.mark.parametrize("name", ["sgd-clipped", "logit", "weights"])
def test_accumulating_in_passes_computes_the_same_step(name, tmp_path):
    assert_matches_pytorch(name, tmp_path, 2, "--accumulate 4")
