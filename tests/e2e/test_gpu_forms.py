"""The forms in which a GPU computes its operators: how they are shown, verified and given up, over tests/mock_cuda."""

import json
import re

import numpy as np
import onnx_cases
import pytest
from harness import run, train, write_h5
from images import CNN, write_images
from test_gpu_logic import MOCK_GPU, pytestmark  # noqa: F401
from texts import GPT2, write_text


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    return {
        "cnn": f"--data {write_images(folder / 'images.h5')} {CNN} --steps 1",
        "gpt2": f"--data {write_text(folder / 'text.txt')} {GPT2} --steps 1",
    }


def forms_of(arguments, folder, **env):
    """The banner's line, the forms of each part of the profile, and the result."""
    result = run(f"train {arguments} --out {folder}/run --profile --json", env=env, **MOCK_GPU)
    (banner,) = result.lines("  operators")
    return banner, {entry["name"]: entry["forms"] for entry in json.loads(result.stdout)["profile"]}, result


def test_the_banner_and_the_profile_name_each_operators_form(models, tmp_path):
    banner, profile, _ = forms_of(models["cnn"], tmp_path / "cnn")
    assert re.search(r"convolution: cuDNN \(\d\); linear: cuBLASLt \(\d\)$", banner)
    assert (profile["convolution backward"], profile["linear forward"], profile["loss"]) == (
        ["cuDNN"],
        ["cuBLASLt"],
        [],
    )

    banner, profile, _ = forms_of(models["gpt2"], tmp_path / "gpt2")
    assert "attention: in blocks" in banner and profile["attention forward"] == ["batched cuBLASLt", "in blocks"]
    table = run(f"train {models['gpt2']} --out {tmp_path}/table --profile", **MOCK_GPU).stdout
    assert re.search(r"^attention backward .* batched cuBLASLt, in blocks$", table, re.M)


def test_a_convolution_without_an_engine_is_shown_as_unfolded(models, tmp_path):
    banner, profile, _ = forms_of(models["cnn"], tmp_path, MOCK_CUDA_NO_CUDNN_ALGORITHM="1")
    assert "convolution: unfolded" in banner and "unfolded" in profile["convolution forward"]


def test_when_every_engine_refuses_to_run_the_run_goes_on_and_says_so(models, tmp_path):
    *_, result = forms_of(models["cnn"], tmp_path, MOCK_CUDA_CUDNN_REFUSES="1")
    assert any("has refused to run a convolution" in line for line in result.lines("warning: "))
    expected = train(tmp_path / "cpu", models["cnn"]).summary["teams"][0]["train_loss"]
    assert json.loads(result.stdout)["teams"][0]["train_loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.1)])
@pytest.mark.parametrize(
    "model",
    [
        "cnn --channels 16,24 --hidden none",
        "cnn --channels 16,24 --hidden none --norm group --activation gelu",
        "cnn --channels 8 --kernel 1 --hidden 40 --activation tanh",
        "gpt2 --layers 1 --width 48 --heads 2 --context 72 --dropout 0.1",
    ],
)
def test_tensors_that_fill_packs_and_tiles_give_the_cpus_update(model, precision, tolerance, tmp_path):
    draws = np.random.default_rng(0)
    images = write_h5(tmp_path / "images.h5", x=draws.normal(size=(8, 3, 12, 12)).astype("f4"), y=np.arange(8) % 4)
    data = write_text(tmp_path / "text.txt") if model.startswith("gpt2") else images
    options = f"--data {data} --model {model} --batch-size 8 --steps 1 --optimizer sgd --precision {precision}"
    start, on_cpu = (train(tmp_path / lr, f"{options} --lr {lr}").weights() for lr in ("0", "1"))
    for name, found in train(tmp_path / "gpu", f"{options} --lr 1", **MOCK_GPU).weights().items():
        update = np.linalg.norm(on_cpu[name] - start[name])
        assert np.linalg.norm(found - on_cpu[name]) <= tolerance * max(update, 0.01 * np.linalg.norm(found)), name


WRONG = {
    "gemm": "of a matrix product by cuBLAS 99.8.7",
    "bias": "of a matrix product with a bias by cuBLAS",
    "batched": "of a batched matrix product by cuBLAS",
    "convolution": "of the output of a convolution in cuDNN 99.8.7",
}


@pytest.mark.parametrize("wrong", WRONG)
def test_a_library_that_computes_wrongly_is_named_before_anything_is_written(wrong, models, tmp_path):
    options = {"expect": 1, "env": {"MOCK_CUDA_WRONG": wrong}, **MOCK_GPU}
    model = models["gpt2" if wrong == "batched" else "cnn"]
    error = run(f"train {model} --out {tmp_path}/run --precision bf16", 2, **options).error
    assert re.search(r"GPU \d of node \S+ gives a wrong result in bf16", error) and WRONG[wrong] in error
    assert not (tmp_path / "run").exists()
    error = run(f"check --quick --dir {tmp_path}", **options).error
    assert 'the probe "cuBLAS and cuDNN" failed' in error and WRONG[wrong] in error


def test_eval_verifies_its_forms_too_but_only_those_that_it_uses(data, tmp_path):
    train(tmp_path, f"--data {data} --steps 1")
    command = f"eval --checkpoint {tmp_path} --data {data}"
    assert WRONG["bias"] in run(command, expect=1, env={"MOCK_CUDA_WRONG": "bias"}, **MOCK_GPU).error
    run(command, env={"MOCK_CUDA_WRONG": "convolution"}, **MOCK_GPU)


def test_a_rejected_launch_ends_the_run_and_names_the_kernel(data, tmp_path):
    env = {"MOCK_CUDA_FAIL": "kernel 1 60"}
    error = run(f"train --data {data} --out {tmp_path} --epochs 50", 2, 1, env=env, **MOCK_GPU).error
    assert re.search(r'the launch of the kernel "[\w ]+" failed on GPU 1 of .*: too many resources', error)


@pytest.mark.parametrize("name", ["encoder", "encoder-14", "encoder-23"])
def test_the_attention_of_an_onnx_encoder_is_one_operator(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx_cases.write_data(onnx_cases.CASES[name], tmp_path)
    banner, profile, _ = forms_of(onnx_cases.arguments_of(name), tmp_path)
    assert "attention: in blocks" in banner and "matmul forward" not in profile


def test_an_exported_causal_model_is_imported_with_its_mask_and_exported_again(models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train("source", f"{models['gpt2']} --context 8 --lr 0.05 --steps 5")
    run("export --checkpoint source --output first.onnx")
    tokens = np.random.default_rng(0).integers(0, 256, (6, 9))
    write_h5("rows.h5", x=tokens[:, :-1], y=tokens[:, 1:])
    options = "--data rows.h5 --test-data rows.h5 --task classify --steps 2 --optimizer sgd --lr 0.1"
    banner, _, result = forms_of(f"{options} --model first.onnx", tmp_path)
    assert "attention: in blocks" in banner
    expected = train("cpu", f"{options} --model first.onnx").summary["teams"][0]["test_loss"]
    assert json.loads(result.stdout)["teams"][0]["test_loss"] == pytest.approx(expected, rel=1e-5)
    run("export --checkpoint run --output second.onnx", **MOCK_GPU)
    again = train("again", f"{options} --model second.onnx --lr 0").summary["teams"][0]["test_loss"]
    assert again == pytest.approx(expected, rel=1e-5)
