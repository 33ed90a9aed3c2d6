"""What labels mean: tags, masks, ignored and missing ones, and the metrics that go with them."""

import csv
import json
import shutil

import h5py
import loss_cases as cases
import numpy as np
import pytest
from data_forms import refusal
from harness import SAMPLES, RunFolder, make_rows, need_module, run, train, write_h5
from test_export import load
from test_onnx_export import predictions_of, session_of

TAGS = ["fog", "rain", "sun"]
X = make_rows(rows=60, features=4)[0]
BITS = (X[:, :3] > 0).astype(int)
FIELD = f"--model {cases.FOLDER}/field.onnx --data data.h5"
IMAGES, PIXELS = cases.inputs_of("field")["x"], cases.labels_of(cases.CASES["dice"])


@pytest.fixture
def sample(tmp_path):
    return lambda name: shutil.copytree(SAMPLES / "faults" / name, tmp_path / name)


def evaluate(folder, options="--checkpoint run --data data.h5", ranks=None):
    return json.loads(run(f"eval {options} --json", ranks, cwd=folder).stdout)


def write_table(path, labels, names=("labels",), separator=","):
    with path.open("w", newline="") as file:
        rows = [[*x, *np.atleast_1d(own)] for x, own in zip(X, labels, strict=True)]
        csv.writer(file, delimiter=separator).writerows([[*"abcd", *names], *rows])
    return path


def test_tags_are_refused_as_classes_and_become_five_labels(sample):
    folder = sample("multi-label-tags")
    assert "16 combinations" in refusal(folder, "--data tags.csv")
    assert "--task multi-label" in refusal(folder, "--data tags.csv")
    train(folder / "run", "--data tags.csv --task multi-label", cwd=folder)
    found = evaluate(folder, "--checkpoint run --data tags.csv")["classes"]
    cells = [row["labels"].split() for row in csv.DictReader((folder / "tags.csv").open())]
    assert len(found) == 5 and all(one["rows"] == sum(one["class"] in tags for tags in cells) for one in found)
    assert "16 classes" in run("train --out classes --data tags.csv --task classify", cwd=folder).stderr


def test_minus_100_is_ignored_and_255_is_refused_with_the_advice(sample):
    folder = sample("mask-ignore-value")
    assert "--ignore-index 255" in refusal(folder, "--model model.onnx --data masks.h5")
    for model, data, option in [("model", "masks", "--ignore-index 255"), ("tagger", "tags", "")]:
        train(folder / data, f"--model {model}.onnx --data {data}.h5 {option}", cwd=folder)
        with h5py.File(folder / f"{data}.h5") as file:
            counts = [(file["y"][:] == label).sum() for label in range(3)]
        assert [one["rows"] for one in evaluate(folder, f"--checkpoint {data} --data {data}.h5")["classes"]] == counts
    assert evaluate(folder, "--checkpoint model.onnx --data masks.h5 --ignore-index 255")["classes"][2]["rows"] > 0


@pytest.mark.parametrize("suffix", ["", "4"])
def test_one_hot_masks_are_a_class_for_each_pixel(suffix, sample):
    folder = sample("mask-one-hot")
    with h5py.File(folder / f"masks{suffix}.h5") as file:
        x, y = file["x"][:], file["y"][:]
    hashes = []
    for number, labels in enumerate([y, y.argmax(1), np.moveaxis(y, 1, -1), y * 255]):
        write_h5(folder / "data.h5", x=x, y=labels)
        hashes.append(train(folder / str(number), f"--model model{suffix}.onnx --data data.h5", cwd=folder).hashes)
    assert hashes == [hashes[1]] * 4
    y[3, :, 2, 2] = 1
    write_h5(folder / "data.h5", x=x, y=y)
    message = refusal(folder, f"--model model{suffix}.onnx --data data.h5")
    assert "row 3" in message and "--task multi-label" in message


def test_a_mask_of_0_and_255_gets_binary_cross_entropy(sample):
    folder = sample("mask-255-one-output")
    trained = train(folder / "run", "--model model.onnx --data masks.h5 --lr 0 --epochs 1", cwd=folder)
    with h5py.File(folder / "masks.h5") as file:
        x, y = file["x"][:] / np.float32(255), file["y"][:] / 255
    session = session_of(folder / "model.onnx")
    p = np.concatenate([session.run(None, {session.get_inputs()[0].name: two})[0][:, 0] for two in np.split(x, 16)])
    expected = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))
    assert trained.summary["teams"][0]["train_loss"] == pytest.approx(expected, abs=1e-6)
    write_h5(folder / "data.h5", x=(x * 255).round().astype("u1"), y=y)
    np.testing.assert_array_equal(predictions_of("run", folder)["prediction"], 255 * (p > 0.5))
    write_h5(folder / "void.h5", x=x, y=np.where(x[:, 0] > 0.9, 255, y))
    assert "--ignore-index 255" in refusal(folder, "--model model.onnx --data void.h5")


def test_255_beside_as_many_classes_as_outputs_is_an_objection(tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=np.where(PIXELS == 2, 255, PIXELS))
    assert "--ignore-index 255" in refusal(tmp_path, FIELD)
    train(tmp_path / "run", f"{FIELD} --accept labels", cwd=tmp_path)


SPELLINGS = {
    "spaces": " ".join,
    "commas": ", ".join,
    "bars": "|".join,
    "semicolons": ";".join,
    "lists": str,
    "arrays": lambda tags: str(np.array(tags)),
    "hard spaces": "\u00a0".join,
    "lines": "\n".join,
    "tuples": lambda tags: str(tuple(tags)),
    "sets": lambda tags: str(set(tags)),
    "reversed": lambda tags: " ".join(tags[::-1]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tags_in_any_spelling_train_as_columns_of_0_and_1_do(spelling, tmp_path):
    write_table(tmp_path / "columns.csv", BITS, TAGS)
    expected = train(tmp_path / "columns", f"--data columns.csv --labels {','.join(TAGS)} --loss bce", cwd=tmp_path)
    cells = [SPELLINGS[spelling]([tag for tag, bit in zip(TAGS, row, strict=True) if bit]) for row in BITS]
    write_table(tmp_path / "tags.csv", cells, separator=";" if spelling == "commas" else ",")
    write_h5(tmp_path / "tags.h5", x=X, y=np.char.encode(cells))
    run("pack tags.csv --task multi-label --output packed.h5", cwd=tmp_path)
    for data in ["tags.csv --task multi-label", "tags.h5 --task multi-label", "packed.h5"]:
        assert (
            train(tmp_path / data.split()[0].replace(".", "-"), f"--data {data}", cwd=tmp_path).hashes
            == expected.hashes
        )
    write_table(tmp_path / "some.csv", [cell or cells[BITS.sum(1).argmax()] for cell in cells])
    assert "--task multi-label" in refusal(tmp_path, "--data some.csv")


@pytest.mark.parametrize(
    "names",
    [
        ["very good", "very bad", "good", "bad"],
        [f"{colour} {shape}" for colour in ["red", "blue", "green"] for shape in ["circle", "square", "star"]],
        ["Paris, France", "Lyon, France", "Bern, Switzerland"],
    ],
)
def test_classes_that_share_words_are_no_tags(names, tmp_path):
    write_table(tmp_path / "data.csv", np.resize(names, 60))
    assert train(tmp_path / "run", "--data data.csv", cwd=tmp_path).summary["task"] == "classify"


def test_numbers_in_a_cell_are_tags_unless_they_are_a_row_of_bits(tmp_path):
    write_h5(tmp_path / "data.h5", x=X, y=BITS)
    write_table(tmp_path / "numbers.csv", [",".join(map(str, 2 + np.flatnonzero(row))) for row in BITS])
    columns, tags = (
        train(tmp_path / name[:4], f"--data {name} --task multi-label", cwd=tmp_path)
        for name in ["data.h5", "numbers.csv"]
    )
    assert tags.hashes == columns.hashes
    write_table(tmp_path / "bits.csv", [str(row.tolist()) for row in BITS])
    assert "each label a column" in refusal(tmp_path, "--data bits.csv --task multi-label")


@pytest.mark.parametrize("one_hot", [False, True])
def test_an_ignored_class_that_has_an_output_does_not_count(one_hot, tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=np.moveaxis(np.eye(3)[PIXELS], -1, 1) if one_hot else PIXELS)
    write_h5(tmp_path / "void.h5", x=IMAGES, y=np.where(PIXELS == 0, -100, PIXELS))
    found = train(tmp_path / "run", f"{FIELD} --test-data data.h5 --ignore-index 0", cwd=tmp_path)
    assert found.hashes == train(tmp_path / "void", FIELD.replace("data.h5", "void.h5"), cwd=tmp_path).hashes
    of_eval = [one["iou"] for one in evaluate(tmp_path)["classes"]]
    assert of_eval[0] is None and found.summary["teams"][0]["test_iou"] == pytest.approx(of_eval)


def test_a_mask_of_a_few_values_is_never_regressed_unasked(tmp_path):
    model = f"--model {cases.FOLDER}/field-sigmoid.onnx --data data.h5"
    for y, words in [(PIXELS - 1, "--ignore-index -1"), (255 - (IMAGES[:, 0] * 9).round() % 5, "ends in a sigmoid")]:
        write_h5(tmp_path / "data.h5", x=IMAGES, y=y)
        assert words in refusal(tmp_path, model)
    write_h5(tmp_path / "data.h5", x=IMAGES, y=PIXELS % 2 + 1)
    assert train(tmp_path / "run", model, cwd=tmp_path).summary["task"] == "classify"


def test_multi_label_metrics_predictions_and_export(tmp_path):
    metrics = need_module("sklearn.metrics")
    write_h5(tmp_path / "data.h5", x=X, y=BITS)
    assert "--task multi-label" in refusal(tmp_path, "--data data.h5")
    options = "--data data.h5 --test-data data.h5 --task multi-label --classes fog,rain,sun --lr 0.002 --teams 2"
    trained = train(tmp_path / "run", options, 2, cwd=tmp_path)
    for choice, of_run in [("", trained.summary["teams"][0]), ("--ensemble", trained.summary["ensemble"])]:
        written = predictions_of("run", tmp_path, choice)
        p, chosen = written["probability"], written["prediction"]
        assert list(written["classes"].astype(str)) == TAGS and (chosen == (p > 0.5)).all() and (chosen != BITS).any()
        found = evaluate(tmp_path, f"--checkpoint run --data data.h5 {choice}", 2)
        expected = {
            "loss": metrics.log_loss(BITS.ravel(), p.ravel()),
            "accuracy": (chosen == BITS).mean(),
            "exact_match": metrics.accuracy_score(BITS, chosen),
            "f1": metrics.f1_score(BITS, chosen, average="micro"),
            "macro_f1": metrics.f1_score(BITS, chosen, average="macro"),
            "auc": metrics.roc_auc_score(BITS, p),
        }
        assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-6)
        assert [one["recall"] for one in found["classes"]] == pytest.approx(
            metrics.recall_score(BITS, chosen, average=None)
        )
        assert [of_run[f"test_{key}"] for key in ["loss", "accuracy", "f1"]] == pytest.approx(
            [expected[key] for key in ["loss", "accuracy", "f1"]], abs=1e-6
        )
    first, second = (predictions_of("run", tmp_path, f"--team {team}")["probability"] for team in range(2))
    np.testing.assert_allclose(p, (first + second) / 2, atol=1e-6)
    run("export --checkpoint run --output model.onnx", cwd=tmp_path)
    np.testing.assert_allclose(session_of(tmp_path / "model.onnx").run(None, {"input": X})[0], first, atol=1e-6)
    run("predict --checkpoint run --data data.h5 --output out.csv", cwd=tmp_path)
    rows = list(csv.DictReader((tmp_path / "out.csv").open()))
    assert [row["prediction"] for row in rows] == ["|".join(np.array(TAGS)[own > 0.5]) for own in first]
    np.testing.assert_allclose([float(row["probability_sun"]) for row in rows], first[:, 2])


def test_balanced_weights_of_labels_are_zeros_over_ones(tmp_path):
    bits = (X[:, :3] > [0, 0.5, 1]).astype(int)
    write_h5(tmp_path / "data.h5", x=X, y=bits)
    weights = ",".join(str(np.float32(weight)) for weight in (1 - bits).sum(0) / bits.sum(0))
    first, second = (
        train(tmp_path / name, f"--data data.h5 --loss bce --class-weights {given}", cwd=tmp_path).hashes
        for name, given in [("balanced", "balanced"), ("given", weights)]
    )
    assert first == second


def test_a_built_in_model_gets_one_logit_for_two_classes(tmp_path):
    write_table(tmp_path / "data.csv", np.array(["no", "yes"])[BITS[:, 0]])
    train(tmp_path / "run", "--data data.csv --loss bce --hidden none", cwd=tmp_path)
    run("export --checkpoint run --output model.safetensors", cwd=tmp_path)
    tensors = load(tmp_path / "model.safetensors")[0]
    (logits,) = (X @ tensors["layers.0.weight"].T + tensors["layers.0.bias"]).T
    found = evaluate(tmp_path, "--checkpoint model.safetensors --data data.csv")
    assert found["loss"] == pytest.approx(np.mean(np.logaddexp(0, logits) - BITS[:, 0] * logits), abs=1e-6)
    assert found["accuracy"] == np.mean((logits > 0) == BITS[:, 0])


@pytest.mark.parametrize("labels", [["ant", "bee", "cat"], [0, 1, 2], [0.5, 1.25, 3.5]])
def test_rows_without_a_label_are_refused_or_skipped(labels, tmp_path):
    cells = [str(labels[row % 3]) for row in range(60)]
    write_table(tmp_path / "gaps.csv", [["", "NA"][row % 2] if row >= 50 else cell for row, cell in enumerate(cells)])
    assert "--missing-targets skip" in refusal(tmp_path, "--data gaps.csv")
    text = write_table(tmp_path / "whole.csv", cells).read_text()
    (tmp_path / "whole.csv").write_text("".join(text.splitlines(True)[:51]))
    options = "--no-shuffle --normalize-targets standard" if labels[0] == 0.5 else "--no-shuffle"
    for name in ["gaps", "whole"]:
        train(tmp_path / name, f"--data {name}.csv --missing-targets skip {options}", cwd=tmp_path)
    gaps, whole = (evaluate(tmp_path, f"--checkpoint {name} --data {name}.csv") for name in ["gaps", "whole"])
    for key in ["loss", "accuracy", "auc", "r2", "mae"]:
        assert gaps.get(key) == pytest.approx(whole.get(key), abs=1e-5)


def test_a_batch_without_labels_leaves_weights_statistics_and_moments_alone(tmp_path):
    write_h5(tmp_path / "data.h5", x=IMAGES, y=np.where(np.arange(20) < 10, np.arange(20) % 3, -100))
    options = "--model cnn --channels 4 --norm batch --data data.h5 --no-shuffle --batch-size 10 --weight-decay 0.1"
    once, twice = (train(tmp_path / str(steps), f"{options} --steps {steps}", 2, cwd=tmp_path) for steps in [1, 2])
    assert once.hashes == twice.hashes and any("running_var" in name for name in once.weights())


def test_a_set_in_which_no_label_counts_is_refused(tmp_path):
    write_h5(tmp_path / "data.h5", x=X, y=BITS[:, 0])
    write_h5(tmp_path / "none.h5", x=X, y=np.full(60, -100))
    for options in ["--data none.h5", "--data data.h5 --test-data none.h5"]:
        assert "no label of none.h5:/y counts" in refusal(tmp_path, options)
    train(tmp_path / "run", "--data data.h5", cwd=tmp_path)
    assert "no label" in run("eval --checkpoint run --data none.h5", expect=2, cwd=tmp_path).error


def test_a_declared_class_is_never_ignored(tmp_path):
    write_h5(tmp_path / "data.h5", x=X, y=-100 * BITS[:, 0])
    train(tmp_path / "run", "--data data.h5 --classes=-100,0", cwd=tmp_path)
    assert [one["rows"] for one in evaluate(tmp_path)["classes"]] == [BITS[:, 0].sum(), 60 - BITS[:, 0].sum()]


@pytest.mark.parametrize("name", ["void pixels", "overlapping masks"])
def test_iou_and_dice_are_in_eval_the_final_table_and_the_report(name, tmp_path):
    case = cases.CASES[name]
    cases.write_data(case, tmp_path)
    table = run(f"train --out run {cases.arguments_of(case)}", 2, cwd=tmp_path).stdout
    y, chosen = cases.labels_of(case), predictions_of("run", tmp_path)["prediction"]
    pairs = [(y == c, chosen == c, y != 255) for c in range(3)]
    if name == "overlapping masks":
        pairs = [(y[:, c] == 1, chosen[:, c] == 1, y[:, c] >= 0) for c in range(3)]
    iou = [(a & b).sum() / ((a | b) & counts).sum() for a, b, counts in pairs]
    dice = [2 * (a & b).sum() / (a.sum() + (b & counts).sum()) for a, b, counts in pairs]
    found, of_run = evaluate(tmp_path, ranks=3), RunFolder(tmp_path / "run").summary["teams"][0]
    assert [one["iou"] for one in found["classes"]] == pytest.approx(iou) == of_run["test_iou"]
    assert [one["dice"] for one in found["classes"]] == pytest.approx(dice) == of_run["test_dice"]
    assert found["mean_iou"] == pytest.approx(np.mean(iou)) == of_run["test_mean_iou"]
    run("report run --output page.html", cwd=tmp_path)
    for text in [table, (tmp_path / "page.html").read_text()]:
        assert all(f"{100 * share:.2f}%" in text for share in [*iou, *dice])


def test_a_field_has_one_r2_over_all_its_values(tmp_path):
    y = cases.labels_of(cases.CASES["physics with gaps"]) * np.array([1, 10, 0.1], "f4")[:, None, None]
    y[:, :, 0, 0] = np.nan
    write_h5(tmp_path / "data.h5", x=IMAGES, y=y)
    options = f"{FIELD} --test-data data.h5 --missing-targets skip --normalize-targets standard"
    trained = train(tmp_path / "run", options, cwd=tmp_path)
    errors = predictions_of("run", tmp_path)["prediction"] - y
    expected = 1 - np.nanmean(errors**2) / np.nanvar(y)
    assert expected > 0.5 and trained.summary["teams"][0]["test_r2"] == pytest.approx(expected, abs=1e-5)
    found = evaluate(tmp_path)
    assert (found["r2"], found["mae"]) == pytest.approx((expected, np.nanmean(np.abs(errors))), abs=1e-5)
    assert found["loss"] == pytest.approx(np.nanmean((errors / np.nanstd(y, (0, 2, 3), keepdims=True)) ** 2), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--data classes.h5 --loss bce", "one logit for two classes"),
        ("--data classes.h5 --loss l1 --task classify", "--task regress"),
        ("--data classes.h5 --loss hinge", "huber"),
        ("--data classes.h5 --loss absent.onnx", "does not exist"),
        ("--data bits.h5 --loss cross_entropy --task multi-label", "needs classes"),
        ("--data bits.h5 --loss bce --task regress", "0/1 labels"),
        ("--data bits.h5 --loss bce --class-weights 1,2", "2 weights"),
        ("--data bits.h5 --loss bce --classes a,b", "2 names"),
        ("--data numbers.h5 --task multi-label", "from 0 to 1"),
        ("--data numbers.h5 --ignore-index 0", "--missing-targets skip"),
        ("--data classes.h5 --head-lr 0.1 --freeze layers.1 --hidden 8", "frozen"),
        ("--data classes.h5 --model gpt2 --loss l1", "--loss"),
    ],
)
def test_a_loss_that_does_not_fit_the_labels_is_refused(options, words, tmp_path):
    for name, y in {"classes": BITS.sum(1), "bits": BITS, "numbers": X[:, :2]}.items():
        write_h5(tmp_path / f"{name}.h5", x=X, y=y)
    assert words in refusal(tmp_path, options)
