"""eval, predict, export, report and fine-tuning with convolutional models."""

import json
import re
import shutil

import numpy as np
import pytest
from harness import SAMPLES, RunFolder, run, train, write_h5
from images import CNN, make_images, write_images
from numpy_model import distance
from test_export import export, load, save
from test_inference import evaluate, predict
from test_model_reference import EXPECTED, assert_matches_pytorch, folder  # noqa: F401

SAMPLE = SAMPLES / "convolutional-1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with train.h5, a run of two teams on it, and team 1's model.safetensors."""
    path = tmp_path_factory.mktemp("trained")
    data = write_images(path / "train.h5")
    train(path / "run", f"--data {data} --test-data {data} {CNN} --normalize standard --distill logit --epochs 3", 2)
    export(path / "run", path / "model.safetensors", "--team 1")
    return path


def test_eval_and_predict_agree_with_the_run_from_its_folder_and_from_its_export(trained, tmp_path):
    x, y = make_images()
    summary = RunFolder(trained / "run").summary
    data = f"--data {trained}/train.h5"
    ensemble = evaluate(f"--checkpoint {trained}/run --ensemble {data}", 3)
    assert ensemble["loss"] == pytest.approx(summary["ensemble"]["test_loss"], abs=1e-6)
    expected = predict(f"--checkpoint {trained}/run --team 1 {data}", tmp_path / "run.h5", 2)["probability"]
    assert -np.log(expected[np.arange(len(y)), y]).mean() == pytest.approx(summary["teams"][1]["test_loss"], abs=1e-5)
    flat = write_h5(tmp_path / "flat.h5", x=x.reshape(len(x), -1))
    exported = predict(f"--checkpoint {trained}/model.safetensors --data {flat}", tmp_path / "export.h5")
    np.testing.assert_array_equal(exported["probability"], expected)


def test_an_export_has_the_normalisation_of_each_channel(trained):
    tensors, metadata = load(trained / "model.safetensors")
    np.testing.assert_allclose(json.loads(metadata["channel_offset"]), make_images()[0].mean((0, 2, 3)), rtol=1e-6)
    assert json.loads(metadata["models"])[0]["layout"] == "CHW"
    assert tensors["norms.0.num_batches_tracked"] == 15


def test_images_with_their_axes_in_another_order_are_refused(trained, tmp_path):
    x, y = make_images()
    other = write_h5(tmp_path / "last.h5", x=x.transpose(0, 2, 3, 1), y=y)
    assert "takes [3, 10, 12]" in run(f"eval --checkpoint {trained}/run --data {other}", expect=2).error


def test_the_report_shows_the_models_options(trained, tmp_path):
    run(f"report {trained}/run --output {tmp_path}/report.html")
    page = (tmp_path / "report.html").read_text()
    assert "cnn" in page and "channels" in page


def test_fine_tuning_for_other_classes_starts_only_the_last_layer_afresh(trained, tmp_path):
    x, y = make_images()
    options = f"--data {write_h5(tmp_path / 'two.h5', x=x, y=y % 2)} {CNN} --normalize standard --lr 0 --steps 1"
    fresh = train(tmp_path / "fresh", options).weights()
    result = run(f"train --out {tmp_path}/tuned {options} --init-from {trained}/model.safetensors")
    assert "layers.1.weight and layers.1.bias start afresh" in result.stderr and result.lines("warning") == []
    source = load(trained / "model.safetensors")[0]
    for name, values in RunFolder(tmp_path / "tuned").weights().items():
        if "running" not in name:
            np.testing.assert_array_equal(values, (fresh if name.startswith("layers.1.") else source)[name])


def test_a_backbone_without_its_last_layer_gets_a_new_one(trained, tmp_path):
    tensors = {
        name: values for name, values in load(trained / "model.safetensors")[0].items() if "layers.1" not in name
    }
    options = f"--data {trained}/train.h5 {CNN} --lr 0 --steps 1 --init-from {save(tmp_path / 'backbone', tensors)}"
    weights = train(tmp_path / "run", options).weights()
    np.testing.assert_array_equal(weights["layers.0.weight"], tensors["layers.0.weight"])
    assert weights["layers.1.weight"].all()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--kernel 5", "convs.0.weight has the shape [4, 3, 3, 3], but this model needs [4, 3, 5, 5]"),
        ("--norm none", 'lacks convs.0.bias and convs.1.bias, and also has "norms.0.weight"'),
    ],
)
def test_weights_of_another_model_are_refused(options, words, trained, tmp_path):
    arguments = f"--data train.h5 {CNN} {options} --init-from model.safetensors"
    assert words in run(f"train --out {tmp_path}/run {arguments}", expect=2, cwd=trained).error
    assert not (tmp_path / "run").exists()


def name_in_transformers(name):
    for pattern, replacement in {
        r"^fc": "classifier.1",
        r"^(conv|bn)1": r"resnet.embedder.embedder.\1",
        r"^layer(\d)": lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers",
        r"downsample\.0": "shortcut.conv",
        r"downsample\.1": "shortcut.bn",
        r"(conv|bn)(\d)": lambda found: f"layer.{int(found[2]) - 1}.{found[1]}",
        r"\.conv\.": ".convolution.",
        r"\.bn\.": ".normalization.",
    }.items():
        name = re.sub(pattern, replacement, name)
    return name


def test_a_resnet_of_transformers_is_read_as_it_is_saved(folder):  # noqa: F811
    tensors = export(assert_matches_pytorch("resnet18", folder, 1).path, folder / "export")[0]
    (folder / "hub").mkdir()
    save(folder / "hub/model.safetensors", {name_in_transformers(name): values for name, values in tensors.items()})
    config = {"model_type": "resnet", "layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    (folder / "hub/config.json").write_text(json.dumps(config))
    result = evaluate(f"--checkpoint {folder}/hub --data {folder}/data.h5")
    assert result["loss"] == pytest.approx(EXPECTED["resnet18"]["teams"][0]["test_loss"], abs=1e-4)
    tuned = train(folder / "tuned", f"--model {folder}/hub --data {folder}/data.h5 --optimizer sgd --lr 0 --steps 1")
    np.testing.assert_array_equal(
        tuned.weights()["layer4.0.downsample.0.weight"], tensors["layer4.0.downsample.0.weight"]
    )


def test_a_resnets_state_dict_in_a_hub_folder_predicts_and_is_fine_tuned(folder):  # noqa: F811
    ours = assert_matches_pytorch("resnet18", folder, 1)
    (folder / "hub").mkdir()
    # As DistributedDataParallel names them, and with no metadata.
    tensors = export(ours.path, folder / "export")[0]
    save(folder / "hub/model.safetensors", {f"module.{name}": values for name, values in tensors.items()})
    result = evaluate(f"--checkpoint {folder}/hub --data {folder}/data.h5")
    assert result["loss"] == pytest.approx(EXPECTED["resnet18"]["teams"][0]["test_loss"], abs=1e-4)

    x, y = make_images(rows=4)
    for data, words in {
        write_h5(folder / "cube.h5", x=x.reshape(4, 6, 10, 6), y=y): "does not say which axis is the channels",
        write_h5(folder / "named.h5", x=x, y=y.astype("S1")): "has no names for its classes",
        write_h5(folder / "grey.h5", x=x[:, 0], y=y): "These weights take samples of 3 channels",
    }.items():
        assert words in run(f"eval --checkpoint {folder}/hub --data {data}", expect=2).error
    options = f"--data {write_h5(folder / 'two.h5', x=x, y=y % 2)} --model resnet18 --optimizer sgd --lr 0 --steps 1"
    tuned = train(folder / "tuned", f"{options} --init-from {folder}/hub").weights()
    assert tuned["fc.weight"].shape == (2, 512)
    np.testing.assert_array_equal(tuned["layer4.1.conv2.weight"], tensors["layer4.1.conv2.weight"])


def test_the_stored_run_and_export_still_open_and_the_run_resumes(tmp_path):
    stored = RunFolder(shutil.copytree(SAMPLE / "run", tmp_path / "run"))
    data = SAMPLE / "train.h5"
    for model in (stored.path, SAMPLE / "model.safetensors"):
        loss = evaluate(f"--checkpoint {model} --data {data}")["loss"]
        assert loss == pytest.approx(stored.summary["teams"][0]["test_loss"], abs=1e-5)
    options = (
        f"--data {data} {CNN} --normalize standard --augment shift=1,flip --optimizer sgd --momentum 0.9 --steps 8"
    )
    assert "Resum" in run(f"train --out {stored.path} {options}", 2).stderr
    assert distance(stored.weights(), train(tmp_path / "unbroken", options).weights()) < 1e-5
