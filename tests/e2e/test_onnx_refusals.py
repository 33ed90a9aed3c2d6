"""ONNX files that cannot be trained, or not as their author would expect."""

import json
import os
import shutil
import zipfile

import numpy as np
import onnx_cases as cases
import pytest
from data_forms import refusal
from harness import run, write_h5, write_rows
from onnx_text import write_model
from test_onnx_training import SHORT, prepare


def warnings_of(folder, options):
    return run(f"train --out run {options}", cwd=folder).lines("warning: ")


@pytest.mark.parametrize("ranks", [None, 3])
def test_one_error_lists_every_unsupported_operator_with_its_nodes(ranks, tmp_path):
    cases.write_data(cases.CASES["encoder"], tmp_path)
    write_model(tmp_path / "own.onnx", (5,), "a = Atanh (x) b = Hardmax (a) y = Atanh (b)", {})
    for model, listed in [
        (cases.FOLDER / "recurrent.onnx", ['LSTM at node "/lstm/LSTM"']),
        ("own.onnx", ['Atanh at nodes "a" and "y"', 'Hardmax at node "b"']),
    ]:
        error = run(f"train --out run --model {model} {SHORT}", ranks, 2, cwd=tmp_path).error
        assert all(words in error for words in listed)
    assert not (tmp_path / "run").exists()


def test_a_model_that_mixes_its_samples_is_refused(tmp_path):
    cases.write_data(cases.CASES["encoder"], tmp_path)
    error = refusal(tmp_path, f"--model {cases.FOLDER}/centred.onnx {SHORT}")
    assert "ReduceMean at node" in error and "samples" in error


@pytest.mark.parametrize("name", ["folded", "folded-legacy"])
def test_folded_batch_norms_bring_the_export_line_that_keeps_them(name, tmp_path):
    cases.write_data(cases.CASES["volume"], tmp_path)
    error = refusal(tmp_path, f"--model {cases.FOLDER / name}.onnx {SHORT}")
    assert "batch norms were folded" in error and "optimize=False" in error


@pytest.mark.parametrize("name", ["volume", "mobilenet", "encoder", "unet-13"])
def test_a_file_that_kept_everything_brings_no_warning(name, tmp_path):
    assert warnings_of(tmp_path, prepare(name, tmp_path)) == []


def test_the_older_exporter_leaves_open_what_is_a_buffer(tmp_path):
    error = refusal(tmp_path, prepare("encoder-14", tmp_path))
    assert "token and positions" in error and "--freeze" in error


def test_batch_norms_in_evaluation_mode_are_named(tmp_path):
    error = refusal(tmp_path, prepare("fine-tuned", tmp_path))
    assert "evaluation mode" in error and "--freeze '*.running_mean'" in error


def test_teams_that_cannot_differ_are_named(tmp_path):
    result = run(f"train --out run {prepare('query', tmp_path)} --distill logit", 2, cwd=tmp_path)
    assert "only dropout can make them differ" in result.lines("warning: ")[0]


def test_a_single_logit_serves_no_three_classes(tmp_path):
    options = f"{cases.FOLDER}/one-logit.onnx --data {write_rows(tmp_path / 'data.h5', classes=3)}"
    assert "0, 1 and 2, but the model has 1 output" in refusal(tmp_path, f"--model {options}")


@pytest.mark.parametrize(("labels", "classes"), [([0, 1, 3], [0, 1, 2, 3]), ([-7, 0, 1, 2], [-7, 0, 1, 2])])
def test_labels_that_are_not_the_numbers_of_all_outputs_are_named(labels, classes, tmp_path):
    options = prepare("encoder", tmp_path)
    write_h5(tmp_path / "data.h5", x=cases.rows_of(cases.CASES["encoder"])[0], y=np.resize(labels, cases.ROWS))
    (warning,) = warnings_of(tmp_path, options)
    assert f"labels {labels[0]}, " in warning
    found = json.loads(run("eval --checkpoint run --data data.h5 --json", cwd=tmp_path).stdout)
    assert [each["class"] for each in found["classes"]] == classes
    assert "would overwrite" in run("export --checkpoint run --output encoder.onnx", expect=2, cwd=tmp_path).error


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", "")


def replace_with(make):
    def change(path):
        path.unlink()
        make(path)

    return change


def move_data_up(path):
    """The new name is as long as the old one, so the file stays valid."""
    name = b"../moved-up.data"
    shutil.move(f"{path}.data", path.parent / name.decode())
    path.write_bytes(path.read_bytes().replace(b"volume.onnx.data", name))


def link_data(path):
    os.symlink(shutil.move(f"{path}.data", path.parent.parent / "elsewhere.data"), f"{path}.data")


DAMAGE = {
    "missing": (os.unlink, "does not exist"),
    "empty": (lambda path: path.write_bytes(b""), "damaged, cut short"),
    "cut": (lambda path: os.truncate(path, 2000), "damaged, cut short"),
    "oversized": (lambda path: os.truncate(path, 5 << 30), "at most 2 GB"),
    "torch.save": (write_zip, "torch.onnx.export"),
    "git-lfs": (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    "folder": (replace_with(os.mkdir), "not a regular file"),
    "pipe": (replace_with(os.mkfifo), "not a regular file"),
    "no-data": (lambda path: os.unlink(f"{path}.data"), '"volume.onnx.data", which is missing'),
    "cut-data": (lambda path: os.truncate(f"{path}.data", 1000), "does not hold the tensor"),
    "data-elsewhere": (move_data_up, "only in a file beside the model"),
    "data-linked": (link_data, "only in a file beside the model"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_refused_by_every_command(kind, tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    options = prepare("volume", folder)
    damage, reason = DAMAGE[kind]
    damage(folder / "volume.onnx")
    assert reason in refusal(folder, options)
    for error in (
        refusal(folder, f"{SHORT} --teacher volume.onnx"),
        run("predict --checkpoint volume.onnx --data data.h5 --output out.h5", expect=2, cwd=folder).error,
    ):
        assert "volume.onnx" in error and (reason in error or kind in ("missing", "folder", "pipe"))


def test_a_weight_that_is_not_finite_is_named(tmp_path):
    options = prepare("volume", tmp_path)
    data = tmp_path / "volume.onnx.data"
    data.write_bytes(np.full(data.stat().st_size // 4, np.nan, "f4").tobytes())
    error = refusal(tmp_path, options)
    assert "volume.onnx" in error and "weight" in error


@pytest.mark.parametrize(
    ("name", "change", "options", "reason"),
    [
        (
            "unet",
            lambda x, y: (x[..., :8], y),
            "",
            "takes samples of the shape [2, 8, 12], but the data's are [2, 8, 8]",
        ),
        ("unet", lambda x, y: (x, y[:, :4]), "", "labels of the shape [4, 12], but the model gives [3, 8, 12]"),
        ("unet", lambda x, y: (x, y % 2 + 5), "", "2 classes at each of [8, 12] positions"),
        ("unet", lambda x, y: (x, y), "--teams 2 --team 1:model=cnn", "gives one for each sample"),
        ("encoder", lambda x, y: (x, y % 3 + 5), "", "gives outputs of the shape [4], but the labels need 3"),
        ("encoder", lambda x, y: (x.transpose(0, 2, 1), y), "", "the data's are [5, 6]"),
        ("encoder", lambda x, y: (x, y), "--hidden 8", "--hidden"),
        ("volume", lambda x, y: (x, y[:, :2]), "", "the labels need 2 outputs"),
        ("volume", lambda x, y: (x, y), "--reproducible", "GroupNorm"),
        ("tokens", lambda x, y: (x + 1, y), "", "holds 11, but the model takes whole numbers from 0 to 10"),
        ("tokens", lambda x, y: (x / 2, y), "", "the model takes whole numbers"),
        ("tokens", lambda x, y: (x, y), "--normalize standard", "cannot use --normalize standard"),
    ],
)
def test_data_or_options_that_do_not_fit_are_refused(name, change, options, reason, tmp_path):
    options = f"{prepare(name, tmp_path)} {options}"
    x, y = change(*cases.rows_of(cases.CASES[name]))
    write_h5(tmp_path / "data.h5", x=x, y=y)
    assert reason in run(f"train --out run {options}", 2, 2, cwd=tmp_path).error
    assert not (tmp_path / "run").exists()
