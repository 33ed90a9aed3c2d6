"""--freeze, for the built-in models. test_onnx_training.py has it for imported ones."""

import h5py
import numpy as np
import pytest
from harness import run, train
from images import CNN, write_images
from texts import GPT2, write_text


@pytest.fixture(scope="module")
def jobs(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("freezing")
    return {
        "mlp": f"--data {data} --hidden 40,8",
        "cnn": f"--data {write_images(folder / 'images.h5')} {CNN}",
        "gpt2": f"--data {write_text(folder / 'text.txt')} {GPT2}",
    }


def rounded_to_bfloat16(values):
    bits = values.view("u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("f4")


@pytest.mark.parametrize(
    ("model", "modules"),
    [
        ("mlp", ("layers.1",)),
        ("cnn", ("convs.0", "layers.0.bias")),
        ("gpt2", ("transformer.wte", "transformer.wpe", "transformer.h.0", "transformer.h.1.ln_2")),
    ],
)
def test_the_other_weights_take_the_step_that_they_would_have_taken(model, modules, jobs, tmp_path):
    options = f"{jobs[model]} --steps 1 --optimizer sgd --momentum 0.9 --weight-decay 0.1"
    start, free = (train(tmp_path / lr, f"{options} --lr {lr}").weights() for lr in ["0", "0.1"])
    folder = train(tmp_path / "frozen", f"{options} --lr 0.1 --freeze {','.join(modules)}", 2)
    frozen = {name for name in start if name.startswith(modules)}
    for name, values in folder.weights().items():
        if name in frozen:
            np.testing.assert_array_equal(values, start[name])
        else:
            np.testing.assert_allclose(values, free[name], rtol=0, atol=1e-6)
    with h5py.File(folder.checkpoints[-1]) as file:
        with_state = set(file["teams/0/optimizer/momentum_buffer"])
    assert with_state == {name for name in start if name not in frozen and "running" not in name}


def test_wildcards_stand_for_tensors_or_else_for_modules(jobs, tmp_path):
    folder = train(tmp_path, f"{jobs['mlp']} --steps 1 --freeze 'layers.[01],*.bias'")
    with h5py.File(folder.checkpoints[-1]) as file:
        assert list(file["teams/0/optimizer/exp_avg"]) == ["layers.2.weight"]


def test_a_frozen_batch_norm_keeps_its_statistics(jobs, tmp_path):
    weights = train(tmp_path, f"{jobs['cnn']} --steps 3 --freeze norms.0").weights()
    assert not weights["norms.0.running_mean"].any() and (weights["norms.0.running_var"] == 1).all()
    assert weights["norms.1.running_mean"].all()


def test_with_bf16_a_frozen_matrix_is_rounded_once_and_its_bias_is_not(jobs, tmp_path):
    start = train(tmp_path / "start", f"{jobs['mlp']} --steps 1 --lr 0").weights()
    options = f"{jobs['mlp']} --steps 3 --precision bf16 --freeze layers.1 --init-from {tmp_path}/start"
    weights = train(tmp_path / "run", options).weights()
    np.testing.assert_array_equal(weights["layers.1.weight"], rounded_to_bfloat16(start["layers.1.weight"]))
    np.testing.assert_array_equal(weights["layers.1.bias"], start["layers.1.bias"])


@pytest.mark.parametrize("method", ["--sync diloco --sync-every 1", "--distill weights --distill-every 1"])
def test_further_exchanges_send_only_the_trained_weights(method, jobs, tmp_path):
    options = f"{jobs['mlp']} {method} --freeze layers.0,layers.1"
    short, long = (train(tmp_path / steps, f"{options} --steps {steps}", 2) for steps in ["2", "5"])
    more = long.summary["teams"][0]["bytes_sent"] - short.summary["teams"][0]["bytes_sent"]
    assert more == 3 * 4 * (8 * 4 + 4)
    np.testing.assert_array_equal(long.weights(1)["layers.0.weight"], short.weights(1)["layers.0.weight"])


def test_peers_run_with_each_others_frozen_weights(jobs, tmp_path):
    options = f"{jobs['mlp']} --distill weights --steps 1 --optimizer sgd --lr 0.1"
    free, frozen = train(tmp_path / "free", options, 2), train(tmp_path / "frozen", f"{options} --freeze layers.0", 2)
    np.testing.assert_array_equal(frozen.weights()["layers.2.weight"], free.weights()["layers.2.weight"])


@pytest.mark.parametrize(
    ("names", "cause"), [("layers.0,layer.1", "no weight or module has that name"), ("layers", "no weight to train")]
)
def test_names_that_cannot_be_meant_are_refused(names, cause, jobs, tmp_path):
    assert cause in run(f"train --out {tmp_path}/run {jobs['mlp']} --freeze {names}", 2, expect=2).error
    assert not (tmp_path / "run").exists()
