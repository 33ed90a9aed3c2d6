"""Checkpoints, packed files and exports record the architecture, the task and a sample's shape."""

import json

import h5py
import numpy as np
import pytest
from data_forms import X, Y, refusal, result_of
from harness import need_module, run, train, write_h5

CUBES = X.reshape(-1, 2, 3, 2)
MODEL = {
    "model": "mlp",
    "hidden": "5,6",
    "activation": "gelu",
    "dropout": "0.25",
    "input_shape": [2, 3, 2],
    "outputs": 4,
}


@pytest.mark.parametrize("through_pack", [False, True])
def test_a_checkpoint_and_its_export_describe_each_teams_model(through_pack, tmp_path):
    data = write_h5(tmp_path / "cubes.h5", x=CUBES, y=Y)
    if through_pack:
        run(f"pack {data} --output {tmp_path}/packed.h5")
        data = tmp_path / "packed.h5"
    folder = train(tmp_path / "run", f"--data {data} --teams 2 --hidden 5,6 --activation gelu --dropout 0.25", 2)
    with h5py.File(folder.checkpoints[-1]) as file:
        assert json.loads(file.attrs["models"]) == [MODEL, MODEL]
        assert file.attrs["task"] == b"classify"
        assert json.loads(file.attrs["data_schema"])["sample_shape"] == [2, 3, 2]
    run(f"export --checkpoint {folder.path} --team 1 --output {tmp_path}/model.safetensors")
    with need_module("safetensors").safe_open(tmp_path / "model.safetensors", "np") as file:
        assert json.loads(file.metadata()["models"]) == [MODEL]


def test_a_checkpoint_tells_that_its_model_was_trained_on_bytes(tmp_path):
    pixels = (X * 20 + 128).astype("u1")
    folder = train(tmp_path / "run", f"--data {write_h5(tmp_path / 'bytes.h5', x=pixels, y=Y)} --steps 1")
    divided = write_h5(tmp_path / "divided.h5", x=pixels / 255, y=Y)
    assert "was trained on uint8" in run(f"eval --checkpoint {folder.path} --data {divided}", expect=2).error


def test_a_packed_file_records_its_task_and_train_follows_it(tmp_path):
    write_h5(tmp_path / "cubes.h5", x=CUBES, y=Y)
    run("pack cubes.h5 --task regress --output packed.h5", cwd=tmp_path)
    with h5py.File(tmp_path / "packed.h5") as file:
        assert (file.attrs["task"], file.attrs["sample_shape"]) == (b"regress", b"[2, 3, 2]")
        assert file["x"].shape == (200, 12)
    assert result_of(tmp_path, "--data packed.h5")[0] == result_of(tmp_path, "--data cubes.h5 --task regress")[0]


def test_a_packed_shape_that_does_not_fit_the_rows_is_refused(tmp_path):
    run(f"pack {write_h5(tmp_path / 'cubes.h5', x=CUBES, y=Y)} --output {tmp_path}/packed.h5")
    with h5py.File(tmp_path / "packed.h5", "a") as file:
        file.attrs["sample_shape"] = np.bytes_("[5, 5]")
    assert "12 features in each row, but its sample_shape is" in refusal(tmp_path, "--data packed.h5")
