"""What a run does when it is given nothing but its data, and that a run keeps the defaults that it began with."""

import json
import shutil
import tomllib

import h5py
import numpy as np
import pytest
from harness import SAMPLES, RunFolder, make_rows, need_module, read_weights, run, train, write_h5, write_rows
from images import make_images
from test_export import export, load, save
from test_inference import evaluate
from texts import GPT2

X, Y = make_rows()


def by_default(out, arguments, ranks=None, **options):
    return train(out, arguments, ranks, defaults=True, **options)


def config_of(folder):
    return tomllib.loads((folder.path / "config.toml").read_text())


def scaling_of(folder):
    with h5py.File(folder.checkpoints[-1]) as file:
        return file["normalization/offset"][:], file["normalization/scale"][:]


@pytest.mark.parametrize(
    ("name", "options", "figure", "least"),
    [
        ("iris", "", "accuracy", 0.94),
        ("wine", "", "accuracy", 0.95),
        ("breast_cancer", "", "accuracy", 0.94),
        ("diabetes", "--task regress", "r2", 0.3),
    ],
)
def test_a_real_table_gives_a_good_model_and_the_table_shows_what_export_gives(name, options, figure, least, tmp_path):
    frame = getattr(need_module("sklearn.datasets"), f"load_{name}")(as_frame=True).frame
    parts = need_module("sklearn.model_selection").train_test_split(frame, test_size=0.25, random_state=0)
    for part, rows in zip(("train", "test"), parts, strict=True):
        rows.to_csv(tmp_path / f"{part}.csv", index=False)
    command = "train --data train.csv --test-data test.csv --labels target --out run"
    if options:
        assert options in run(command, expect=2, cwd=tmp_path, defaults=True).error
    table = run(f"{command} {options}", cwd=tmp_path, defaults=True).stdout
    export(tmp_path / "run", tmp_path / "model.safetensors")
    found = evaluate(f"--checkpoint {tmp_path}/model.safetensors --data {tmp_path}/test.csv")
    assert found[figure] >= least and "no better" not in table
    assert (f"{found[figure]:.2%}" if figure == "accuracy" else f"{found[figure]:.4f}") in table.splitlines()[1]


@pytest.mark.parametrize(
    ("ranks", "options", "expected"),
    [
        (None, "", {"steps": 10_000, "validation-fraction": 0.1, "patience": 10, "eval-every": "3"}),
        (None, "--batch-size 1", {"epochs": 5, "validation-fraction": 0, "patience": 0}),
        (None, "--validation-data {data}", {"steps": 10_000, "validation-fraction": 0}),
        (None, "--schedule cosine", {"steps": 1000, "validation-fraction": 0, "checkpoint-every": "600s"}),
        (2, "--sync diloco", {"steps": 1000, "outer-lr": 1, "outer-momentum": 0.5}),
    ],
)
def test_the_length_follows_the_data_and_the_same_command_finds_it_again(ranks, options, expected, tmp_path):
    data = write_h5(tmp_path / "noise.h5", x=X, y=np.roll(Y, 1))
    command = f"train --out {tmp_path}/run --data {data} --hidden 16 {options.format(data=data)}"
    run(command, ranks, defaults=True)
    config = config_of(RunFolder(tmp_path / "run"))
    assert {name: type(value)(config[name]) for name, value in expected.items()} == expected
    assert "has already finished" in run(command, ranks, defaults=True).stderr


def test_a_run_that_chose_its_length_can_be_lengthened(tmp_path):
    options = f"--data {write_h5(tmp_path / 'noise.h5', x=X, y=np.roll(Y, 1))}"
    steps = by_default(tmp_path / "run", options).summary["steps"]
    assert by_default(tmp_path / "run", f"{options} --patience 0 --steps {steps + 20}").summary["steps"] == steps + 20


@pytest.mark.parametrize("kind", ["floats", "flags", "pixels"])
def test_features_are_standardised_but_for_pixels(kind, tmp_path):
    x = {"floats": 100 * X + 7, "flags": (X > 0).astype("u1"), "pixels": (30 * X + 128).astype("u1")}[kind]
    offset, scale = scaling_of(
        by_default(tmp_path / "run", f"--data {write_h5(tmp_path / 'a.h5', x=x, y=Y)} --steps 1")
    )
    np.testing.assert_allclose(offset, 0 if kind == "pixels" else x.mean(0), rtol=1e-4)
    np.testing.assert_allclose(scale, 255 if kind == "pixels" else x.std(0), rtol=1e-4)


def test_one_hot_features_stay_0_and_1(tmp_path):
    rows = (f"{x[0] + 50},{'ab'[i % 50 == 0]},{y}\n" for i, (x, y) in enumerate(zip(X, Y, strict=True)))
    (tmp_path / "a.csv").write_text("size,kind,label\n" + "".join(rows))
    offset, scale = scaling_of(by_default(tmp_path / "run", f"--data {tmp_path}/a.csv --steps 1"))
    np.testing.assert_allclose([offset, scale], [[X[:, 0].mean() + 50, 0, 0], [X[:, 0].std(), 1, 1]], rtol=1e-4)


@pytest.mark.parametrize("start", ["first", "first.safetensors"])
def test_loaded_weights_keep_their_scalings_also_once_they_are_gone(start, tmp_path):
    first, second = (write_h5(tmp_path / f"{i}.h5", x=50 * X + i, y=1000 * X[:, 0] + 9 * i) for i in (0, 99))
    trained = by_default(tmp_path / "first", f"--data {first} --steps 30")
    export(trained.path, tmp_path / "first.safetensors")
    options = f"--data {second} --init-from {tmp_path / start} --lr 0"
    by_default(tmp_path / "second", f"{options} --steps 1")
    expected = evaluate(f"--checkpoint {trained.path} --data {first}")["rmse"]
    shutil.rmtree(trained.path), (tmp_path / "first.safetensors").unlink()
    tuned = by_default(tmp_path / "second", f"{options} --steps 2")
    assert evaluate(f"--checkpoint {tuned.path} --data {first}")["rmse"] == pytest.approx(expected, rel=1e-4)
    assert expected < 800


def test_weights_that_record_nothing_get_floats_and_targets_as_they_are(tmp_path):
    save(tmp_path / "start.safetensors", {"0.weight": np.eye(1, 12, dtype="f4"), "0.bias": np.zeros(1, "f4")})
    data = write_h5(tmp_path / "a.h5", x=5 * X, y=5 * X[:, 0])
    options = f"--data {data} --hidden none --init-from {tmp_path}/start.safetensors --lr 0 --steps 1"
    assert by_default(tmp_path / "run", options).metrics[0]["train_loss"] == 0


def test_a_timm_model_gets_its_own_normalisation_and_settings_for_fine_tuning(tmp_path):
    x, y = make_images(rows=6)
    mean, std = np.array([0.2, 0.4, 0.6]), np.array([0.5, 0.25, 0.125])
    pixels = write_h5(tmp_path / "pixels.h5", x=x, y=y)
    normalised = write_h5(tmp_path / "normalised.h5", x=(x / 255 - mean[:, None, None]) / std[:, None, None], y=y)
    weights = train(tmp_path / "first", f"--data {normalised} --model resnet18 --steps 1").weights()
    (tmp_path / "hub").mkdir()
    save(tmp_path / "hub/model.safetensors", weights)
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": list(mean), "std": list(std)}}
    (tmp_path / "hub/config.json").write_text(json.dumps(config))
    expected = pytest.approx(evaluate(f"--checkpoint {tmp_path}/first --data {normalised}")["loss"], rel=1e-4)
    for data in (pixels, normalised, write_h5(tmp_path / "unit.h5", x=x / 255, y=y)):
        assert evaluate(f"--checkpoint {tmp_path}/hub --data {data}")["loss"] == expected
    tuned = by_default(tmp_path / "tuned", f"--data {pixels} --model resnet18 --init-from {tmp_path}/hub")
    np.testing.assert_allclose(np.unique(scaling_of(tuned)[1]), 255 * std[::-1])
    assert config_of(tuned).items() >= {"lr": 3e-3, "schedule": "linear", "epochs": 5}.items()


def test_a_language_model_of_the_hub_is_tuned_gently(tmp_path):
    np.save(tmp_path / "tokens.npy", np.arange(200))
    train(tmp_path / "first", f"--data tokens.npy {GPT2} --steps 1", cwd=tmp_path)
    run("export --checkpoint first --output hub/", cwd=tmp_path)
    config = config_of(by_default(tmp_path / "tuned", "--data tokens.npy --model hub", cwd=tmp_path))
    assert config.items() >= {"optimizer": "adamw", "lr": 1e-4, "schedule": "linear", "epochs": 5}.items()


def test_every_user_of_a_run_takes_its_best_weights_unless_it_asks_for_the_last(tmp_path):
    data = write_h5(tmp_path / "noise.h5", x=X, y=np.roll(Y, 1))
    first = by_default(tmp_path / "run", f"--data {data}")
    for option, weights in {"": read_weights(first.path / "checkpoints/best.h5"), "--last": first.weights()}.items():
        np.testing.assert_equal(export(first.path, tmp_path / "a.safetensors", option)[0], weights)
        started = by_default(
            tmp_path / f"b{option}", f"--data {data} --init-from {first.path} {option} --lr 0 --steps 1"
        )
        np.testing.assert_equal(started.weights(), weights)
        students = [
            train(tmp_path / f"{name}{option}", f"--data {data} --teacher {teacher} {option}").hashes
            for name, teacher in {"c": first.path, "d": tmp_path / "a.safetensors"}.items()
        ]
        assert students[0] == students[1]
    assert first.summary["best_step"] < first.summary["steps"]


def test_of_an_unfinished_sync_run_they_take_the_merged_weights(data, tmp_path):
    folder = train(tmp_path / "run", f"--data {data} --sync average --sync-every 4 --steps 8 --checkpoint-every 6", 2)
    folder.checkpoints[-1].unlink()
    with h5py.File(folder.checkpoints[-1]) as file:
        merged = {name: values[:] for name, values in file["teams/0/sync/merged"].items()}
    assert "the merged weights" in run(f"export --checkpoint {folder.path} --output {tmp_path}/a.safetensors").stdout
    tensors, metadata = load(tmp_path / "a.safetensors")
    np.testing.assert_equal(tensors, merged)
    assert metadata["step"] == "4" and not np.array_equal(merged["layers.0.bias"], folder.weights()["layers.0.bias"])
    np.testing.assert_equal(export(folder.path, tmp_path / "b.safetensors", "--team 1")[0], folder.weights(1))
    np.testing.assert_equal(train(tmp_path / "c", f"--data {data} --init-from {folder.path} --lr 0").weights(), merged)


@pytest.mark.parametrize("has_test_set", [False, True])
@pytest.mark.parametrize(("labels", "baseline"), [(Y, "the commonest class"), (X[:, 0], "the mean")])
def test_a_run_that_has_learnt_nothing_says_so(labels, baseline, has_test_set, tmp_path):
    data = write_h5(tmp_path / "a.h5", x=np.ones_like(X), y=labels)
    options = f"--data {data} --lr 0 --steps 2" + f" --test-data {data}" * has_test_set
    assert f"no better than always predicting {baseline}" in run(f"train --out {tmp_path}/run {options}").stdout
    assert RunFolder(tmp_path / "run").summary["beats_constant"] is False


@pytest.mark.parametrize("through", ["its command", "its config"])
def test_a_run_of_the_last_release_keeps_the_defaults_of_that_release(through, tmp_path):
    work = shutil.copytree(SAMPLES / "defaults-1", tmp_path / "work")
    paths = "--data towns.csv --teacher teacher --out run"
    options = "--hidden 4 --sync diloco --sync-every 3" if through == "its command" else "--config run/config.toml"
    run(f"train {paths} {options} --epochs 12", 2, cwd=work, defaults=True)
    resumed, expected = RunFolder(work / "run"), read_weights(work / "after-12-epochs.h5")
    for name, values in resumed.weights().items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5)
    kept = {"outer-lr": 0.7, "outer-momentum": 0.9, "normalize": "auto", "encoding": "windows-1252", "last": True}
    assert config_of(resumed).items() >= kept.items()
    run(f"train {paths} {options} --epochs 13", 2, cwd=work, defaults=True)


def test_a_new_run_from_such_a_config_gets_its_arithmetic_but_not_its_leniency(data, tmp_path):
    options = f"--config {SAMPLES}/defaults-1/run/config.toml --data {data} --teacher {tmp_path}/teacher"
    train(tmp_path / "teacher", f"--data {data}")
    config = config_of(by_default(tmp_path / "run", options, 2))
    assert (config["outer-lr"], config["share-min-rows"], config["last"], "accept" in config) == (0.7, 10, False, False)


def test_a_config_has_every_option_that_has_a_value(tmp_path):
    config = config_of(train(tmp_path / "run", f"--data {write_rows(tmp_path / 'a.h5')}"))
    assert config.keys() >= {"model", "sync", "outer-lr", "betas", "decay", "missing", "augment", "normalize-targets"}
