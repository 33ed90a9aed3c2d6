"""Corners of operators that ONNX's own cases leave out, with ONNX Runtime as the judge."""

import numpy as np
import pytest
from data_forms import refusal
from harness import run, train, write_h5
from onnx_text import write_model
from test_export import load
from test_onnx_export import predictions_of, session_of

NEAREST = 'Resize <mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"> (h, , scales)'
CORNERS = 'Resize <mode="linear", coordinate_transformation_mode="align_corners"> (h, , scales)'
POOL = "<kernel_shape=[2,3], dilations=[3,2], strides=[4,3], ceil_mode=1"
SOME_SEE_NOTHING = np.tril(np.ones((20, 20), bool), -2)
# The operator and its constants.
CASES = {
    "nearest by 0.8 and 1.1": (NEAREST, {"scales": [1, 1, 0.8, 1.1]}),
    "nearest by 1.6": (NEAREST, {"scales": [1, 1, 1.6, 1.6]}),
    "aligned corners": (CORNERS, {"scales": [1, 1, 0.63, 1.37]}),
    "a query without keys": ("Attention (h, h, h, mask)", {"mask": SOME_SEE_NOTHING}),
    "wrap with a negative pad": ('Pad <mode="wrap"> (h, pads)', {"pads": [0, 0, -3, 2, 0, 0, 4, -5]}),
    "dilated average": (f"AveragePool {POOL}, pads=[1,1,0,1]> (h)", {}),
    "dilated maximum": (f"MaxPool {POOL}> (h)", {}),
    "dilated maximum that ends outside": (
        "MaxPool <kernel_shape=[2,2], dilations=[5,5], strides=[6,6], ceil_mode=1> (h)",
        {},
    ),
}
X = np.random.default_rng(0).normal(size=(3, 2, 20, 30)).astype("f4")


def write_case(folder, operator, constants):
    """A convolution gives it a weight to train."""
    tensors = {"w": np.reshape([1.0, 0.5, -0.25, 2], (2, 2, 1, 1)), **constants}
    return write_model(folder / "source.onnx", X.shape[1:], f"h = Conv (x, w) y = {operator}", tensors, opset=23)


@pytest.mark.parametrize("name", CASES)
def test_the_model_and_its_export_give_what_onnx_runtime_gives(name, tmp_path):
    (expected,) = session_of(write_case(tmp_path, *CASES[name])).run(None, {"x": X})
    if name == "a query without keys":
        expected[:, :, :2] = 0  # As the specification has it.
    write_h5(tmp_path / "data.h5", x=X, y=expected)
    train(tmp_path / "run", "--model source.onnx --data data.h5 --lr 0 --steps 1", cwd=tmp_path)
    np.testing.assert_allclose(predictions_of("run", tmp_path)["prediction"], expected, atol=2e-5)
    run("export --checkpoint run --output model.onnx", cwd=tmp_path)
    np.testing.assert_allclose(session_of(tmp_path / "model.onnx").run(None, {"input": X})[0], expected, atol=2e-5)


def test_a_pooling_on_which_onnx_and_its_runtime_disagree_is_refused(tmp_path):
    write_case(tmp_path, f"AveragePool {POOL}, count_include_pad=1> (h)", {})
    write_h5(tmp_path / "data.h5", x=X, y=X)
    assert "disagree on its last window" in refusal(tmp_path, "--model source.onnx --data data.h5")


def test_nodes_may_come_in_any_order_but_not_in_a_cycle(data, tmp_path):
    nodes = ["h = MatMul (x, v)", "r = Relu (h)", "y = MatMul (r, w)"]
    weights = {"v": X[0, 0, :12, :5], "w": X[1, 0, :5, :4]}
    hashes = [
        train(
            tmp_path / name, f"--data {data} --model {write_model(tmp_path / f'{name}.onnx', [12], text, weights)}"
        ).hashes
        for name, text in {"sorted": " ".join(nodes), "reversed": " ".join(nodes[::-1])}.items()
    ]
    assert hashes[0] == hashes[1]
    write_model(tmp_path / "cycle.onnx", [12], "h = Add (x, r) r = Relu (h) y = MatMul (r, v)", weights)
    assert "form a cycle" in refusal(tmp_path, f"--data {data} --model cycle.onnx")


@pytest.mark.parametrize("name", ["größe.weight", "50% of/it"])
def test_a_weight_comes_back_under_its_own_name(name, data, tmp_path):
    write_model(tmp_path / "source.onnx", [12], f'y = MatMul (x, "{name}")', {name: X[0, 0, :12, :4]})
    trained = train(tmp_path / "run", f"--model source.onnx --data {data}", cwd=tmp_path)
    run("export --checkpoint run --output weights.safetensors", cwd=tmp_path)
    run("export --checkpoint run --output model.onnx", cwd=tmp_path)
    assert list(load(tmp_path / "weights.safetensors")[0]) == [name]
    assert name.encode() in (tmp_path / "model.onnx").read_bytes()
    options = f"--model source.onnx --data {data} --init-from weights.safetensors --lr 0 --steps 1"
    assert train(tmp_path / "again", options, cwd=tmp_path).hashes == trained.hashes


def test_a_graph_of_20_000_weights_trains_and_one_of_too_many_nodes_is_refused(tmp_path):
    def chain(links, step):
        return (
            "h0 = Identity (x) " + " ".join(step.format(i, i + 1) for i in range(links)) + f" y = Identity (h{links})"
        )

    write_h5(tmp_path / "data.h5", x=X[0, 0, :, :2], y=np.arange(20) % 2)
    weights = {
        f"l{i}.{kind}": values for i in range(10_000) for kind, values in [("weight", np.eye(2)), ("bias", [0.0, 0])]
    }
    write_model(tmp_path / "deep.onnx", [2], chain(10_000, 'h{1} = Gemm (h{0}, "l{0}.weight", "l{0}.bias")'), weights)
    assert len(train(tmp_path / "run", "--model deep.onnx --data data.h5 --steps 1", cwd=tmp_path).weights()) == 20_000
    write_model(tmp_path / "deeper.onnx", [2], chain(100_000, "h{1} = Neg (h{0})"), {"unused": 1.0})
    assert "the limit is 100,000" in refusal(tmp_path, "--model deeper.onnx --data data.h5")
