"""Imported graphs that hold a step which training has too, or that leave an axis open."""

import numpy as np
import pytest
from data_forms import refusal
from harness import SAMPLES, make_rows, run, train, write_h5
from onnx_text import write_model
from test_inference import evaluate
from test_onnx_export import predictions_of, session_of

FAULTS = SAMPLES / "faults"
X, Y = make_rows()
WEIGHT = np.random.default_rng(1000).normal(size=(12, 4))  # It gives the labels.
CONSTANTS = {"shape": [-1, 4], "low": 1e-7, "high": 1.0, "last": [-1]}


def write_classifier(path, ending):
    """`ending` computes y from the logits `z`."""
    used = {name: value for name, value in CONSTANTS.items() if name in ending}
    return write_model(path, [12], f"z = MatMul (x, w) {ending}", {"w": WEIGHT, **used})


def loss_of(logits, labels):
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels])


@pytest.mark.parametrize("name", ["model", "sigmoid"])
def test_a_model_that_gives_probabilities_trains_and_teaches_as_its_logits_do(name, tmp_path):
    def result(model, role):
        options = f"--{role} {model}.onnx --data train.h5 --test-data test.h5 --epochs 100"
        return train(tmp_path / f"{model}-{role}", options, cwd=FAULTS / "onnx-ends-in-softmax").summary["teams"][0]

    assert (
        result(name, "model")["test_loss"] == result("logits", "model")["test_loss"] == pytest.approx(0.0875, abs=1e-4)
    )
    assert result(name, "teacher")["weights_hash"] == result("logits", "teacher")["weights_hash"]


@pytest.mark.parametrize(
    "ending",
    [
        "y = Softmax (z)",
        "y = LogSoftmax (z)",
        "p = Softmax (z) q = Reshape (p, shape) y = Identity (q)",
        "p = Softmax (z) y = Clip (p, low, high)",
        "p = LogSoftmax (z) y = Exp (p)",
        "e = Exp (z) s = ReduceSum (e, last) y = Div (e, s)",
    ],
)
def test_eval_and_predict_apply_one_softmax_in_any_spelling(ending, tmp_path):
    model, data = write_classifier(tmp_path / "model.onnx", ending), write_h5(tmp_path / "data.h5", x=X, y=Y)
    assert evaluate(f"--checkpoint {model} --data {data}")["loss"] == pytest.approx(loss_of(X @ WEIGHT, Y), abs=1e-5)
    exponentials = np.exp(X @ WEIGHT)
    found = predictions_of(model, tmp_path, "--task classify")["probability"]
    np.testing.assert_allclose(found, exponentials / exponentials.sum(1, keepdims=True), atol=1e-5)


def test_a_regression_keeps_its_sigmoid(tmp_path):
    model = write_classifier(tmp_path / "model.onnx", "y = Sigmoid (z)")
    data = write_h5(tmp_path / "data.h5", x=X, y=session_of(model).run(None, {"x": X})[0])
    assert train(tmp_path / "run", f"--model {model} --data {data} --lr 0").metrics[-1]["train_loss"] < 1e-12


@pytest.mark.parametrize(
    "ending",
    [
        "p = Softmax (z) q = Sigmoid (z) y = Mean (p, q)",
        "y = HardSigmoid (z)",
        "n = Neg (z) e = Exp (n) s = Add (e, high) y = Div (high, s)",
    ],
)
def test_probabilities_that_cannot_be_undone_are_refused(ending, data, tmp_path):
    write_classifier(tmp_path / "model.onnx", ending)
    assert "a classification needs logits" in refusal(tmp_path, f"--model model.onnx --data {data}")


@pytest.mark.parametrize(
    ("start", "takes_bytes"),
    [
        ("h = Div (x, c255)", True),
        ("m = Mul (half, c255) d = Sub (x, m) h = Div (d, m)", True),
        ("p = Clip (x, half, c255) h = Div (p, c255)", True),
        ("h = Sub (x, c120)", True),
        ("d = Sub (x, half) h = Div (d, half)", False),
        ("m = Mul (x, c255) d = Sub (m, c120) h = Div (d, c120)", False),
    ],
)
def test_the_whole_scaling_tells_what_a_graph_takes_and_its_export_takes_the_same(start, takes_bytes, tmp_path):
    constants = {name: value for name, value in {"half": 0.5, "c120": 120.0, "c255": 255.0}.items() if name in start}
    model = write_model(tmp_path / "source.onnx", [12], f"{start} y = MatMul (h, w)", {"w": WEIGHT / 100, **constants})
    x = np.random.default_rng(0).integers(0, 256, (200, 12), "u1")
    data = write_h5(tmp_path / "data.h5", x=x, y=Y)
    (logits,) = session_of(model).run(None, {"x": x.astype("f4") / (1 if takes_bytes else 255)})
    expected = pytest.approx(loss_of(logits, Y), rel=1e-5)
    assert evaluate(f"--checkpoint {model} --data {data}")["loss"] == expected
    for name in ("first", "again"):
        folder = train(tmp_path / name, f"--model {model} --data {data} --test-data {data} --lr 0 --steps 1")
        assert folder.summary["teams"][0]["test_loss"] == expected
        model = tmp_path / f"{name}.onnx"
        run(f"export --checkpoint {folder.path} --output {model}")


def test_bytes_are_not_divided_for_a_graph_that_divides_them(tmp_path):
    model, data = (FAULTS / "onnx-rescales-twice" / name for name in ("model.onnx", "images.h5"))
    assert evaluate(f"--checkpoint {model} --data {data}")["accuracy"] == 1
    sets = f"--data {data} --test-data {data}"
    tuned = train(tmp_path / "tuned", f"--model {model} {sets} --steps 1")
    assert (
        tuned.summary["teams"][0]["test_accuracy"]
        == evaluate(f"--checkpoint {tuned.path} --data {data}")["accuracy"]
        == 1
    )
    student = train(tmp_path / "student", f"--teacher {model} {sets} --epochs 20")
    assert student.summary["teams"][0]["test_accuracy"] == 1
    mixed = run(f"train --out {tmp_path}/mixed --model {model} {sets} --distill logit --team 1:model=mlp", 2, 2)
    assert "scales its inputs itself and another's does not" in mixed.error


@pytest.mark.parametrize(
    ("name", "sample", "words"),
    [("dense", [8], "were dropped"), ("merged", [8], "were merged"), ("batchnorm", [8, 8, 3], "were folded")],
)
def test_what_the_exporter_of_keras_has_lost_is_named(name, sample, words, tmp_path):
    data = write_h5(tmp_path / "data.h5", x=np.random.default_rng(0).random((30, *sample)), y=np.arange(30) % 3)
    error = refusal(tmp_path, f"--model {FAULTS}/keras-export-loses-weights/{name}.onnx --data {data}")
    assert words in error and "tf2onnx" in error


@pytest.mark.parametrize("suffix", ["", "7"])
def test_the_last_layer_tells_the_classes_from_as_many_positions(suffix, tmp_path):
    folder = FAULTS / "tags-length-equals-classes"
    options = f"--model model{suffix}.onnx --data tags{suffix}.h5 --test-data tags{suffix}.h5 --epochs 300 --lr 0.01"
    assert train(tmp_path, options, cwd=folder).summary["teams"][0]["test_accuracy"] == 1
    assert evaluate(f"--checkpoint {tmp_path} --data {folder}/tags{suffix}.h5")["accuracy"] == 1


def test_an_axis_of_classes_that_nothing_tells_is_not_guessed(tmp_path):
    write_model(tmp_path / "model.onnx", [12], "z = MatMul (x, w) y = Reshape (z, s)", {"w": WEIGHT, "s": [-1, 2, 2]})
    write_h5(tmp_path / "data.h5", x=X, y=np.stack([Y % 2, Y // 2], 1))
    assert "could be the first axis or the last" in refusal(tmp_path, "--model model.onnx --data data.h5")
