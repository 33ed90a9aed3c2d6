"""--teacher and --unlabelled-data: what fits, and resuming. test_team_reference.py has the arithmetic."""

import shutil

import h5py
import numpy as np
import pytest
from data_forms import COLUMNS, NAMES, X, Y, csv_text, refusal, table
from harness import make_rows, run, train, write_h5, write_rows
from images import CNN, make_images, write_images
from numpy_model import distance, outputs, read_rows
from resuming import assert_resumes_to_the_same_bits, cut_back
from texts import GPT2, write_text

SMALL = "--hidden 8 --activation tanh --batch-size 24 --lr 0.01"


@pytest.fixture(scope="module")
def teacher(data, tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("teacher"), f"--data {data} {SMALL} --hidden 20 --normalize standard --steps 60"
    )


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    return write_h5(tmp_path_factory.mktemp("unlabelled") / "rows.h5", x=make_rows(rows=310, seed=5)[0])


def test_a_student_learns_from_unlabelled_rows_what_its_own_labels_cannot_teach(
    teacher, unlabelled, test_data, tmp_path
):
    options = f"--data {write_rows(tmp_path / 'few.h5', rows=16, seed=3)} --test-data {test_data} {SMALL} --steps 300"
    options += " --eval-every 999 --checkpoint-every 999"
    alone = train(tmp_path / "alone", options).summary["teams"][0]
    taught = train(tmp_path / "taught", f"{options} --teacher {teacher.path} --unlabelled-data {unlabelled}")
    assert taught.summary["teams"][0]["test_accuracy"] > alone["test_accuracy"] + 0.15
    assert (taught.summary["teams"][0]["samples"], taught.summary["teams"][0]["bytes_sent"]) == (alone["samples"], 0)


def test_a_folder_a_checkpoint_and_an_export_teach_alike(teacher, data, tmp_path):
    run(f"export --checkpoint {teacher.path} --output {tmp_path}/teacher.safetensors")
    forms = [teacher.path, teacher.checkpoints[-1], tmp_path / "teacher.safetensors"]
    options = f"--data {data} {SMALL} --steps 5"
    hashes = {train(tmp_path / str(n), f"{options} --teacher {form}").hashes[0] for n, form in enumerate(forms)}
    assert len(hashes) == 1 and train(tmp_path / "alone", options).hashes[0] not in hashes


def test_a_hugging_face_folder_teaches_as_the_run_that_it_came_from(tmp_path):
    options = f"--data {write_text(tmp_path / 'text.txt')} {GPT2} --steps 4"
    train(tmp_path / "teacher", f"{options} --width 24 --context 20")
    run("export --checkpoint teacher --output hub/", cwd=tmp_path)
    first, second = (train(tmp_path / f"by-{t}", f"{options} --teacher {tmp_path / t}") for t in ("teacher", "hub"))
    assert first.hashes == second.hashes and first.summary["teams"][0]["distill_loss"] > 0
    assert "Pass --vocabulary 256" in refusal(tmp_path, f"{options} --teacher hub --vocabulary 300")
    assert "context" in refusal(tmp_path, f"{options} --teacher hub --context 21")


def test_a_regression_is_taught_by_the_squared_difference(tmp_path):
    x, _ = make_rows()
    options = f"--data {write_h5(tmp_path / 'rows.h5', x=x, y=x[:, :2] * 2)} {SMALL} --batch-size 200"
    teacher = train(tmp_path / "teacher", f"{options} --steps 20 --seed 1")
    student = train(tmp_path / "student", f"{options} --steps 1 --optimizer sgd --lr 1e-9 --teacher {teacher.path}")
    expected = np.mean((outputs(student.weights(), x) - outputs(teacher.weights(), x)) ** 2)
    assert student.summary["teams"][0]["distill_loss"] == pytest.approx(expected, rel=1e-5)


def test_the_teacher_sees_the_augmented_rows_of_the_student(tmp_path):
    """With the teacher's own weights, the student differs from it on no row."""
    options = f"--data {write_images(tmp_path / 'images.h5')} {CNN} --norm group"
    teacher = train(tmp_path / "teacher", f"{options} --steps 30")
    x, _ = make_images(seed=1)
    options += f" --unlabelled-data {write_h5(tmp_path / 'more.h5', x=x)} --augment shift=3,flip --distill-loss mse"
    options += f" --teacher {teacher.path} --init-from {teacher.checkpoints[-1]} --steps 3 --optimizer sgd --lr 1e-12"
    assert train(tmp_path / "student", options, 2).summary["teams"][0]["distill_loss"] < 1e-9


def test_classes_and_columns_are_matched_by_name(tmp_path):
    """The student's enumeration has its classes in another order, and its table the columns."""
    (tmp_path / "teacher.csv").write_text(csv_text(table()))
    teacher = train(tmp_path / "teacher", f"--data {tmp_path}/teacher.csv {SMALL} --steps 200 --normalize standard")
    (tmp_path / "columns.csv").write_text(csv_text(table(X[:, ::-1], columns=(*COLUMNS[::-1], "label"))))
    backwards = h5py.enum_dtype({name: 3 - number for number, name in enumerate(NAMES.tolist())}, "i1")
    write_h5(tmp_path / "classes.h5", x=X, y=np.array(3 - Y, backwards))
    for name in ["columns.csv", "classes.h5"]:
        options = f"--data {name} --test-data {name} {SMALL} --steps 200 --distill-weight 1000 --teacher {teacher.path}"
        assert train(tmp_path / f"on-{name}", options, cwd=tmp_path).summary["teams"][0]["test_accuracy"] > 0.9


def test_a_teacher_that_does_not_fit_is_refused_with_the_reason(teacher, tmp_path):
    x, y = make_rows()
    for arrays, reason in [
        ({"x": x, "y": y + (np.arange(200) == 0) * 9}, "it lacks the data's classes"),
        ({"x": x, "y": y % 3}, "it also has the classes 3, which the training data lacks"),
        ({"x": x[:, :5], "y": y}, "it takes samples of the shape [12], but the data's are [5]"),
        ({"x": x, "y": x[:, :2]}, "its task is classify, but this run's is regress"),
    ]:
        error = refusal(tmp_path, f"--data {write_h5(tmp_path / 'rows.h5', **arrays)} --teacher {teacher.path}")
        assert f"--teacher {teacher.path} does not fit this run: {reason}" in error
    assert "--teacher absent does not exist" in refusal(tmp_path, "--data rows.h5 --teacher absent")


def test_unlabelled_rows_are_checked_and_need_someone_to_teach_them(teacher, data, tmp_path):
    options = f"--data {data} --unlabelled-data {write_h5(tmp_path / 'narrow.h5', x=np.ones((9, 5), 'f4'))}"
    assert "needs --teacher or --distill" in refusal(tmp_path, options)
    assert "narrow.h5" in refusal(tmp_path, f"{options} --teacher {teacher.path}")
    assert "A teacher runs in every step" in refusal(
        tmp_path, f"--data {data} --teacher {teacher.path} --distill-every 3"
    )


def test_unlabelled_images_must_have_the_axes_of_the_others_also_for_a_student_of_flat_rows(tmp_path):
    images = write_images(tmp_path / "images.h5")
    write_h5(tmp_path / "moved.h5", x=np.moveaxis(make_images()[0], 1, 3))
    train(tmp_path / "cnn", f"--data {images} {CNN} --steps 1")
    assert "the shape [10, 12, 3]" in refusal(tmp_path, f"--data {images} --teacher cnn --unlabelled-data moved.h5")


def test_a_teacher_of_another_target_or_without_effect_is_objected_to(tmp_path):
    (tmp_path / "rows.csv").write_text(csv_text(table()))
    options = "--data rows.csv --task regress --steps 2"
    train(tmp_path / "teacher", f"{options} --labels f0 --ignore f1,label", cwd=tmp_path)
    options += " --labels f1 --ignore f0,label --teacher teacher --distill-weight 0 --distill-burn-in 2"
    error = run(f"train --out run {options}", expect=2, cwd=tmp_path).error
    assert "the column" in error and "--distill-weight 0" in error
    assert "--distill-burn-in" in run(f"train --out run {options} --distill-weight 1", expect=2, cwd=tmp_path).error


def test_unlabelled_rows_give_the_same_bits_in_every_form(teacher, data, tmp_path):
    x, _ = read_rows(write_rows(tmp_path / "labelled.h5", rows=30_000, seed=2))
    np.save(tmp_path / "rows.npy", x)
    options = f"--data {data} {SMALL} --steps 12 --teacher {teacher.path} --unlabelled-data"
    forms = ["labelled.h5", "rows.npy", "rows.npy --data-memory 500kB"]
    assert (
        len({train(tmp_path / str(n), f"{options} {form}", cwd=tmp_path).hashes[0] for n, form in enumerate(forms)})
        == 1
    )


def test_a_resumed_run_has_the_bits_of_an_unbroken_one(teacher, unlabelled, data, tmp_path):
    options = f"--data {data} {SMALL} --dropout 0.2 --steps 17 --teacher {teacher.path} --unlabelled-data {unlabelled}"
    way = "--distill weights --distill-overlap --distill-every 5 --distill-burn-in 4"
    assert_resumes_to_the_same_bits(tmp_path / "run", f"{options} {way}", 4, [3, 11, 15])

    options += " --reproducible --checkpoint-every 11"
    folder = train(tmp_path / "moved", options)
    unbroken = folder.weights()
    cut_back(folder, 1)
    assert distance(train(folder.path, options, 3).weights(), unbroken) == 0


def test_a_teacher_may_move_but_neither_it_nor_the_unlabelled_rows_may_change(teacher, unlabelled, data, tmp_path):
    options = f"--data {data} {SMALL} --out {tmp_path}/run"
    run(f"train {options} --steps 3 --teacher {teacher.path} --unlabelled-data {unlabelled}")
    moved = shutil.copytree(teacher.path, tmp_path / "moved")
    options += f" --steps 6 --teacher {moved}"
    assert "--unlabelled-data" in run(f"train {options}", expect=2).error
    assert "have changed" in run(f"train {options} --unlabelled-data {data}", expect=2).error
    options += f" --unlabelled-data {unlabelled}"
    assert "Resuming" in run(f"train {options}").stderr
    run(f"train --config {moved}/config.toml --out {moved} --steps 61")
    error = run(f"train {options} --steps 9", 2, expect=2).error
    assert f"--teacher {moved} had the contents" in error
