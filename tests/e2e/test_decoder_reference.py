"""Language models of each family, and LoRA, against the stored results of transformers and PEFT."""

import itertools
import json

import decoder_cases as cases
import numpy as np
import pytest
from harness import BUILD, SAMPLES, run, train
from test_gpu_logic import pytestmark as needs_the_mock

PROMPT = "the cat sat on a mat, " * 3
WAYS = [(None, ""), (2, "--accumulate 2"), (3, "--recompute"), (3, "--accumulate 2"), (2, "--reproducible")]


@pytest.fixture(scope="module")
def reference():
    return np.load(SAMPLES / "reference/decoders.npz")


def assert_follows(reference, name, result, tolerance=1e-4):
    losses = [line["train_loss"] for line in result.metrics]
    np.testing.assert_allclose(losses, reference[f"{name}/losses"], atol=tolerance)
    expected = reference[f"{name}/changes"]
    assert abs(expected).max() > 0.005
    np.testing.assert_allclose(cases.some_changes(name, result.weights()), expected, atol=tolerance)


def assert_runs_alike(reference, name, folder, **options):
    """Through `eval`, and through the cache of `generate`."""
    data = folder / ("tokens.npy" if name == "labels" else "train.jsonl")
    loss = json.loads(run(f"eval --checkpoint {folder}/run --data {data} --json", 2, **options).stdout)["loss"]
    assert loss == pytest.approx(reference[f"{name}/eval"], abs=1e-4)
    result = run(f"generate --checkpoint {folder}/run --prompt '{PROMPT}' --max-tokens 30 --json", **options)
    expected = list(itertools.takewhile(lambda token: token not in (0, 2), reference[f"{name}/greedy"].tolist()))
    assert json.loads(result.stdout)["tokens"] == expected


@pytest.mark.parametrize("name", cases.CASES)
def test_training_evaluation_and_generation_follow_transformers(reference, tmp_path, name):
    arguments, number = cases.write_case(tmp_path, name), list(cases.CASES).index(name)
    for folder, (ranks, more) in {"run": WAYS[0], "other": WAYS[1 + number % 4]}.items():
        assert_follows(reference, name, train(tmp_path / folder, f"{arguments} {more}", ranks))
    assert_runs_alike(reference, name, tmp_path)


@needs_the_mock
@pytest.mark.parametrize("name", ["mistral", "qwen3-lora", "gpt2-lora", "narrower-teacher"])
def test_the_forms_of_a_gpu_follow_it_too(reference, tmp_path, name):
    options = {"executable": BUILD / "tests/mock_cuda/codistill_mock"}
    assert_follows(reference, name, train(tmp_path / "run", cases.write_case(tmp_path, name), 2, **options))
    assert_runs_alike(reference, name, tmp_path, **options)


@pytest.mark.parametrize("name", ["qwen2", "qwen3", "mistral-lora", "gpt2-lora"])
def test_bf16_stays_near_and_recomputing_gives_its_bits(reference, tmp_path, name):
    arguments = cases.write_case(tmp_path, name) + " --precision bf16"
    result = train(tmp_path / "run", arguments, 2)
    np.testing.assert_allclose([line["train_loss"] for line in result.metrics], reference[f"{name}/losses"], rtol=0.01)
    changes, expected = cases.some_changes(name, result.weights()), reference[f"{name}/changes"]
    assert 0 < np.linalg.norm(changes - expected) < 0.15 * np.linalg.norm(expected)
    assert train(tmp_path / "again", f"{arguments} --recompute", 2).hashes == result.hashes
    command = f"generate --checkpoint {tmp_path}/run --prompt '{PROMPT}' --max-tokens 3 --precision bf16 --json"
    assert json.loads(run(command).stdout)["tokens"] == reference[f"{name}/greedy"][:3].tolist()
