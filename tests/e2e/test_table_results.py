"""AUC, R², the commonest class, validation sets, the best checkpoint's figures, and ids in predictions."""

import csv
import json
import re

import h5py
import numpy as np
import pytest
from data_forms import refusal
from harness import make_rows, need_module, run, train, write_h5, write_rows
from resuming import assert_resumes_to_the_same_bits
from table_cases import TRAINING, make_columns, write_csv
from test_onnx_export import predictions_of


def evaluated(folder, options="", ranks=None):
    return json.loads(run(f"eval --checkpoint run --data data.h5 --json {options}", ranks, cwd=folder).stdout)


# The last has more probabilities than a rank keeps.
@pytest.mark.parametrize(("rows", "classes"), [(1500, 2), (1500, 5), (30_000, 80)])
def test_auc_is_that_of_scikit_learn_on_any_number_of_ranks(rows, classes, tmp_path):
    x, y = make_rows(rows, classes=classes)
    y[:classes] = np.arange(classes)
    write_h5(tmp_path / "data.h5", x=np.sign(x[:, :4]), y=y)  # Rows repeat, so there are ties.
    folder = train(tmp_path / "run", f"--data data.h5 --test-data data.h5 --task classify {TRAINING}", cwd=tmp_path)
    scores = predictions_of("run", tmp_path)["probability"]
    auc = need_module("sklearn.metrics").roc_auc_score
    expected = auc(y, scores[:, 1]) if classes == 2 else auc(y, scores, multi_class="ovr")
    one, three = (evaluated(tmp_path, ranks=ranks) for ranks in (1, 3))
    assert one["auc"] == three["auc"] == pytest.approx(expected, abs=1e-12)
    assert one["majority_share"] == folder.summary["test_majority_share"] == np.bincount(y).max() / rows


def test_rows_of_one_class_have_no_auc(tmp_path):
    train(tmp_path / "run", f"--data {write_rows(tmp_path / 'train.h5')} {TRAINING}")
    write_h5(tmp_path / "data.h5", x=make_rows()[0], y=np.ones(200, int))
    assert evaluated(tmp_path)["auc"] is None


@pytest.mark.parametrize("scaling", ["none", "standard"])
def test_a_regression_shows_r2_and_its_errors_in_the_units_of_the_data(scaling, tmp_path):
    x, _ = make_rows()
    y = x[:, :2] * [30, 0.5] + [100, 0]
    write_h5(tmp_path / "data.h5", x=x, y=y)
    options = f"--data data.h5 --test-data data.h5 --validation-data data.h5 --normalize-targets {scaling} --teams 2"
    result = run(f"train --out run {options} {TRAINING}", 2, cwd=tmp_path)
    summary, found = json.loads((tmp_path / "run/summary.json").read_text()), evaluated(tmp_path)
    predictions = predictions_of("run", tmp_path)["prediction"]
    expected = need_module("sklearn.metrics").r2_score(y, predictions)
    team = summary["teams"][0]
    assert [found["r2"], team["test_r2"], team["validation_r2"]] == pytest.approx([expected] * 3, rel=1e-4, abs=1e-5)
    assert summary["ensemble"]["test_r2"] == pytest.approx(evaluated(tmp_path, "--ensemble")["r2"], rel=1e-4, abs=1e-5)
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean((predictions - y) ** 2)), rel=1e-5)
    assert found["mae"] == pytest.approx(np.abs(predictions - y).mean(), rel=1e-5)
    assert found["loss"] == pytest.approx(team["test_loss"]) and "test R2" in result.stdout + result.stderr


def overfitting_parts():
    (x, y), (x_val, y_val), (x_test, y_test) = (make_rows(rows=rows, seed=rows) for rows in (30, 50, 70))
    y[::3] = y[::3][::-1]
    return {"x_train": x, "y_train": y, "x_val": x_val, "y_val": y_val, "x_test": x_test, "y_test": y_test}


OVERFIT = "--hidden 64 --lr 0.03 --epochs 40 --checkpoint-every 99"


@pytest.mark.parametrize("evaluators", [0, 1])
def test_results_give_the_test_figures_of_the_best_checkpoint(evaluators, tmp_path):
    write_h5(tmp_path / "data.h5", **overfitting_parts())
    options = f"--data data.h5 --patience 3 {OVERFIT} --evaluators {evaluators}"
    result = run(f"train --out run {options}", 1 + evaluators, cwd=tmp_path)
    summary, best = json.loads((tmp_path / "run/summary.json").read_text()), evaluated(tmp_path, "--best")
    team = summary["teams"][0]
    assert summary["stopped_early"] and summary["best_step"] == best["step"] < summary["steps"]
    assert (team["best_test_loss"], team["best_test_accuracy"]) == pytest.approx((best["loss"], best["accuracy"]))
    assert team["best_test_loss"] != pytest.approx(team["test_loss"])
    assert re.search(rf"\n0 +\S+ +{best['loss']:#.4g}", result.stdout)
    run("report run --output report.html", cwd=tmp_path)
    assert f"{best['loss']:#.4g}" in (tmp_path / "report.html").read_text().split("the best in validation")[1]
    for command in ("eval --data data.h5", "predict --data data.h5 --output a.csv", "export --output a.safetensors"):
        for option, step in {"": best["step"], "--last": summary["steps"]}.items():
            assert json.loads(run(f"{command} --checkpoint run {option} --json", cwd=tmp_path).stdout)["step"] == step


def test_a_validation_set_serves_alike_wherever_it_lies(tmp_path):
    parts = overfitting_parts()
    write_h5(tmp_path / "all.h5", **parts)
    np.savez(tmp_path / "all.npz", **parts)
    (tmp_path / "folder").mkdir()
    for part in ("train", "val"):
        write_h5(tmp_path / f"folder/{part}.h5", x=parts[f"x_{part}"], y=parts[f"y_{part}"])
    run("pack all.h5 --output packed.h5", cwd=tmp_path)
    forms = [f"{data} --patience 99" for data in ("all.h5", "all.npz", "folder", "packed.h5")]
    forms += [f"folder/train.h5 --validation-data {data}" for data in ("folder/val.h5", "all.h5", "packed.h5")]
    forms += ["folder/train.h5 --validation-data folder/val.h5 --data-memory 3kB"]
    runs = [train(tmp_path / str(n), f"--data {form} {TRAINING}", cwd=tmp_path) for n, form in enumerate(forms)]
    expected = json.loads(run("eval --checkpoint 0 --data folder/val.h5 --json", cwd=tmp_path).stdout)["loss"]
    assert [each.summary["teams"][0]["validation_loss"] for each in runs] == pytest.approx([expected] * len(forms))
    assert "x_val, which is not used" in run(f"train --out unused --data all.h5 {TRAINING}", cwd=tmp_path).stderr
    assert "Keep one" in refusal(tmp_path, "--data all.h5 --validation-data all.h5 --validation-fraction 0.2")


def test_a_run_keeps_its_validation_set_when_it_resumes(tmp_path):
    write_h5(tmp_path / "all.h5", **overfitting_parts())
    options = f"--data all.h5 {TRAINING} --distill weights"
    assert_resumes_to_the_same_bits(tmp_path / "run", f"{options} --patience 9", 2, [3], cwd=tmp_path)
    assert "validation_loss" in train(tmp_path / "run", f"{options} --steps 10", 2, cwd=tmp_path).summary["teams"][0]
    other = f"train --out run {options} --steps 12 --validation-data {write_rows(tmp_path / 'other.h5')}"
    assert "the validation set" in run(other, 2, 2, cwd=tmp_path).error


def test_early_stopping_that_ends_on_a_new_best_says_so(data, tmp_path):
    options = f"--data {data} --validation-fraction 0.2 --patience 1 --eval-every 1 --batch-size 4 --epochs 9 --json"
    results = [run(f"train --out {tmp_path / str(seed)} {options} --lr 0.03 --seed {seed}") for seed in range(6)]
    ends_on_best = [(found := json.loads(each.stdout))["best_step"] == found["steps"] for each in results]
    assert any(ends_on_best) and ["is the best so far" in each.stderr for each in results] == ends_on_best


@pytest.mark.parametrize("form", ["rows.csv", "rows.h5", "packed.h5"])
def test_predictions_keep_their_ids(form, tmp_path):
    rows = 1300
    kept = {
        "id": np.arange(rows) + 2**60,
        "code": np.resize(["007", "a, b", "-1"], rows),
        "age": make_columns(rows)["age"],
    }
    columns = kept | {"label": make_columns(rows)["label"]}
    write_csv(tmp_path / "rows.csv", columns)
    write_h5(tmp_path / "rows.h5", **columns | {"code": kept["code"].astype("S")})
    run("pack rows.csv --ignore id,code --keep-columns id,code,age --output packed.h5", cwd=tmp_path)
    train(tmp_path / "run", f"--data rows.csv --ignore id,code {TRAINING}", cwd=tmp_path)
    predict = f"predict --checkpoint run --data {form} --keep-columns"
    for output in ("out.csv", "out.h5"):
        run(f"{predict} id,code,age --output {output}", 3, cwd=tmp_path)
    with (tmp_path / "out.csv").open() as file:
        lines = list(csv.DictReader(file))
    with h5py.File(tmp_path / "out.h5") as file:
        assert [int(line["prediction"]) for line in lines] == list(file["prediction"])
        for name, values in kept.items():
            assert np.array_equal(file[name].asstr()[:] if name == "code" else file[name][:], values)
            assert [values.dtype.type(line[name]) for line in lines] == list(values)
    assert "nowhere" in run(f"{predict} nowhere --output out.csv", expect=2, cwd=tmp_path).error


def test_progress_fits_into_80_columns_and_axis_labels_into_their_charts(tmp_path):
    x, _ = make_rows()
    write_h5(tmp_path / "data.h5", x=x, y=x[:, 0].astype("f8") * 1e5 + 3e7)
    result = run("train --out run --data data.h5 --test-data data.h5 --validation-fraction 0.1", cwd=tmp_path)
    progress = result.stderr[result.stderr.index("epoch 1 ") :].splitlines()
    assert len(progress) > 5 and max(map(len, progress)) < 80
    run("report run --output report.html", cwd=tmp_path)
    labels = re.findall(r"<text x='([\d.]+)'[^>]*text-anchor='end'>([^<]+)", (tmp_path / "report.html").read_text())
    assert max(len(text) for _, text in labels) > 7 and all(float(end) >= 7 * len(text) for end, text in labels)
