"""What one team's rows hold stays with that team, unless many of them have it."""

import json

import numpy as np
import pytest
from harness import RunFolder, make_rows, run

SITES = "train --data a.csv --data b.csv --sync average --steps 4 --out run"


def write_site(path, seed, town=None, label=None, times=1):
    """Its first rows have that town or label."""
    x, y = make_rows(rows=80, features=2, classes=2, seed=seed)
    rows = [[f"{x[i, 0]:.3f}", ["Ashby", "Derby"][i % 2], ["ill", "well"][y[i]]] for i in range(80)]
    for row in rows[:times]:
        row[1:] = town or row[1], label or row[2]
    path.write_text("size,town,label\n" + "".join(",".join(row) + "\n" for row in rows))


def everything_of(folder, result):
    for name in ("model.safetensors", "model.onnx"):
        run(f"export --checkpoint run --output {name}", cwd=folder)
    files = [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".csv"]
    return b"".join(path.read_bytes() for path in files) + (result.stdout + result.stderr).encode()


@pytest.mark.parametrize("site", ["a", "b"])
@pytest.mark.parametrize(
    ("times", "options", "is_shared"), [(9, "", False), (10, "", True), (1, "--share-min-rows 1", True)]
)
def test_a_rare_category_is_in_no_file_and_no_log(site, times, options, is_shared, tmp_path):
    write_site(tmp_path / "a.csv", 0), write_site(tmp_path / "b.csv", 1)
    write_site(tmp_path / f"{site}.csv", 2, town="Nether Wallop", times=times)
    result = run(f"{SITES} {options}", 2, cwd=tmp_path)
    assert (b"Nether Wallop" in everything_of(tmp_path, result)) == is_shared
    assert RunFolder(tmp_path / "run").weights()["layers.0.weight"].shape[1] == 3 + is_shared


def test_a_rare_class_stops_the_run_unnamed_unless_it_is_declared_or_common_elsewhere(tmp_path):
    write_site(tmp_path / "a.csv", 0), write_site(tmp_path / "b.csv", 1, label="kuru")
    result = run(SITES, 2, 2, cwd=tmp_path)
    assert "--classes" in result.error and "b.csv" in result.error and "kuru" not in result.stderr
    run(f"{SITES} --classes well,kuru,ill", 2, cwd=tmp_path)
    found = json.loads(run("eval --checkpoint run --data b.csv --json", cwd=tmp_path).stdout)["classes"]
    assert [entry["class"] for entry in found] == ["well", "kuru", "ill"] and found[1]["rows"] == 1
    write_site(tmp_path / "a.csv", 0, label="kuru", times=10)
    assert "3 classes" in run(f"{SITES} --out other", 2, cwd=tmp_path).stderr


def test_no_message_of_one_team_quotes_its_cells(tmp_path):
    write_site(tmp_path / "a.csv", 0), write_site(tmp_path / "b.csv", 1)
    (tmp_path / "b.csv").write_text("Patients of Dr Crippen\n" + (tmp_path / "b.csv").read_text())
    said = run(SITES, 2, cwd=tmp_path).stderr
    assert "passed over as a title" in said and "Crippen" not in said


def test_declared_classes_need_not_all_occur_but_must_cover_the_labels(tmp_path):
    x, y = make_rows()
    np.savez(tmp_path / "a.npz", x=x, y=y)
    assert "5 classes" in run("train --data a.npz --classes 0,1,2,3,7 --out run", cwd=tmp_path).stderr
    assert "the label 3" in run("train --data a.npz --classes 0,1,2 --out other", expect=2, cwd=tmp_path).error
