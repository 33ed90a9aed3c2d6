"""--loss FILE.onnx, models of several inputs, and labels that move, in every command."""

import json
import shutil

import loss_cases as cases
import numpy as np
import pytest
from data_forms import refusal
from harness import RunFolder, run, train, write_h5
from onnx_text import write_model
from sites import Sites
from test_labels import FIELD, IMAGES, PIXELS, evaluate
from test_onnx_export import predictions_of, session_of

DICE = f"{FIELD} --loss {cases.FOLDER}/dice.onnx"
SEVERAL = f"--model {cases.FOLDER}/image_and_table.onnx"
INPUTS, CLASSES = cases.inputs_of("image_and_table"), np.arange(20) % 3


def test_the_checkpoint_holds_the_loss_and_a_resumed_run_keeps_it(tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=PIXELS)
    expected = train(tmp_path / "whole", f"{DICE} --steps 6", cwd=tmp_path).hashes
    own = shutil.copy(cases.FOLDER / "dice.onnx", tmp_path / "own.onnx")
    train(tmp_path / "run", f"{FIELD} --loss own.onnx --steps 3", cwd=tmp_path)
    shutil.copy(cases.FOLDER / "focal.onnx", own)
    for loss, words in [("--loss own.onnx", "another graph"), ("", "--loss was")]:
        assert words in run(f"train --out run {FIELD} {loss} --steps 6", expect=2, cwd=tmp_path).error
    own.unlink()
    run("train --config run/config.toml --steps 6", cwd=tmp_path)
    assert RunFolder(tmp_path / "run").hashes == expected


def test_sites_need_one_loss_wherever_its_file_lies(tmp_path):
    data = [write_h5(tmp_path / f"{site}.h5", x=IMAGES[site::2], y=PIXELS[site::2]) for site in range(2)]
    options = f"--model {cases.FOLDER}/field.onnx --loss {cases.FOLDER}/dice.onnx --sync average --steps 4"
    sites = Sites(tmp_path, options, data=data)
    sites.run_all(more={1: f"--loss {shutil.copy(cases.FOLDER / 'dice.onnx', tmp_path / 'copy.onnx')}"})
    assert sites.hashes == sites.as_one_job().hashes
    joint, own = (evaluate(tmp_path, f"--checkpoint {model} --data 0.h5") for model in ["exchange", "run-0"])
    assert joint["loss"] == own["loss"]
    shutil.rmtree(sites.run_of(1).path)
    assert "graph of --loss" in sites.run(1, f"--loss {cases.FOLDER}/focal.onnx", expect=2).error


def test_an_own_loss_serves_peers_and_unlabelled_rows_as_the_built_in_one_does(tmp_path):
    inputs = "float[N,3,6,8] x, int64[N,6,8] t"
    write_model(tmp_path / "own.onnx", inputs, 'y = SoftmaxCrossEntropyLoss <reduction="none"> (x, t)', {})
    write_h5(tmp_path / "data.h5", x=IMAGES, y=np.where(np.arange(20)[:, None, None] % 3 == 0, -100, PIXELS))
    options = f"{FIELD} --team 1:model={cases.FOLDER}/field-teacher.onnx --distill logit --unlabelled-data data.h5"
    options += " --distill-burn-in 0 --batch-size 7 --optimizer sgd --lr 0.1"
    built_in, own = (
        train(tmp_path / loss[:3], f"{options} --loss {loss}", 2, cwd=tmp_path)
        for loss in ["cross_entropy", "own.onnx"]
    )
    assert own.metrics[-1]["distill_loss"] == pytest.approx(built_in.metrics[-1]["distill_loss"], abs=1e-6)
    for name, values in built_in.weights().items():
        np.testing.assert_allclose(own.weights()[name], values, atol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "nodes", "words"),
    [
        ("float[N,3,6,8] x", "y = Neg (x)", "a loss takes two"),
        ("int64[N,6,8] t, float[N,3,6,8] x", "y = Neg (x)", "targets come second"),
        ("float[N,4,6,8] x, int64[N,6,8] t", "y = Neg (x)", "outputs of the shape [4, 6, 8]"),
        ("float[N,3,6,8] x, int64[N,5,8] t", "y = Neg (x)", "targets of the shape [5, 8]"),
        ("float[N,3,6,8] x, int64[N,6,8] t", "y = Cast <to=1> (t)", "does not depend"),
        ("float[N,3,6,8] x, int64[N,6,8] t", "y = SoftmaxCrossEntropyLoss (x, t)", "combines the samples"),
    ],
)
def test_a_graph_that_is_no_such_loss_is_refused(inputs, nodes, words, tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=PIXELS)
    write_model(tmp_path / "own.onnx", inputs, nodes, {})
    assert words in refusal(tmp_path, f"{FIELD} --loss own.onnx")


def test_a_loss_that_would_count_void_pixels_is_refused(tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=PIXELS)
    assert "use roll" in refusal(tmp_path, f"{DICE} --augment shift=1")
    assert "built-in losses" in refusal(tmp_path, f"{DICE} --class-weights balanced")
    train(tmp_path / "run", DICE, cwd=tmp_path)
    cases.write_data(cases.CASES["focal"], tmp_path)
    assert "targets != -100" in refusal(tmp_path, DICE)
    assert "targets != -100" in run("eval --checkpoint run --data data.h5", expect=2, cwd=tmp_path).error


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        (
            "g = Greater (t, half) w = Cast <to=1> (g) d = Sub (x, t) e = Mul (d, d) y = Add (e, w)",
            "--task multi-label",
        ),
        ("g = IsNaN (t) f = Where (g, zero, t) d = Sub (x, f) y = Mul (d, d)", "--task regress"),
        ("g = IsNaN (t) d = Sub (x, t) e = Mul (d, d) y = Where (g, zero, e)", "--task regress"),
    ],
)
def test_a_loss_that_only_seems_to_mask_is_refused(nodes, options, tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=np.moveaxis(np.eye(3)[PIXELS], -1, 1))
    write_model(tmp_path / "own.onnx", "float[N,3,6,8] x, float[N,3,6,8] t", nodes, {"half": 0.5, "zero": 0.0})
    assert "does not mask" in refusal(tmp_path, f"{FIELD} --loss own.onnx --augment shift=1 {options}")


def test_a_loss_gets_probabilities_also_once_the_models_file_is_gone(tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=PIXELS % 2)
    shutil.copy(cases.FOLDER / "field-sigmoid.onnx", tmp_path / "model.onnx")
    options = f"--model model.onnx --loss {cases.FOLDER}/binary_dice.onnx --data data.h5"
    expected = train(tmp_path / "whole", f"{options} --steps 4", cwd=tmp_path).hashes
    train(tmp_path / "run", f"{options} --steps 2", cwd=tmp_path)
    (tmp_path / "model.onnx").unlink()
    assert train(tmp_path / "run", f"{options} --steps 4", cwd=tmp_path).hashes == expected


def test_a_loss_may_take_several_quantiles_of_one_target(tmp_path):
    y = np.random.default_rng(0).uniform(size=200).astype("f4")
    write_h5(tmp_path / "data.h5", x=np.ones((200, 1), "f4"), y=y)
    nodes = "e = Sub (t, x) above = Mul (e, q) below = Sub (above, e) y = Max (above, below)"
    write_model(tmp_path / "own.onnx", "float[N,3] x, float[N,1] t", nodes, {"q": [0.1, 0.5, 0.9]})
    options = "--data data.h5 --test-data data.h5 --loss own.onnx --hidden none --batch-size 200"
    trained = train(tmp_path / "run", f"{options} --steps 400 --lr 0.03 --schedule cosine", 2, cwd=tmp_path)
    run("export --checkpoint run --output model.onnx", cwd=tmp_path)
    found = predictions_of("model.onnx", tmp_path)["prediction"]
    np.testing.assert_allclose(found[0], np.quantile(y, [0.1, 0.5, 0.9]), atol=0.01)
    errors = y[:, None] - found
    expected = np.maximum(errors * [0.1, 0.5, 0.9], errors * [-0.9, -0.5, -0.1]).mean()
    assert evaluate(tmp_path)["loss"] == pytest.approx(expected, abs=1e-6) == trained.summary["teams"][0]["test_loss"]
    assert "--sync" in run(f"train --out two {options} --distill logit", 2, expect=2, cwd=tmp_path).error


def test_a_site_that_joins_late_divides_by_its_own_labels(tmp_path):
    void = np.where(IMAGES[:, 0] > -1, -100, PIXELS)
    data = [write_h5(tmp_path / f"{site}.h5", x=IMAGES, y=y) for site, y in enumerate([PIXELS, void])]
    options = f"--model {cases.FOLDER}/field.onnx --lr 0 --steps 1000000 --log-every 1"
    sites = Sites(tmp_path, f"{options} --sync average --sync-every 20 --min-sites 1 --site-timeout 0.2s", data=data)
    expected = train(tmp_path / "alone", f"{options} --data {data[1]} --steps 1").metrics[0]["train_loss"]
    with sites.launch(0) as first:
        first.wait_until(lambda: losses_in(sites.run_of(0)))
        with sites.launch(1) as late:
            late.wait_until(lambda: losses_in(sites.run_of(1)))
    assert losses_in(sites.run_of(1))[0] == pytest.approx(expected, abs=1e-5)


def losses_in(folder):
    """A site that has only adopted a merge since its last line has no loss to log."""
    path = folder.path / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [loss for line in lines if (loss := json.loads(line)["train_loss"]) is not None]


def test_flat_targets_that_move_share_one_scale(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 8)).astype("f4") * np.geomspace(0.3, 3, 8).astype("f4")
    write_h5(tmp_path / "data.h5", x=x[:, None], y=2 * x)
    write_h5(tmp_path / "flipped.h5", x=x[:, None, ::-1], y=2 * x[:, ::-1])
    options = "--data data.h5 --test-data flipped.h5 --hidden none --layout CL --augment flip --steps 400 --lr 0.03"
    trained = train(tmp_path / "run", f"{options} --normalize-targets standard", cwd=tmp_path)
    assert trained.summary["teams"][0]["test_r2"] > 0.99


def test_dark_images_are_scaled_as_the_training_set_was(tmp_path):
    write_h5(tmp_path / "data.h5", **INPUTS, y=CLASSES)
    train(tmp_path / "run", f"{SEVERAL} --data data.h5", cwd=tmp_path)
    image = INPUTS["image"].copy()
    image[0] %= 2
    write_h5(tmp_path / "data.h5", **INPUTS | {"image": image})
    expected = predictions_of("run", tmp_path)["probability"][:1]
    write_h5(tmp_path / "data.h5", **{name: x[:1] for name, x in (INPUTS | {"image": image}).items()})
    np.testing.assert_allclose(predictions_of("run", tmp_path)["probability"], expected, atol=1e-6)


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=PIXELS)
    write_model(tmp_path / "own.onnx", "float[N,3,6,8] x, int64[N,6,8] t", "y = Log (x)", {})
    assert "not finite" in run(f"train --out run {FIELD} --loss own.onnx", expect=5, cwd=tmp_path).error


def test_inputs_are_matched_by_name_or_listed_in_order(tmp_path):
    write_h5(tmp_path / "named.h5", **dict(reversed(INPUTS.items())), y=CLASSES)
    expected = train(tmp_path / "named", f"{SEVERAL} --data named.h5", cwd=tmp_path).hashes
    np.savez(tmp_path / "other.npz", c=INPUTS["image"], b=INPUTS["region"], a=INPUTS["numbers"], labels=CLASSES)
    splits = {f"{split}/{name}": x for split in ["train", "test"] for name, x in (INPUTS | {"y": CLASSES}).items()}
    write_h5(tmp_path / "splits.h5", **splits)
    run("pack named.h5 --features numbers,image,region --output packed.h5", cwd=tmp_path)
    run("pack other.npz --features a,b,c --output listed.h5", cwd=tmp_path)
    for data in ["other.npz --features c,b,a", "splits.h5", "packed.h5", "listed.h5 --features c,b,a"]:
        trained = train(tmp_path / data.split(".")[0], f"{SEVERAL} --data {data}", cwd=tmp_path)
        assert trained.hashes == expected
        run(f"export --checkpoint {trained.path} --output model.safetensors", cwd=tmp_path)
        found = evaluate(tmp_path, f"--checkpoint model.safetensors --data {data.split()[0]}")
        assert trained.summary["teams"][0]["test_loss"] == (found["loss"] if data == "splits.h5" else None)


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"region": None}, "", 'no dataset "region"'),
        ({}, "--features image,region", "an array of numbers for each"),
        ({}, "--features image,numbers,region", 'as "region"'),
        ({"region": CLASSES + 2}, "", "of region holds 4"),
        ({"numbers": INPUTS["numbers"][:, :4]}, "", 'as "numbers"'),
        ({}, "--test-data floats.h5", "divided by 255"),
        ({}, "--layout CHW", "one input"),
    ],
)
def test_arrays_that_do_not_fit_the_inputs_are_refused(changes, options, words, tmp_path):
    write_h5(tmp_path / "data.h5", **{name: x for name, x in (INPUTS | changes).items() if x is not None}, y=CLASSES)
    write_h5(tmp_path / "floats.h5", **INPUTS | {"image": INPUTS["image"] / 255}, y=CLASSES)
    assert words in refusal(tmp_path, f"{SEVERAL} --data data.h5 {options}")


@pytest.mark.parametrize("normalize", ["auto", "standard"])
def test_predictions_and_the_export_take_each_input(normalize, tmp_path):
    channels_last = INPUTS | {"image": np.moveaxis(INPUTS["image"], 1, -1)}
    write_h5(tmp_path / "data.h5", **channels_last, y=CLASSES)
    train(tmp_path / "run", f"{SEVERAL} --data data.h5 --lr 0 --normalize {normalize}", cwd=tmp_path)
    image, numbers = INPUTS["image"] / 255, INPUTS["numbers"]
    if normalize == "standard":
        image = (image - image.mean((0, 2, 3), keepdims=True)) / image.std((0, 2, 3), keepdims=True)
        numbers = (numbers - numbers.mean(0)) / numbers.std(0)
    given = {"image": image[:2].astype("f4"), "region": INPUTS["region"][:2], "numbers": numbers[:2]}
    (logits,) = session_of(cases.FOLDER / "image_and_table.onnx").run(None, given)
    expected = predictions_of("run", tmp_path)["probability"]
    np.testing.assert_allclose(expected[:2], np.exp(logits) / np.exp(logits).sum(1, keepdims=True), atol=1e-6)
    run("export --checkpoint run --output model.onnx", cwd=tmp_path)
    given = channels_last | {"image": channels_last["image"].astype("f4")}
    np.testing.assert_allclose(session_of(tmp_path / "model.onnx").run(None, given)[0], expected, atol=1e-6)
    train(tmp_path / "again", "--model model.onnx --data data.h5 --lr 0 --epochs 1", cwd=tmp_path, defaults=True)
    models = ["model.onnx", "again"] + [f"{cases.FOLDER}/image_and_table.onnx --task classify"] * (normalize == "auto")
    for model in models:
        np.testing.assert_allclose(predictions_of(model, tmp_path)["probability"], expected, atol=1e-6)


def test_a_teacher_gets_its_inputs_by_name(tmp_path):
    write_h5(tmp_path / "data.h5", a=INPUTS["numbers"][:, :3], b=INPUTS["numbers"][:, 2:], y=CLASSES)
    weights = {"w": np.diag([1.0, 2, 3])}
    write_model(tmp_path / "student.onnx", "float[N,3] a, float[N,3] b", "h = MatMul (a, w) y = Sub (h, b)", weights)
    write_model(tmp_path / "teacher.onnx", "float[N,3] b, float[N,3] a", "h = MatMul (a, w) y = Sub (h, b)", weights)
    train(tmp_path / "saved", "--model teacher.onnx --data data.h5 --lr 0", cwd=tmp_path)
    for number, teacher in enumerate(["teacher.onnx", "saved"]):
        options = f"--model student.onnx --data data.h5 --teacher {teacher} --distill-loss mse --lr 0"
        assert train(tmp_path / str(number), options, cwd=tmp_path).metrics[-1]["distill_loss"] == 0
    assert train(tmp_path / "mlp", "--data data.h5 --features b,a --teacher saved", cwd=tmp_path).metrics[-1][
        "distill_loss"
    ]


@pytest.mark.parametrize("augment", ["shift=2,flip", "roll=2"])
@pytest.mark.parametrize("task", ["classify", "regress", "multi-label", "two inputs"])
def test_labels_move_with_their_samples(task, augment, tmp_path):
    """The model copies its input, so every label that counts has the same loss."""
    hot = np.moveaxis(np.eye(3, dtype="f4")[PIXELS], -1, 1)
    x, y, loss = {
        "classify": (hot, PIXELS, np.log(1 + 2 / np.e)),
        "regress": (5 * hot, 5 * hot + 0.5, 0.25),
        "multi-label": (2 * hot - 1, hot, np.log(1 + 1 / np.e)),
        "two inputs": (5 * hot, 5 * hot + PIXELS[:, None] + 0.5, 0.25),
    }[task]
    write_h5(tmp_path / "data.h5", x=x, y=y, **{"more": PIXELS.astype("f4")} if task == "two inputs" else {})
    weights = {"w": np.eye(3).reshape(3, 3, 1, 1)}
    write_model(tmp_path / "copy.onnx", (3, *cases.GRID), "y = Conv (x, w)", weights)
    if task == "two inputs":
        write_model(
            tmp_path / "copy.onnx",
            "float[N,3,6,8] x, float[N,1,6,8] more",
            "h = Conv (x, w) y = Add (h, more)",
            weights,
        )
    options = f"--model copy.onnx --data data.h5 --augment {augment} --lr 0 --log-every 1 --batch-size 7 --epochs 2"
    trained = train(tmp_path / "run", f"{options} --task {task.replace('two inputs', 'regress')}", 2, cwd=tmp_path)
    assert [line["train_loss"] for line in trained.metrics] == pytest.approx([loss] * 6, abs=1e-6)


def test_labels_on_another_grid_cannot_move(tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=IMAGES[:, :, 2:, 2:])
    write_model(tmp_path / "crop.onnx", (2, *cases.GRID), "y = Conv (x, w)", {"w": np.ones((2, 2, 3, 3))})
    assert "cannot move their labels" in refusal(tmp_path, "--model crop.onnx --data data.h5 --augment flip")


def test_a_long_fourier_transform_computes_only_the_modes_that_are_kept(tmp_path):
    """Its whole matrix would take 17 GB."""
    x = np.random.default_rng(0).normal(size=(2, 1 << 16)).astype("f4")
    nodes = """
        real = Unsqueeze (x, last)  all = DFT <onesided=1> (real, , axis)  low = Slice (all, zero, four, one)
        scaled = Mul (low, weight)  padded = Pad (scaled, pads)  back = DFT <onesided=1, inverse=1> (padded, , axis)
        y = Squeeze (back, last)"""
    constants = {"last": [-1], "axis": 1, "zero": [0], "four": [4], "one": [1], "pads": [0, 0, 0, 0, (1 << 15) - 3, 0]}
    write_model(tmp_path / "low.onnx", x.shape[1:], nodes, constants | {"weight": np.full((4, 2), 100.0)}, opset=20)
    write_h5(tmp_path / "data.h5", x=x)
    expected = np.fft.irfft(100 * np.fft.rfft(x)[:, :4], 1 << 16)
    np.testing.assert_allclose(predictions_of("low.onnx", tmp_path)["prediction"], expected, atol=1e-4)


def test_the_head_has_its_own_rate_on_loaded_weights(data, tmp_path):
    first = train(tmp_path / "first", f"--data {data} --hidden 8")
    options = f"--data {data} --hidden 8 --init-from {first.path} --optimizer lamb --schedule cosine --head-lr 0.01"
    probed = train(tmp_path / "probed", f"{options} --lr 0", 2)
    frozen = train(tmp_path / "frozen", f"{options.replace('head-lr', 'lr')} --freeze layers.0")
    for name, values in probed.weights().items():
        np.testing.assert_allclose(values, frozen.weights()[name], atol=1e-6)
        assert (values == first.weights()[name]).all() == name.startswith("layers.0")
