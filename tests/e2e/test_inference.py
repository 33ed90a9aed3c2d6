"""`eval` and `predict` against numpy, on any number of ranks."""

import csv
import json
import shutil
import signal

import h5py
import numpy as np
import pytest
from harness import MPIRUN, SAMPLES, Launch, RunFolder, make_rows, need_module, read_weights, run, train, write_h5
from numpy_model import class_losses, outputs, probabilities, read_rows
from resuming import contents, flip_data
from test_failing_disks import FULL, disk  # noqa: F401
from test_gpu_logic import MOCK_GPU

SAMPLE = SAMPLES / "format-1"
LABELS = np.array([-3, 0, 7, 2**40])
MODEL = "--hidden 8 --activation tanh --lr 0.02 --batch-size 50 --normalize standard"
SMALLEST_STRETCH = "--data-memory 1MB"


def evaluate(arguments, ranks=None):
    return json.loads(run(f"eval {arguments} --json", ranks).stdout)


def predict(arguments, output, ranks=None):
    told = json.loads(run(f"predict {arguments} --output {output} --json", ranks).stdout)
    if output.suffix == ".csv":
        with output.open(newline="", encoding="utf-8") as file:
            rows = list(csv.reader(file))
        assert told["rows"] == len(rows) - 1
        return rows
    with h5py.File(output) as file:
        return {name: values[:] for name, values in file.items()}


def normalized(checkpoint, x):
    with h5py.File(checkpoint) as file:
        return (x - file["normalization/offset"][:]) / file["normalization/scale"][:]


def ensemble(checkpoint, x, teams=(0, 1), answer=probabilities):
    return np.mean([answer(read_weights(checkpoint, team), normalized(checkpoint, x)) for team in teams], 0)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """Two teams, with 9,000 test rows: several rounds of unequal shares. The last class is not among them."""
    folder = tmp_path_factory.mktemp("classifier")
    x, y = make_rows()
    write_h5(folder / "train.h5", x=3 * x + 1, y=LABELS[y])
    x, y = make_rows(9000, seed=2)
    write_h5(folder / "test.h5", x=3 * x + 1, y=LABELS[np.minimum(y, 2)])
    write_h5(folder / "new.h5", x=3 * x + 1)
    options = f"--data {folder}/train.h5 --test-data {folder}/test.h5 --teams 2 --validation-fraction 0.2"
    train(folder / "run", f"{options} {MODEL}", 2)
    return folder


@pytest.mark.parametrize(("choice", "teams"), [("--team 1", [1]), ("--ensemble", [0, 1])])
def test_eval_of_a_classifier(choice, teams, classifier):
    folder = RunFolder(classifier / "run")
    x, labels = read_rows(classifier / "test.h5")
    p, y = ensemble(folder.checkpoints[-1], x, teams), np.searchsorted(LABELS, labels)
    matrix = np.zeros((4, 4), int)
    np.add.at(matrix, (y, p.argmax(1)), 1)

    arguments = f"--checkpoint {folder.path} --data {classifier}/test.h5 {choice}"
    told = evaluate(arguments)
    assert told == evaluate(f"{arguments} {SMALLEST_STRETCH}", 3)
    assert told["rows"] == 9000
    assert told["loss"] == pytest.approx(class_losses(p, y).mean(), rel=1e-5)
    assert told["confusion_matrix"] == matrix.tolist()
    assert [entry["class"] for entry in told["classes"]] == LABELS.tolist()
    assert [entry["precision"] for entry in told["classes"]] == list(matrix.diagonal() / matrix.sum(0))
    assert [entry["recall"] for entry in told["classes"]] == [*matrix.diagonal()[:3] / matrix.sum(1)[:3], None]
    in_training = folder.summary["teams"][1] if teams == [1] else folder.summary["ensemble"]
    assert (told["loss"], told["accuracy"]) == (in_training["test_loss"], in_training["test_accuracy"])

    text = run(f"eval {arguments}").stdout
    assert f"accuracy {told['accuracy']:.2%}" in text
    assert [line.split()[1:] for line in text.splitlines()[-4:]] == matrix.astype(str).tolist()


def test_predictions_keep_their_order_and_bits_on_any_ranks_in_both_formats(classifier, tmp_path):
    arguments = f"--checkpoint {classifier}/run --data {classifier}/new.h5 --ensemble"
    alone = predict(arguments, tmp_path / "alone.h5")
    expected = ensemble(RunFolder(classifier / "run").checkpoints[-1], read_rows(classifier / "test.h5")[0])
    np.testing.assert_allclose(alone["probability"], expected, atol=2e-6)
    assert alone["prediction"].tolist() == LABELS[expected.argmax(1)].tolist()
    assert alone["classes"].tolist() == LABELS.tolist()

    shared = predict(f"{arguments} {SMALLEST_STRETCH}", tmp_path / "shared.h5", 4)
    assert all(np.array_equal(alone[name], shared[name]) for name in alone)
    header, *rows = predict(f"{arguments} {SMALLEST_STRETCH}", tmp_path / "shared.csv", 3)
    assert header == ["prediction", *(f"probability_{label}" for label in LABELS)]
    assert [int(row[0]) for row in rows] == alone["prediction"].tolist()
    assert np.array_equal(np.array([row[1:] for row in rows], "f4"), alone["probability"])
    assert len(list(tmp_path.iterdir())) == 3


def test_an_exported_model_of_a_released_run_gives_our_predictions(tmp_path):
    arguments = f"--checkpoint {SAMPLE}/run --best --team 1"
    run(f"export {arguments} --output {tmp_path}/model.safetensors")
    with need_module("safetensors").safe_open(tmp_path / "model.safetensors", "np") as file:
        model, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
    offset, scale, classes = (
        json.loads(metadata[key]) for key in ("normalization_offset", "normalization_scale", "classes")
    )
    x, y = read_rows(SAMPLE / "train.h5")
    expected = probabilities(model, (x - offset) / scale)

    # More ranks than blocks of rows.
    ours = predict(f"{arguments} --data {SAMPLE}/train.h5", tmp_path / "ours.h5", 2)
    np.testing.assert_allclose(ours["probability"], expected, atol=2e-6)
    assert ours["prediction"].astype(str).tolist() == [classes[i] for i in expected.argmax(1)]
    told = evaluate(f"{arguments} --data {SAMPLE}/train.h5")
    assert told["accuracy"] == np.mean(ours["prediction"] == y)
    assert told["checkpoint"].endswith("best.h5")


@pytest.mark.parametrize("width", [1, 3])
def test_a_regression(width, tmp_path):
    x, _ = make_rows(1700)
    y = (x[:, :width] * [1, 5, 0][:width] + 1000.5).astype("f4")  # The third never varies.
    data = write_h5(tmp_path / "data.h5", inputs=x, decoy=x * 0, wanted=y)
    options = f"--data {data} --features inputs --labels wanted {MODEL} --task regress --lr 2 --teams 2"
    folder = train(tmp_path / "run", options, 2)
    expected = ensemble(folder.checkpoints[-1], x, answer=outputs)
    arguments = f"--checkpoint {folder.path} --data {data} --ensemble"
    ours = predict(arguments, tmp_path / "ours.h5")
    assert list(ours) == ["prediction"]
    np.testing.assert_allclose(ours["prediction"], expected.squeeze(), rtol=1e-5)
    header, *rows = predict(arguments, tmp_path / "ours.csv")
    assert header == (["prediction"] if width == 1 else ["prediction_0", "prediction_1", "prediction_2"])
    assert np.array_equal(np.array(rows, "f4").squeeze(), ours["prediction"])

    told = evaluate(arguments)
    assert told == evaluate(arguments, 3)
    errors = np.array(rows, "f4").astype("f8") - y
    r2 = 1 - (errors[:, :2] ** 2).mean(0) / y[:, :2].astype("f8").var(0)
    assert told["accuracy"] is None
    assert told["loss"] == pytest.approx((errors**2).mean(), rel=1e-6)
    assert [told["rmse"], told["mae"], told["r2"]] == pytest.approx(
        [np.sqrt((errors**2).mean()), np.abs(errors).mean(), r2.mean()], rel=1e-9
    )
    assert [entry["r2"] for entry in told["outputs"]] == pytest.approx([*r2, None][:width], rel=1e-9)


def write_csv(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def test_class_names_stay_text_and_columns_are_matched_by_name(tmp_path):
    cells = {"=1+1": "'=1+1", "-x": "'-x", "@a": "'@a", "'q": "''q", "007": "'007", 'é,"b"': 'é,"b"', "a;+1": "a;'+1"}
    names = sorted(cells, key=str.encode)
    y = np.arange(140) % len(names)
    x, columns = np.eye(len(names))[y], [f"f{i}" for i in range(len(names))]
    labels = [names[i] for i in y]
    data = write_csv(tmp_path / "train.csv", [*columns, "kind"], [[*row, n] for row, n in zip(x, labels, strict=True)])
    folder = train(tmp_path / "run", f"--data {data} --labels kind {MODEL} --epochs 40 --checkpoint-every 1000")
    told = evaluate(f"--checkpoint {folder.path} --data {data}")
    assert (told["accuracy"], [entry["class"] for entry in told["classes"]]) == (1, names)

    rows = [[f"row{i}", *row[::-1], "note"] for i, row in enumerate(x)]
    new = write_csv(tmp_path / "new.csv", ["id", *columns[::-1], "remark"], rows)
    arguments = f"--checkpoint {folder.path} --data {new} --ignore id --ignore remark"
    assert [name.decode() for name in predict(arguments, tmp_path / "ours.h5", 2)["prediction"]] == labels
    assert [row[0] for row in predict(arguments, tmp_path / "ours.csv")[1:]] == [cells[name] for name in labels]
    assert '\n"\'007",' in (tmp_path / "ours.csv").read_text()
    run(f"export --checkpoint {folder.path} --output {tmp_path}/model")
    with need_module("safetensors").safe_open(tmp_path / "model", "np") as file:
        assert (json.loads(file.metadata()["classes"]), json.loads(file.metadata()["columns"])) == (names, columns)


def test_several_ignores_add_up_in_training_and_after_it(tmp_path):
    x, y = make_rows(features=4)
    data = write_csv(tmp_path / "train.csv", ["a", "b", "c", "d", "label"], np.column_stack([x, y]))
    folder = train(tmp_path / "run", f"--data {data} --ignore a --ignore c {MODEL}")
    ours = predict(f"--checkpoint {folder.path} --data {data}", tmp_path / "ours.h5")
    np.testing.assert_allclose(ours["probability"], ensemble(folder.checkpoints[-1], x[:, [1, 3]], [0]), atol=2e-6)


def test_very_many_classes_give_the_confusions_that_occur(tmp_path):
    data = write_h5(tmp_path / "data.h5", x=make_rows(1200)[0], y=np.arange(1200))
    train(tmp_path / "run", f"--data {data} --hidden none --steps 1 --task classify")
    arguments = f"--checkpoint {tmp_path}/run --data {data}"
    chosen = predict(arguments, tmp_path / "ours.h5")["prediction"]
    told = evaluate(arguments)
    assert told["confusion_matrix"] is None
    assert told["confusion_entries"] == [[row, chosen[row], 1] for row in range(1200)]


def test_data_larger_than_memory_is_streamed(tmp_path):
    width, rows = 2000, 100_000
    x = np.random.default_rng(0).normal(size=(20, width)).astype("f4")
    train(tmp_path / "run", f"--data {write_h5(tmp_path / 'small.h5', x=x, y=np.arange(20) % 2)} --hidden none")
    with h5py.File(tmp_path / "large.h5", "w") as file:  # 800 MB, most of it a hole.
        file.create_dataset("x", (rows, width), "f4")[-20:] = x
    arguments = f"predict --checkpoint {tmp_path}/run --data {tmp_path}/large.h5 --output {tmp_path}/ours.h5"
    with Launch(arguments) as job:
        peaks = []
        job.wait_until(lambda: peaks.append(peak_megabytes(job.process.pid)) or job.process.poll() is not None)
        job.finish()
    assert 0 < max(peaks) < 400
    with h5py.File(tmp_path / "ours.h5") as file:
        expected = probabilities(RunFolder(tmp_path / "run").weights(), x)
        np.testing.assert_allclose(file["probability"][-20:], expected, atol=1e-5)


def peak_megabytes(pid):
    with open(f"/proc/{pid}/status") as status:
        return max([int(line.split()[1]) / 1000 for line in status if line.startswith("VmHWM")], default=0)


def test_a_damaged_checkpoint_is_passed_over(classifier, tmp_path):
    folder = RunFolder(shutil.copytree(classifier / "run", tmp_path / "run"))
    flip_data(folder.checkpoints[-1], "teams/0/model/layers.0.weight")
    result = run(f"eval --checkpoint file://{folder.path} --last --data {classifier}/train.h5 --json", 2)
    assert json.loads(result.stdout)["checkpoint"].endswith(str(folder.checkpoints[-2]))
    assert len(result.lines("warning: ")) == 1


def test_bad_requests_and_rows_are_refused_once_and_leave_nothing(classifier, tmp_path):
    x, y = read_rows(classifier / "test.h5")
    shutil.copytree(classifier / "run", tmp_path / "run")
    shutil.copy(classifier / "new.h5", tmp_path)
    write_h5(tmp_path / "narrow.h5", x=x[:, 1:], y=y)
    write_h5(tmp_path / "unknown.h5", x=x, y=np.where(np.arange(len(y)) < 8000, y, 99))
    write_h5(tmp_path / "nan.h5", x=np.where(np.arange(len(y))[:, None] < 7000, x, np.nan))
    write_h5(tmp_path / "plain.h5", x=x * 0 + 1, y=np.arange(len(y)) + 0.5)
    write_h5(tmp_path / "vast.h5", x=np.full_like(x[:5], 3e38))
    train(tmp_path / "linear", "--data plain.h5 --hidden none --steps 2 --lr 1", cwd=tmp_path)
    (tmp_path / "old.h5").write_text("from yesterday")
    before = contents(tmp_path)
    for arguments, ranks, code, words in [
        ("eval", 2, 2, "--data is missing"),
        ("eval --data new.h5", None, 2, "new.h5"),
        ("eval --data narrow.h5", None, 2, "11 features"),
        ("eval --data unknown.h5", 3, 2, "row 8000"),
        ("eval --data new.h5 --team 2", None, 2, "holds 2 teams"),
        ("eval --data new.h5 --team 0 --ensemble", None, 2, "Keep one"),
        ("eval --data new.h5 --checkpoint linear --best", None, 2, "--validation-fraction"),
        ("predict --data new.h5", None, 2, "--output is missing"),
        ("predict --data new.h5 --output ./new.h5", None, 2, "would overwrite"),
        ("predict --data new.h5 --output run/checkpoints/best.h5", None, 2, "would overwrite"),
        ("predict --data new.h5 --output p.npy", None, 2, "HDF5 or CSV"),
        ("predict --data nan.h5 --output old.h5", 3, 2, "row 7000"),
        ("predict --data nan.h5 --output p.csv", None, 2, "row 7000"),
        ("predict --data vast.h5 --output p.csv --checkpoint linear", None, 5, "row 0"),
    ]:
        command, _, rest = arguments.partition(" ")
        assert words in run(f"{command} --checkpoint run {rest}", ranks, expect=code, cwd=tmp_path).error, arguments
    assert contents(tmp_path) == before


def test_a_run_folder_is_safe_from_outputs_and_wrong_files_are_bad_input(data, tmp_path):
    folder = train(tmp_path / "run", f"--data {data} --steps 2")
    command = f"predict --data {data} --checkpoint"
    planted = f"{folder.path}/checkpoints/checkpoint-000009.h5"
    assert "among the checkpoints" in run(f"{command} {folder.path} --output {planted}", expect=2).error
    (folder.path / "summary.json").unlink()
    export = f"export --checkpoint {folder.path} --output {folder.path}/summary.json"
    assert "would overwrite" in run(export, expect=2).error
    assert len(folder.checkpoints) == 1 and not (folder.path / "summary.json").exists()
    output = f"--output {tmp_path}/answers.h5"
    assert "Give the folder" in run(f"{command} {folder.checkpoints[0]} --best {output}", expect=2).error
    assert "Give a valid checkpoint" in run(f"{command} {data} {output}", expect=2).error


def test_a_full_disk_leaves_the_old_output(classifier, disk):  # noqa: F811
    disk.out.mkdir()
    for name in ("p.h5", "p.csv", "model", "page"):
        (disk.out / name).write_text("from yesterday")
    before = contents(disk.out)
    rows = f"predict --checkpoint {classifier}/run --data {classifier}/new.h5"
    for command, name, ranks, room, lacks in [
        (rows, "p.h5", 2, 40960, ""),
        (rows, "p.h5", None, 40960, "fallocate"),
        (rows, "p.csv", 2, 40960, ""),
        (f"export --checkpoint {classifier}/run", "model", None, 0, ""),
        (f"report {classifier}/run", "page", None, 0, ""),
    ]:
        disk.fill(leave=room)
        error = run(
            f"{command} --output {disk.out}/{name}", ranks, expect=3, fault="disk", env={"DISK_LACKS": lacks}
        ).error
        assert FULL in error and str(disk.out) in error and "codistill-tmp" not in error
        assert contents(disk.out) == before


@pytest.mark.parametrize(("fault", "cause"), [("garble", "reads back differently"), ("fail", "Input/output error")])
def test_predictions_that_a_disk_spoils_never_appear(fault, cause, classifier, tmp_path):
    arguments = f"predict --checkpoint {classifier}/run --data {classifier}/new.h5 --output {tmp_path}/answers.h5"
    settings = {"DISK_FAULT": f"{fault} write .answers", "DISK_RANK": "1"}
    assert cause in run(arguments, 2, expect=3, fault="disk", env=settings).error
    assert contents(tmp_path) == {}


def test_a_terminated_predict_leaves_nothing(classifier, tmp_path):
    (tmp_path / "gate").touch()
    arguments = f"predict --checkpoint {classifier}/run --data {classifier}/new.h5 --output {tmp_path}/out/answers.h5"
    settings = {"DISK_FAULT": "hold sync .answers", "DISK_GATE": f"{tmp_path}/gate"}
    with Launch(arguments, fault="disk", env=settings) as job:
        job.wait_until((tmp_path / "gate.reached").exists)
        assert len(contents(tmp_path / "out")) == 1
        job.process.terminate()
        job.finish(expect=-signal.SIGTERM)
    assert contents(tmp_path / "out") == {}


def test_nodes_without_a_shared_folder_can_write_csv_but_not_hdf5(classifier, tmp_path):
    for node in ("node0", "node1"):
        (tmp_path / node).mkdir()
    own_disks = {"prefix": [MPIRUN, "-n", "2", "sh", "-c", 'cd "node$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh"]}
    arguments = f"predict --checkpoint {classifier}/run --data {classifier}/new.h5"
    error = run(f"{arguments} --output p.h5", expect=2, cwd=tmp_path, **own_disks).error
    assert "rank 1" in error and "every node shares" in error
    run(f"{arguments} --output p.csv", cwd=tmp_path, **own_disks)
    assert {path.name: content.count(b"\n") for path, content in contents(tmp_path).items()} == {"p.csv": 9001}


@pytest.mark.skipif(not MOCK_GPU["executable"].exists(), reason="needs a CPU build, the CUDA toolkit and NCCL")
def test_the_gpu_back_end_gives_the_same_predictions(classifier):
    arguments = f"--checkpoint {classifier}/run --data {classifier}/test.h5 --ensemble"
    on_gpus, here = json.loads(run(f"eval {arguments} --json", 2, **MOCK_GPU).stdout), evaluate(arguments)
    assert on_gpus["loss"] == pytest.approx(here["loss"], rel=1e-5)
    assert on_gpus["accuracy"] == pytest.approx(here["accuracy"], abs=3e-4)
