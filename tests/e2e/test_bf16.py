"""--precision bf16, against PyTorch (tests/bench/make_autocast_reference.py) and with each feature of a run."""

import json

import h5py
import model_cases
import numpy as np
import onnx_cases
import pytest
import test_model_reference as models
import test_onnx_reference as imported
from harness import ON_GPUS, SAMPLES, read_weights, run, train
from images import CNN, write_images
from resuming import assert_resumes_to_the_same_bits, cut_back
from test_export import load
from test_gpu_logic import MOCK_GPU
from test_gpu_logic import pytestmark as needs_the_mock
from texts import GPT2, write_text

BF16 = "--precision bf16"
AUTOCAST = json.loads((SAMPLES / "reference/autocast.json").read_text())
EMULATED = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
DEVICES = {"own": {}, "emulated": {"env": EMULATED}, "mock": MOCK_GPU}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bf16")
    images, text = write_images(folder / "images.h5"), write_text(folder / "text.txt")
    return {
        "cnn": f"--data {images} --test-data {images} {CNN} --dropout 0.1",
        "gpt2": f"--data {text} --test-data {text} {GPT2} --dropout 0.1 --lr 0.01",
    }


def relative_distance(found, expected, start):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected - start)


def assert_as_close_as_autocast(name, found, exact):
    """The lower bound shows that bfloat16 was used."""
    assert 0.1 < np.linalg.norm(found - exact) / AUTOCAST[name] < 2


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *((name, "own") for name in ["1d-batch", "3d-group", "resnet18", "gpt2-accumulate", "gpt2-weights"]),
        *((name, "emulated") for name in ["1d-batch", "3d-group", "gpt2-logit"]),
        *(pytest.param(name, "mock", marks=needs_the_mock) for name in ["1d-batch", "3d-group", "gpt2-weights"]),
    ],
)
def test_a_model_ends_as_close_to_float32_as_under_autocast(name, device, tmp_path):
    expected = models.EXPECTED[name]
    model_cases.write_data(name, tmp_path)
    model_cases.write_start(name, expected["shapes"], tmp_path)
    ranks = max(2, model_cases.teams_of(name))
    trained = train(
        tmp_path / "run", f"{model_cases.arguments_of(name)} {BF16}", ranks, cwd=tmp_path, **DEVICES[device]
    )
    assert_as_close_as_autocast(name, model_cases.compared_values(name, trained.weights()), models.VALUES[name][0])
    assert trained.summary["teams"][0]["test_loss"] == pytest.approx(expected["teams"][0]["test_loss"], rel=0.02)


@pytest.mark.parametrize("name", onnx_cases.CASES)
def test_an_onnx_model_ends_as_close_to_float32_as_under_autocast(name, tmp_path):
    onnx_cases.write_data(onnx_cases.CASES[name], tmp_path)
    train(tmp_path / "run", f"{onnx_cases.arguments_of(name)} {BF16}", cwd=tmp_path)
    run("export --checkpoint run --output model.safetensors", cwd=tmp_path)
    found = model_cases.spaced_values(load(tmp_path / "model.safetensors")[0])
    assert_as_close_as_autocast(f"{name}.onnx", found, imported.VALUES[name])


@pytest.mark.skipif(ON_GPUS, reason="a GPU emulates nothing")
def test_a_cpu_without_the_instructions_says_that_it_is_slow(jobs, tmp_path):
    options = f"train {jobs['cnn']} --steps 1"
    (warning,) = run(f"{options} --out {tmp_path}/bf16 {BF16}", 2, env=EMULATED).lines("warning: ")
    assert "--precision bf16 is emulated" in warning
    assert run(f"{options} --out {tmp_path}/fp32", env=EMULATED).lines("warning: ") == []


@pytest.mark.parametrize(
    ("model", "ranks", "options"),
    [
        ("cnn", 4, "--distill weights --distill-every 2 --distill-overlap --validation-fraction 0.2 --eval-every 3"),
        ("cnn", 2, "--sync diloco --sync-every 3 --sync-delay 1 --validation-fraction 0.2 --eval-every 2"),
        ("gpt2", 4, "--sync average --sync-every 2 --exchange-dtype bf16 --freeze transformer.wte --optimizer lamb"),
        ("gpt2", 2, "--distill weights --distill-every 3 --freeze transformer.h.0 --optimizer sgd --momentum 0.9"),
    ],
)
def test_teams_resume_to_the_same_bits(model, ranks, options, jobs, tmp_path):
    assert_resumes_to_the_same_bits(tmp_path, f"{jobs[model]} {BF16} --steps 7 {options}", ranks, [3, 4])


@pytest.mark.parametrize("model", ["cnn", "gpt2"])
def test_a_run_resumes_on_other_rank_counts(model, jobs, tmp_path):
    options = f"{jobs[model]} {BF16} --steps 6 --checkpoint-every 3 --optimizer sgd --momentum 0.9"
    folder = train(tmp_path, options, 2)
    halfway, expected = (weights_in(path) for path in folder.checkpoints)
    cut_back(folder, 1)
    train(tmp_path, options, 3)
    assert relative_distance(weights_in(folder.checkpoints[-1]), expected, halfway) < 0.05


def weights_in(checkpoint):
    return np.concatenate([values.ravel() for values in read_weights(checkpoint).values()])


def test_the_master_weights_keep_what_bfloat16_would_round_away(data, tmp_path):
    options = f"--data {data} --steps 3 --optimizer sgd {BF16}"
    start, moved = (train(tmp_path / lr, f"{options} --lr {lr}").weights()["layers.0.weight"] for lr in ["0", "1e-4"])
    assert np.mean(moved != start) > 0.9 and np.abs(moved - start).max() < np.abs(start).max() / 512


@pytest.mark.parametrize("model", ["cnn", "gpt2"])
def test_evaluators_and_eval_give_the_loss_that_the_run_gives(model, jobs, tmp_path):
    options = f"{jobs[model]} {BF16} --steps 4 --validation-fraction 0.2 --eval-every 2"
    inline, apart = train(tmp_path / "inline", options), train(tmp_path / "apart", f"{options} --evaluators 1", 2)
    assert (apart.hashes, apart.untimed_metrics) == (inline.hashes, inline.untimed_metrics)

    command = f"eval --checkpoint {inline.path} --data {jobs[model].split()[1]} --json"
    bf16, fp32 = (json.loads(run(f"{command} {precision}").stdout)["loss"] for precision in [BF16, ""])
    assert bf16 == pytest.approx(inline.summary["teams"][0]["test_loss"], rel=1e-6)
    assert 1e-7 < abs(fp32 / bf16 - 1) < 0.01


def test_predict_takes_the_precision(data, tmp_path):
    train(tmp_path / "run", f"--data {data} --steps 5")
    for precision in ["fp32", "bf16"]:
        run(f"predict --checkpoint run --data {data} --output {precision}.h5 --precision {precision}", cwd=tmp_path)
    with h5py.File(tmp_path / "fp32.h5") as fp32, h5py.File(tmp_path / "bf16.h5") as bf16:
        assert 0 < np.abs(fp32["probability"][:] - bf16["probability"][:]).max() < 0.01


@pytest.mark.parametrize("model", ["cnn", "gpt2"])
def test_a_teacher_teaches_as_in_float32(model, jobs, tmp_path):
    train(tmp_path / "teacher", f"{jobs[model]} --steps 20 --seed 1")
    options = f"{jobs[model]} --steps 4 --optimizer sgd --lr 0.002"
    taught = f"{options} --distill-weight 3 --teacher {tmp_path}/teacher"
    fp32, bf16, alone = (
        weights_in(train(tmp_path / name, arguments, 2).checkpoints[-1])
        for name, arguments in {"fp32": taught, "bf16": f"{taught} {BF16}", "alone": options}.items()
    )
    assert 0 < relative_distance(bf16, fp32, alone) < 0.2
