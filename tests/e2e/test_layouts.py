"""What a sample's axes mean: found, given or asked for. And what is refused before anything is written."""

import struct

import numpy as np
import pytest
from data_forms import csv_text, refusal, result_of, table
from harness import run, write_h5
from images import CNN, make_images

X, Y = make_images()


def test_the_same_images_train_alike_in_every_form(tmp_path):
    write_h5(tmp_path / "first.h5", x=X, y=Y)
    write_h5(tmp_path / "last.h5", x=X.transpose(0, 2, 3, 1), y=Y)
    write_h5(tmp_path / "flat.h5", x=X.reshape(len(X), -1), y=Y)
    np.savez(tmp_path / "first.npz", x=np.asfortranarray(X), y=Y)
    columns = [*(f"p{i}" for i in range(360)), "label"]
    (tmp_path / "flat.csv").write_text(csv_text(table(X.reshape(len(X), -1), Y, columns)))
    run("pack last.h5 --output packed.h5", cwd=tmp_path)
    options = f"{CNN} --normalize none --augment shift=2,flip"
    expected, log = result_of(tmp_path, f"{options} --data first.h5")
    assert "samples of [3, 10, 12], layout CHW" in log
    for data in [
        "last.h5",
        "packed.h5",
        "first.npz",
        "flat.h5 --input-shape 3,10,12",
        "flat.csv --input-shape 3,10,12 --layout chw",
    ]:
        assert result_of(tmp_path, f"{options} --data {data}")[0] == expected, data


def test_idx_files_keep_their_shape(tmp_path):
    (tmp_path / "idx").mkdir()
    (tmp_path / "idx/train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 90, 10, 12) + X[:, 0].tobytes())
    (tmp_path / "idx/train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 90) + bytes(Y.tolist()))
    write_h5(tmp_path / "grey.h5", x=X[:, :1], y=Y)
    result, log = result_of(tmp_path, f"{CNN} --data idx")
    assert "samples of [10, 12], layout HW" in log
    assert result == result_of(tmp_path, f"{CNN} --data grey.h5")[0]


def test_files_of_one_set_must_have_their_axes_in_one_order(tmp_path):
    write_h5(tmp_path / "whole.h5", x=X, y=Y)
    write_h5(tmp_path / "part-1.h5", x=X[:40].reshape(40, -1), y=Y[:40])
    write_h5(tmp_path / "part-2.h5", x=X[40:], y=Y[40:])
    assert result_of(tmp_path, f"{CNN} --data part-*")[0] == result_of(tmp_path, f"{CNN} --data whole.h5")[0]
    write_h5(tmp_path / "part-3.h5", x=X.transpose(0, 2, 3, 1), y=Y)
    conflict = "part-3.h5:/x has samples of the shape [10, 12, 3], but an earlier file of part-* has [3, 10, 12]"
    assert conflict in refusal(tmp_path, f"{CNN} --data part-* --input-shape 3,10,12")
    assert conflict in run("eval --checkpoint run-0 --data part-*", expect=2, cwd=tmp_path).error
    assert conflict in refusal(tmp_path, "--data part-*")


def test_a_runs_config_serves_data_of_another_shape_and_is_still_checked(tmp_path):
    write_h5(tmp_path / "first.h5", x=X, y=Y)
    write_h5(tmp_path / "smaller.h5", x=X[..., :8].transpose(0, 2, 3, 1), y=Y)
    result_of(tmp_path, f"{CNN} --data first.h5")
    assert "[10, 8, 3], layout HWC" in result_of(tmp_path, "--config run-0/config.toml --data smaller.h5")[1]
    (tmp_path / "odd.toml").write_text('model = "resnet18"\nhidden = 64')
    assert "does not use --hidden" in refusal(tmp_path, "--config odd.toml --data first.h5 --augment flip")


def test_flat_rows_that_could_be_square_images_get_a_note(tmp_path):
    write_h5(tmp_path / "flat.h5", x=X[:, 0, :, :10].reshape(-1, 100), y=Y)
    assert "pass --input-shape 10,10" in result_of(tmp_path, f"{CNN} --data flat.h5")[1]
    assert "--input-shape" not in result_of(tmp_path, f"{CNN} --data flat.h5 --layout L")[1]


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ((3, 10, 12), "--model cnn --channels 4,4,4,4", "too small for 4 poolings by 2"),
        ((3, 120), "--model cnn", "If it is a signal with channels (CL or LC), say so with --layout"),
        ((6, 10, 6), "--model cnn", "not clear which axis is the channels, if any. Pass --layout CHW, HWC or DHW."),
        ((3, 40, 3), "--model cnn", "not clear which axis is the channels"),
        ((2, 3, 2, 5, 6), "--model cnn", "at most three spatial axes"),
        ((3, 10, 12), "--model cnn --layout CL", "--layout is CL, but"),
        ((360,), "--model cnn --input-shape 28,28", "must multiply to 360"),
        ((3, 10, 12), "--model cnn --input-shape 10,12,3", "cannot move axes"),
        ((10, 12, 3), "--model cnn --test-data first.h5", "with their axes in one order"),
        ((360,), "--model resnet18", "Give flat rows their shape with --input-shape"),
        ((3, 10, 12), "--model cnn --augment shift=10", "only 10 long"),
        ((3, 10, 12), "--model cnn --channels 1e6,1e6", "needs about"),
        ((3, 10, 12), "--model cnn --reproducible", "Drop --reproducible, or pass --norm group."),
        ((3, 10, 12), "--model resnet18 --batch-size 4 --accumulate 4", "a single value of each channel"),
        ((3, 10, 12), "--model resnet18 --hidden 8", "does not use --hidden, which is for mlp and cnn"),
        ((3, 10, 12), "--channels 8", "--model mlp does not use --channels"),
        ((3, 10, 12), "--layout CHW", "does not use --layout without --augment"),
    ],
)
def test_what_cannot_be_trained_is_refused(shape, options, words, tmp_path):
    write_h5(tmp_path / "first.h5", x=X, y=Y)
    write_h5(tmp_path / "data.h5", x=X.reshape(-1, *shape), y=Y)
    assert words in refusal(tmp_path, f"--data data.h5 {options}")
