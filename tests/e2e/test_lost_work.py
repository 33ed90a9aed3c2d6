"""What a user has made stays: finished checkpoints, a parent's records, inputs, and exported folders."""

import json
import re
import shutil
import signal

import h5py
import numpy as np
import onnx_cases
import pytest
from harness import SAMPLES, Launch, RunFolder, make_rows, open_mpi_version, run, train, write_h5, write_rows
from resuming import step_of
from test_failing_disks import disk  # noqa: F401 (a fixture)
from texts import GPT2, write_text


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_lengthened_run_keeps_each_checkpoint_with_which_it_finished(data, tmp_path):
    options = f"--data {data} --hidden 8 --checkpoint-every 1 --keep 2 --mirror {tmp_path}/mirror"
    for steps in (3, 7, 12):
        folder = train(tmp_path / "run", f"{options} --steps {steps}")
    run(f"ckpt prune {folder.path} --keep 2")
    for copy in (folder, RunFolder(tmp_path / "mirror")):
        assert [step_of(path) for path in copy.checkpoints] == [3, 7, 11, 12]


def test_so_does_a_run_that_an_earlier_release_finished(tmp_path):
    sample = shutil.copytree(SAMPLES / "language-1", tmp_path / "sample")
    old = RunFolder(sample / "run")
    steps = old.summary["steps"]
    with h5py.File(old.checkpoints[-1]) as file:
        assert "final" not in file.attrs
    options = f"--config run/config.toml --data tokens.npy --test-data tokens.npy --steps {steps + 3}"
    train("run", f"{options} --checkpoint-every 1 --keep 1", cwd=sample)
    assert [step_of(path) for path in old.checkpoints] == [steps, steps + 3]


def test_a_branch_keeps_its_parents_records_and_may_take_another_rate(data, tmp_path):
    options = f"--data {data} --hidden 8 --checkpoint-every 2 --log-every 1 --steps 6"
    parent = train(tmp_path, options)
    before = {name: (tmp_path / name).read_text() for name in ("metrics.jsonl", "summary.json", "config.toml")}
    branch = train(tmp_path, f"{options} --resume {parent.checkpoints[0]} --lr 0.01")
    for name, text in before.items():
        assert [path.read_text() for path in tmp_path.glob(name.replace(".", "-*."))] == [text]
    assert [line["lr"] for line in branch.metrics] == [0.001] * 2 + [0.01] * 4


def test_a_save_that_mpirun_cuts_off_is_announced_and_so_is_the_loss_of_its_steps(data, tmp_path):
    (tmp_path / "gate").touch()
    arguments = f"train --out {tmp_path}/run --data {data} --hidden 8 --checkpoint-every 1e8 --eval-every 1e8"
    env = {
        "DISK_FAULT": "hold rename checkpoint-",
        "DISK_GATE": f"{tmp_path}/gate",
        "OMPI_MCA_odls_base_sigkill_timeout": "1",
    }
    with Launch(f"{arguments} --steps 1e8", 2, fault="disk", env=env) as job:
        metrics = tmp_path / "run/metrics.jsonl"
        job.wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0)
        job.process.send_signal(signal.SIGINT)
        said = job.finish(None).stderr
    assert "Stopped by" not in said
    if open_mpi_version() < 5:  # A newer mpirun passes on nothing that its ranks print after the signal.
        assert said.count("mpirun kills its ranks") == 1 and "kill -USR1" in said
    assert "The last launch was killed after step" in run(f"{arguments} --steps 1").stderr


def test_a_model_of_over_a_thousand_tensors_saves_and_resumes(tmp_path):
    options = f"--data {write_text(tmp_path / 'text.txt')} {GPT2} --layers 90 --batch-size 2"
    train(tmp_path / "run", f"{options} --steps 1", 2)
    resumed = train(tmp_path / "run", f"{options} --steps 2", 2)
    assert (
        len(resumed.weights()) > 1000 and resumed.hashes == train(tmp_path / "whole", f"{options} --steps 2", 2).hashes
    )


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A `run` with every kind of input."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "shards").mkdir()
    x, y = make_rows()
    for name in ["shards/0.h5", "shards/1.h5", "test.h5", "validation.h5", "other.h5"]:
        write_rows(folder / name)
    write_h5(folder / "unlabelled.h5", x=x)
    np.savetxt(folder / "x.csv", x, delimiter=",")
    np.savetxt(folder / "y.csv", y, fmt="%d")
    train("teacher", "--data x.csv --labels y.csv --hidden 8 --steps 1", cwd=folder)
    for name in ["start.safetensors", "teacher.onnx"]:
        run(f"export --checkpoint teacher --output {name}", cwd=folder)
    inputs = "--test-data test.h5 --validation-data validation.h5 --unlabelled-data unlabelled.h5"
    models = "--init-from start.safetensors --teacher teacher --teacher teacher.onnx"
    train("run", f"--data 'shards/*.h5' --hidden 8 --steps 1 {inputs} {models}", cwd=folder)
    return folder


@pytest.mark.parametrize("command", ["export", "predict --data other.h5"])
@pytest.mark.parametrize(
    ("checkpoint", "victim"),
    [
        *(("run", name) for name in ["shards/1.h5", "test.h5", "validation.h5", "unlabelled.h5", "start.safetensors"]),
        *(("run", name) for name in ["teacher.onnx", "teacher/checkpoints/checkpoint-000000.h5"]),
        ("teacher", "x.csv"),
        ("teacher", "y.csv"),
    ],
)
def test_no_output_replaces_what_the_run_was_made_from(command, checkpoint, victim, project):
    before = contents(project)
    error = run(f"{command} --checkpoint {checkpoint} --output {victim}", expect=2, cwd=project).error
    assert re.search("would overwrite|among the checkpoints|ends in .h5", error) and contents(project) == before


@pytest.mark.parametrize(
    "command", ["export --checkpoint run", "predict --checkpoint run --data data.h5", "report run"]
)
def test_nor_after_the_project_has_moved_nor_the_data_file_of_its_model(command, tmp_path):
    (before := tmp_path / "before").mkdir()
    for name in ("field.onnx", "field.onnx.data"):
        shutil.copy(onnx_cases.FOLDER / name, before)
    shutil.copy(onnx_cases.write_data(onnx_cases.CASES["field"], before), before / "train.h5")
    train("run", "--model field.onnx --data train.h5 --steps 1", cwd=before)
    after = before.rename(tmp_path / "after")
    for victim in ("train.h5", "field.onnx", "field.onnx.data"):
        assert re.search("would overwrite|ends in .h5", run(f"{command} --output {victim}", expect=2, cwd=after).error)


@pytest.fixture
def language_model(tmp_path_factory):
    """A folder with a Hugging Face `source`, which has a binary tokenizer, and a `run` that began from it."""
    folder = tmp_path_factory.mktemp("language-model")
    write_text(folder / "text.txt")
    train("first", f"--data text.txt {GPT2} --steps 1", cwd=folder)
    run("export --checkpoint first --output source/", cwd=folder)
    for name in ["tokenizer.model", "spiece.model"]:
        (folder / "source" / name).write_bytes(bytes(range(256)))
    (folder / "source/tokenizer.json").write_text(json.dumps({"padding": "x" * 400_000}))
    np.save(folder / "tokens.npy", np.arange(200))
    train("run", "--data tokens.npy --model source --steps 1", cwd=folder)
    return folder


def test_an_export_has_the_binary_tokenizer_and_neither_replaces_its_source_nor_mixes_with_it(language_model):
    before = contents(language_model)
    assert "would overwrite" in run("export --checkpoint run --output source/", expect=2, cwd=language_model).error
    mixed = run("export --checkpoint first --output source/", expect=2, cwd=language_model).error
    assert "tokenizer.json, tokenizer.model and spiece.model" in mixed and contents(language_model) == before
    run("export --checkpoint run --output tuned/", cwd=language_model)
    for name in ["tokenizer.model", "spiece.model", "tokenizer.json"]:
        assert (language_model / "tuned" / name).read_bytes() == before[language_model / "source" / name]


def test_a_full_disk_leaves_an_exported_folder_as_it_was(language_model, disk):  # noqa: F811
    run(f"export --checkpoint first --output {disk.out}/", cwd=language_model)
    before = contents(disk.out)
    disk.fill(leave=300_000)
    error = run(f"export --checkpoint run --output {disk.out}/", expect=3, cwd=language_model).error
    assert "tokenizer.json: No space left" in error and contents(disk.out) == before
