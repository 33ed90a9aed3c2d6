"""Data that changes while a command reads it, or between two launches of a run."""

import os
import shutil

import h5py
import numpy as np
import pytest
from harness import RunFolder, make_rows, run, train, write_h5
from numpy_model import distance
from resuming import HeldJob, contents, numbers
from texts import GPT2, write_text

X, Y = make_rows(rows=2000)
MLP = "--hidden 8 --batch-size 16"
STREAMED = "--data-memory 16kB --steps 150 --checkpoint-every 10 --keep 0"


# Each of these writes a data set, and returns its options and the file to change.
def plain(folder):
    return f"{MLP} --data {folder}/a.h5", write_h5(folder / "a.h5", x=X, y=Y)


def records(folder):
    write_h5(folder / "a.h5", rows=np.rec.fromarrays([*X.T, Y], names=[*"abcdefghijkl", "label"]))
    return f"{MLP} --data {folder}/a.h5", folder / "a.h5"


def virtual(folder):
    """Its source is virtual too."""
    write_h5(folder / "source.h5", x=X)
    for name, source in [("between.h5", "source.h5"), ("a.h5", "between.h5")]:
        layout = h5py.VirtualLayout(X.shape, "f4")
        layout[:] = h5py.VirtualSource(source, "x", X.shape)
        with h5py.File(write_h5(folder / name, y=Y), "a") as file:
            file.create_virtual_dataset("x", layout)
    return f"{MLP} --data {folder}/a.h5", folder / "source.h5"


def external(folder):
    X.tofile(folder / "x.raw")
    with h5py.File(write_h5(folder / "a.h5", y=Y), "a") as file:
        file.create_dataset("x", X.shape, "f4", external=[(folder / "x.raw", 0, X.nbytes)])
    return f"{MLP} --data {folder}/a.h5", folder / "x.raw"


def linked(folder):
    write_h5(folder / "a.h5", x=h5py.ExternalLink(write_h5(folder / "target.h5", x=X).name, "x"), y=Y)
    return f"{MLP} --data {folder}/a.h5", folder / "target.h5"


def shards(folder):
    for part in range(4):
        write_h5(folder / f"part-{part}.h5", x=X[part::4], y=Y[part::4])
    return f"{MLP} --data '{folder}/part-*.h5'", folder / "part-2.h5"


def arrays(folder):
    np.save(folder / "x.npy", X)
    np.save(folder / "y.npy", Y)
    return f"{MLP} --data {folder}/x.npy", folder / "y.npy"


def text(folder):
    return f"{GPT2} --data {folder}/a.txt", write_text(folder / "a.txt", words=6000)


def truncated(path):
    os.truncate(path, path.stat().st_size // 4)


def changed(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 4)
        file.write(bytes(path.stat().st_size // 4))


def replaced(path):
    """By a file of the same size and time, as `rsync --times` may leave."""
    other = shutil.copy2(path, path.with_name("other"))
    changed(other)
    shutil.copystat(path, other)
    other.replace(path)


def removed(path):
    path.unlink()


@pytest.mark.parametrize(
    ("form", "change", "ranks"),
    [
        (plain, truncated, 2),
        (plain, removed, None),
        (records, changed, None),
        (virtual, truncated, None),
        (external, truncated, None),
        (linked, changed, None),
        (shards, replaced, 2),
        (arrays, changed, None),
        (text, changed, None),
    ],
)
def test_streamed_data_that_changes_stops_the_run_and_spoils_nothing(form, change, ranks, tmp_path):
    options, file = form(tmp_path)
    arguments, out, content = f"{options} {STREAMED}", tmp_path / "run", file.read_bytes()
    unbroken = train(tmp_path / "unbroken", arguments, ranks)
    with HeldJob(f"--out {out} {arguments}", ranks, "rename checkpoint-000001") as job:
        change(file)
        assert f"{file} was {change.__name__} while it was being read" in job.release().finish(2).error
    for saved, expected in zip(RunFolder(out).checkpoints, unbroken.checkpoints, strict=False):
        with h5py.File(saved) as first, h5py.File(expected) as second:
            assert distance(*({k: v[...] for k, v in f["teams/0/model"].items()} for f in (first, second))) == 0
    file.write_bytes(content)
    assert train(out, arguments, ranks).hashes == unbroken.hashes


def test_data_that_is_in_memory_may_change(tmp_path):
    options, file = plain(tmp_path)
    expected = train(tmp_path / "unbroken", f"{options} --epochs 3")
    with HeldJob(f"--out {tmp_path}/run {options} --epochs 3", None, "rename checkpoint-000000") as job:
        truncated(file)
        job.release().finish()
    assert RunFolder(tmp_path / "run").hashes == expected.hashes


@pytest.mark.parametrize("command", ["predict", "pack"])
def test_no_output_is_written_from_data_that_changes(command, tmp_path):
    options, file = plain(tmp_path)
    source = f"--checkpoint {train(tmp_path / 'run', options).path} --data {file}" if command == "predict" else file
    with HeldJob(f"{source} --output {tmp_path}/out/b.h5", None, "reserve /out/", command=command) as job:
        truncated(file)
        assert f"{file} was truncated" in job.release().finish(2).error
    assert list((tmp_path / "out").iterdir()) == []


def write_table(path, header):
    path.write_text("\n".join([header, *(f"{a},{b},{c},{y}" for (a, b, c), y in zip(X[:99, :3], Y[:99], strict=True))]))


@pytest.mark.parametrize("header", ["b,a,c,kind", "a,b,kind,c"])
def test_a_resume_refuses_names_that_have_moved_to_other_columns(header, tmp_path):
    table, out = tmp_path / "a.csv", tmp_path / "run"
    write_table(table, "a,b,c,kind")
    train(out, f"--data {table} --labels 3 --epochs 1")
    before = contents(out)
    write_table(table, header)
    assert "is now named" in run(f"train --out {out} --data {table} --labels 3 --epochs 2", expect=2).error
    assert contents(out) == before
    write_table(table, "age,b,c,kind")
    train(out, f"--data {table} --labels 3 --epochs 2")
    assert numbers(out) == [0, 1]


def test_a_resume_refuses_names_that_have_moved_to_other_classes(tmp_path):
    def launch(names, epochs, expect):
        write_h5(tmp_path / "a.h5", x=X, y=(Y % 2).astype(h5py.enum_dtype(names, basetype="i1")))
        return run(f"train --out run --data a.h5 --epochs {epochs}", cwd=tmp_path, expect=expect)

    launch({"cat": 0, "dog": 1}, 1, 0)
    assert 'the class that was named "cat" is now named "dog"' in launch({"dog": 0, "cat": 1}, 2, 2).error
