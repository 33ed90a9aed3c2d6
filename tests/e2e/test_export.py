"""Weights leave as safetensors, and come back from them."""

import json
import shutil
import struct

import numpy as np
import pytest
from harness import SAMPLES, make_rows, need_module, read_weights, run, train, write_h5
from numpy_model import as_bfloat16, distance, random_model
from resuming import contents, flip_data

SAMPLE = SAMPLES / "format-1"
UNTRAINED = "--hidden 8 --lr 0 --steps 1"


def save_bfloat16(path, tensors):
    """numpy lacks the type, so its bits are saved as integers and renamed."""
    bits = {name: (values.astype("f4").view("u4") >> 16).astype("u2") for name, values in tensors.items()}
    content = save(path, bits).read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    header = content[8:end].replace(b'"U16"', b'"BF16"')
    path.write_bytes(struct.pack("<Q", len(header)) + header + content[end:])


def load(path):
    with need_module("safetensors").safe_open(path, "np") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118


def save(path, tensors, **options):
    need_module("safetensors.numpy").save_file(tensors, path, **options)
    return path


def export(source, path, options="", ranks=None):
    told = json.loads(run(f"export --checkpoint {source} --output {path} {options} --json", ranks).stdout)
    return *load(path), told


def test_a_released_checkpoint_is_exported_whole(tmp_path):
    checkpoint = SAMPLE / "run" / "checkpoints" / "checkpoint-000000.h5"
    weights, metadata, told = export(SAMPLE / "run", tmp_path / "model.safetensors", "--team 1 --last", ranks=2)
    assert distance(weights, read_weights(checkpoint, 1)) == 0
    assert told["parameters"] == sum(tensor.size for tensor in weights.values())
    assert (told["checkpoint"], told["step"], told["team"]) == (str(checkpoint), 10, 1)
    assert json.loads(metadata["widths"]) == [weights["layers.0.weight"].shape[1], 8, len(weights["layers.1.bias"])]
    assert (metadata["activation"], metadata["task"], metadata["step"]) == ("tanh", "classify", "10")

    best, _, _ = export(SAMPLE / "run", tmp_path / "model.safetensors", "--best")
    assert distance(best, read_weights(checkpoint.with_name("best.h5"))) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


def test_a_released_export_starts_every_team_without_a_warning(tmp_path):
    exported = SAMPLES / "results-1" / "model.safetensors"
    options = f"--data {SAMPLE}/train.h5 --normalize standard --validation-fraction 0.125 --activation tanh"
    result = run(f"train --out {tmp_path} {options} {UNTRAINED} --teams 2 --init-from {exported}", 2)
    assert result.lines("warning: ") == []
    for team in (0, 1):
        assert distance(read_weights(tmp_path / "checkpoints" / "best.h5", team), load(exported)[0]) == 0


def test_an_export_of_other_inputs_classes_and_activation_is_objected_to(data, tmp_path):
    x, y = make_rows()
    shifted = write_h5(tmp_path / "shifted.h5", x=x, y=y + 1)
    source = train(tmp_path / "source", f"--data {shifted} {UNTRAINED} --normalize standard --activation gelu --seed 7")
    export(source.path, tmp_path / "model")
    for start in (tmp_path / "model", source.path):
        options = f"--data {data} {UNTRAINED} --init-from {start}"
        for given, words in {"": "another normalisation", "--normalize standard": "another activation"}.items():
            assert words in run(f"train --out {tmp_path}/run {options} {given}", expect=2).error
        weights = train(tmp_path / "run", f"{options} --accept other-inputs").weights()
        is_kept = {name: np.array_equal(values, source.weights()[name]) for name, values in weights.items()}
        assert is_kept["layers.0.weight"] and not is_kept[max(is_kept)], "the last layer was for other classes"
        shutil.rmtree(tmp_path / "run")


@pytest.mark.parametrize("kind", ["f2", "f8", "bf16"])
def test_a_sequential_with_gaps_in_its_numbers_is_read(kind, data, tmp_path):
    model = random_model(1, (12, 5, 6, 5, 6, 4))
    model = {name: as_bfloat16(values) if kind == "bf16" else values.astype(kind) for name, values in model.items()}
    # Linear, ReLU, Dropout, Linear, ...: "12" sorts before "3" as text.
    tensors = {f"{3 * int(name.split('.')[1])}.{name.split('.')[2]}": values for name, values in model.items()}
    del tensors["6.bias"]
    model["layers.2.bias"] *= 0
    path = tmp_path / "sequential.safetensors"
    (save_bfloat16 if kind == "bf16" else save)(path, tensors)
    folder = train(tmp_path / "run", f"--data {data} {UNTRAINED} --hidden 5,6,5,6 --init-from {path}")
    assert distance(folder.weights(), {name: values.astype("f4") for name, values in model.items()}) == 0


def test_weights_that_do_not_fit_are_refused(data, tmp_path):
    model = random_model(0)
    sound = save(tmp_path / "sound", model).read_bytes()
    save(tmp_path / "deep", random_model(0, (12, 7, 3, 4)))
    save(tmp_path / "wide", random_model(0, (13, 8, 4)))
    save(tmp_path / "huge", {**model, "layers.1.bias": np.full(4, 1e300)})
    (tmp_path / "cut").write_bytes(sound[:-1])
    (tmp_path / "empty.safetensors").touch()
    shutil.make_archive(tmp_path / "pickle", "zip", tmp_path, "sound")
    for name, words in {
        "deep": "Pass --hidden 7,3.",
        "wide": "[13, 8, 4], but this run's are [12, 8, 4]",
        "huge": "too large for float32",
        "cut": "cut is not a valid safetensors file",
        "empty.safetensors": "only 0 bytes",
        "pickle.zip": "save_file(model.state_dict()",
        "gone": "gone",
    }.items():
        assert (
            words in run(f"train --out run --data {data} {UNTRAINED} --init-from {name}", expect=2, cwd=tmp_path).error
        )
    assert not (tmp_path / "run").exists()


def test_export_refuses_bad_requests_and_damage(tmp_path):
    shutil.copytree(SAMPLE / "run", tmp_path / "run")
    flip_data(tmp_path / "run/checkpoints/best.h5", "teams/0/model/layers.0.weight")
    before = contents(tmp_path)
    for arguments, (code, words) in {
        "--output m": (2, "--checkpoint is missing"),
        "--checkpoint run": (2, "--output is missing"),
        "--checkpoint gone --output m": (2, "gone"),
        "--checkpoint run --last --output m --team 2": (2, "holds 2 teams"),
        "--checkpoint run --output m --team=-1": (2, "whole number"),
        "--checkpoint run --last --output run/checkpoints/a": (2, "among the checkpoints"),
        "--checkpoint run --last --output run/config.toml": (2, "would overwrite"),
        "--checkpoint run --output m": (3, "checksum. For the newest weights, pass --last"),
    }.items():
        assert words in run(f"export {arguments}", expect=code, cwd=tmp_path).error
    assert contents(tmp_path) == before
