"""A launch into a folder that already holds something must neither lose it nor report it as its own."""

import json
import shutil

import h5py
from harness import RunFolder, make_rows, run, train, write_h5

SMALL = "--hidden 8 --batch-size 100"


def test_the_command_that_branched_continues_its_branch_after_one_that_did_not_name_the_file(data, tmp_path):
    source = train(tmp_path / "source", f"--data {data} {SMALL} --steps 4").checkpoints[-1]
    plain = f"train --data {data} {SMALL} --out {tmp_path}/branch"
    run(f"{plain} --resume {source} --steps 8")
    run(f"{plain} --steps 20")
    moved = shutil.move(source, tmp_path / "moved.h5")
    assert "at step 20" in run(f"{plain} --resume {moved} --steps 22").stderr


def test_going_back_keeps_the_later_checkpoints_and_their_best_weights(data, tmp_path):
    options = f"--data {data} {SMALL} --validation-fraction 0.2"
    folder = train(tmp_path, f"{options} --epochs 4 --keep 0")
    before = {path: path.read_bytes() for path in folder.checkpoints}
    best = (tmp_path / "checkpoints" / "best.h5").read_bytes()
    result = run(f"train --out {tmp_path} {options} --resume {folder.checkpoints[0]} --epochs 3 --keep 1")
    assert any("going back" in line for line in result.lines("warning: "))
    assert {path: path.read_bytes() for path in folder.checkpoints[:-1]} == before
    assert [path.read_bytes() for path in (tmp_path / "checkpoints").glob("best-*.h5")] == [best]


def test_a_finished_run_evaluates_another_test_set(data, test_data, tmp_path):
    expected = train(tmp_path / "direct", f"--data {data} {SMALL} --test-data {test_data}").summary["teams"]
    first = train(tmp_path / "run", f"--data {data} {SMALL} --test-data {data}").summary["teams"]
    result = run(f"train --out {tmp_path}/run --data {data} {SMALL} --test-data {test_data} --json")
    assert json.loads(result.stdout)["teams"][0]["test_loss"] == expected[0]["test_loss"] != first[0]["test_loss"]


def test_a_finished_run_repairs_its_best_weights(data, tmp_path):
    options = f"--data {data} {SMALL} --validation-fraction 0.2"
    train(tmp_path, options)
    (tmp_path / "checkpoints" / "best.h5").write_bytes(b"torn")
    train(tmp_path, options)
    assert "best.h5" in run(f"ckpt verify {tmp_path}").stdout


def test_a_config_written_by_hand_is_kept(data, tmp_path):
    text = f'# my notes\ndata = "{data}"\nsteps = 2\n'
    (tmp_path / "config.toml").write_text(text)
    for _ in range(2):
        run(f"train --config {tmp_path}/config.toml --out {tmp_path}")
    assert [path.read_text() for path in tmp_path.glob("config-*.toml")] == [text]


def test_weights_for_other_inputs_are_objected_to(data, tmp_path):
    source = train(tmp_path / "source", f"--data {data} {SMALL} --normalize standard --steps 1").checkpoints[-1]
    x, y = make_rows()
    shifted = write_h5(tmp_path / "shifted.h5", x=x, y=y + 1)
    start = f"train {SMALL} --steps 1 --init-from {source}"
    assert not run(f"{start} --out {tmp_path}/same --data {data} --normalize standard").lines("warning: ")
    assert "another normalisation" in run(f"{start} --out {tmp_path}/other --data {shifted}", expect=2).error


def test_the_baseline_is_the_same_command_without_distillation(data, tmp_path):
    options = "--distill weights --distill-overlap --exchange-dtype bf16 --distill none --teams 2"
    assert "does nothing" in run(f"train --out {tmp_path} --data {data} {SMALL} {options}", 2, 2).error
    run(f"train --out {tmp_path} --data {data} {SMALL} {options} --accept idle-options", 2)
    assert [team["bytes_sent"] for team in RunFolder(tmp_path).summary["teams"]] == [0, 0]


def test_a_virtual_dataset_needs_its_source(tmp_path):
    x, y = make_rows()
    source = write_h5(tmp_path / "part.h5", x=x, y=y)
    layout = h5py.VirtualLayout(x.shape, x.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "x", x.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
        file["y"] = y
    options = f"--data {tmp_path}/virtual.h5 {SMALL}"
    assert train(tmp_path / "virtual", options).hashes == train(tmp_path / "plain", f"--data {source} {SMALL}").hashes
    source.unlink()
    assert "part.h5, which is missing" in run(f"train --out {tmp_path}/run {options}", expect=2).error
