"""One data set in many forms, and a quick way to learn which weights each gives."""

import json
import shlex

import h5py
import numpy as np
from harness import make_rows, run

SMALL = "--hidden 8 --activation tanh --steps 6 --batch-size 32"
X, Y = make_rows()
X = np.round(X * 8) / 8  # Exact as float16, and short as text.
NAMES = np.array(["cat", "dog", "owl", "élan"])
COLUMNS = [f"f{i}" for i in range(12)]


def result_of(folder, arguments, ranks=None, **options):
    """The weights' hash and the test loss of a short run, and its log."""
    out = f"run-{len(list(folder.glob('run-*')))}"
    result = run(f"train --out {out} {SMALL} --json {arguments}", ranks, cwd=folder, **options)
    team = json.loads(result.stdout)["teams"][0]
    return (team["weights_hash"], team.get("test_loss")), result.stderr


def refusal(folder, arguments):
    result = run(f"train --out refused {arguments}", expect=2, cwd=folder)
    assert not (folder / "refused").exists()
    return result.error


def packed(folder, arguments):
    """The datasets that `pack` makes of it. Equal ones train alike, and this needs no MPI."""
    run(f"pack {arguments} --output {shlex.quote(str(folder / '.packed.h5'))}", cwd=folder)
    with h5py.File(folder / ".packed.h5") as file:
        names = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
        return {name: file[name].asstr()[:] if file[name].dtype.kind == "S" else file[name][:] for name in names}


def table(x=X, y=NAMES[Y], columns=(*COLUMNS, "label")):
    """Rows of cells, with a header unless `columns` is empty."""
    rows = [[*(f"{value:g}" for value in row), str(label)] for row, label in zip(x, y, strict=True)]
    return [list(columns), *rows] if columns else rows


def csv_text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def write_matlab(path, **arrays):
    """As `save -v7.3` does: a block of text in front, the dimensions reversed, compressed chunks."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            dataset = file.create_dataset(name, data=np.asarray(values, "f8").T, compression="gzip")
            dataset.attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64, HDF5 schema 1.00 .".ljust(124) + b"\0\2IM")
