"""Data that is larger than --data-memory, and one copy of it on a node."""

import re
import subprocess
from pathlib import Path

import h5py
import numpy as np
import numpy_model
import pytest
from data_forms import NAMES, csv_text, table
from harness import Launch, RunFolder, make_rows, run, train, write_h5
from numpy_model import distance
from test_data import write_idx_folder
from test_gpu_logic import MOCK_GPU

MODEL = "--hidden 8 --activation tanh --batch-size 16"
STREAMED = "--data-memory 24kB"
X, Y = make_rows(rows=1003)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return write_h5(tmp_path_factory.mktemp("large") / "a.h5", x=X, y=Y)


def test_in_file_order_it_trains_and_evaluates_as_from_memory(large, test_data, tmp_path):
    options = f"--data {large} --test-data {test_data} {MODEL} --epochs 2 --no-shuffle --normalize standard"
    options += " --validation-fraction 0.2 --teams 2 --split-data --evaluators 1"
    in_memory = train(tmp_path / "a", options, 5)
    assert "streamed within" in run(f"train --out {tmp_path}/b {options} {STREAMED}", 5).stderr
    streamed = RunFolder(tmp_path / "b")
    assert (streamed.hashes, streamed.untimed_metrics) == (in_memory.hashes, in_memory.untimed_metrics)


def test_an_epoch_trains_on_every_row_once(tmp_path):
    # Row r has only feature r, so its weight counts how often it came: the steps are too small to matter.
    write_h5(tmp_path / "a.h5", x=np.eye(300, dtype="f4"), y=np.full(300, 1000.5))
    start = {"layers.0.weight": np.zeros((1, 300), "f4"), "layers.0.bias": np.zeros(1, "f4")}
    numpy_model.write_models(tmp_path / "start.h5", [start])
    options = "--data a.h5 --init-from start.h5 --hidden none --optimizer sgd --lr 1e-6 --batch-size 10 --epochs 3"
    folder = train(tmp_path / "run", f"{options} --data-memory 150kB", 3, cwd=tmp_path)
    np.testing.assert_allclose(folder.weights()["layers.0.weight"] / (1e-6 * 2 * 1000.5 / 10), 3, rtol=0.01)


def test_the_order_depends_on_neither_the_ranks_nor_the_form(large, tmp_path):
    options = f"{MODEL} --epochs 2 {STREAMED}"
    alone = train(tmp_path / "a", f"--data {large} {options}")
    assert distance(train(tmp_path / "b", f"--data {large} {options}", 3).weights(), alone.weights()) < 1e-5
    assert distance(train(tmp_path / "c", f"--data {large} {MODEL} --epochs 2").weights(), alone.weights()) > 1e-4
    (tmp_path / "shards").mkdir()
    for number, first in enumerate(range(0, 1003, 300)):
        with h5py.File(tmp_path / "shards" / f"{number}.h5", "w") as file:
            file.create_dataset("x", data=X[first : first + 300], compression="gzip")
            file["y"] = NAMES[Y[first : first + 300]].astype(object)
    assert train(tmp_path / "d", f"--data {tmp_path}/shards {options}").hashes == alone.hashes


def test_parsed_and_unpacked_copies_serve_all_ranks_and_are_removed(tmp_path):
    write_idx_folder(tmp_path / "idx", [".gz"])
    (tmp_path / "a.csv").write_text(csv_text(table()))
    (tmp_path / "scratch").mkdir()
    for name in ("idx", "a.csv"):
        run(f"pack {name} --output {name}.h5", cwd=tmp_path)
        options = f"{MODEL} --epochs 2 --data-memory 1kB"
        direct = train(
            tmp_path / f"{name}-a", f"--data {name} {options}", 2, cwd=tmp_path, env={"TMPDIR": f"{tmp_path}/scratch"}
        )
        assert (
            direct.untimed_metrics
            == train(tmp_path / f"{name}-b", f"--data {name}.h5 {options}", 2, cwd=tmp_path).untimed_metrics
        )
    assert not list((tmp_path / "scratch").glob("codistill*"))


@pytest.mark.parametrize(("first", "later"), [(STREAMED, [STREAMED, "", "--data-memory 9kB"]), ("", [STREAMED])])
def test_a_run_keeps_its_order_whatever_memory_it_resumes_with(first, later, large, tmp_path):
    options = f"--data {large} {MODEL} --checkpoint-every 1000"
    unbroken = train(tmp_path / "a", f"{options} {first} --steps 150")
    train(tmp_path / "b", f"{options} {first} --steps 11")
    for launches_left, memory in reversed(list(enumerate(reversed(later)))):
        log = run(f"train --out {tmp_path}/b {options} {memory} --steps {150 - 41 * launches_left}").stderr
        assert "Resuming" in log and ("streamed within" in log) == bool(memory)
    assert RunFolder(tmp_path / "b").hashes == unbroken.hashes


def test_streaming_goes_on_beside_checkpoints_of_teams(large, tmp_path):
    options = f"--data {large} {MODEL} {STREAMED} --distill weights --distill-every 5 --checkpoint-every 7"
    unbroken = train(tmp_path / "a", f"{options} --steps 80", 4)
    train(tmp_path / "b", f"{options} --steps 33", 4)
    assert train(tmp_path / "b", f"{options} --steps 80", 4).hashes == unbroken.hashes


def proportional_bytes(pid):
    return 1024 * int(re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[1])


def test_ranks_share_one_copy_and_a_stream_holds_little(tmp_path):
    size = 160_000_000
    with h5py.File(write_h5(tmp_path / "a.h5", y=np.arange(4000) % 2), "a") as file:
        file.create_dataset("x", (4000, size // 16_000), "f4", fillvalue=1)

    def memory_of_all(out, option):
        arguments = f"train --data a.h5 --out {out} --hidden none --steps 1e9 --log-every 40 {option}"
        arguments += " --checkpoint-every 1h --accept unwritten-rows"
        metrics = tmp_path / out / "metrics.jsonl"
        with Launch(arguments, 3, cwd=tmp_path) as job:
            job.wait_until(lambda: metrics.exists() and '"step":40' in metrics.read_text().replace(" ", ""))
            return sum(map(proportional_bytes, job.rank_pids().values()))

    assert 0.6 * size < memory_of_all("a", "") - memory_of_all("b", "--data-memory 30MB") < 1.3 * size


@pytest.mark.parametrize("memory", ["", "--data-memory 60MB"])
def test_ranks_that_cannot_share_memory_train_alike(memory, tmp_path):
    write_h5(tmp_path / "a.h5", x=np.tile(X, (1, 1500)), y=Y)
    options = f"--data a.h5 --hidden none --batch-size 100 --steps 5 {memory}"
    no_large_files = ["prlimit", "--fsize=20000000"]  # Shared memory is a file too.
    apart = train(tmp_path / "a", options, 2, cwd=tmp_path, prefix=no_large_files)
    assert apart.hashes == train(tmp_path / "b", options, 2, cwd=tmp_path).hashes


@pytest.mark.skipif(not MOCK_GPU["executable"].exists(), reason="needs the CUDA toolkit's headers")
def test_streamed_batches_reach_a_gpu(large, test_data, tmp_path):
    options = f"--data {large} --test-data {test_data} {MODEL} --epochs 1 --no-shuffle"
    streamed = train(tmp_path / "a", f"{options} {STREAMED}", **MOCK_GPU)
    assert streamed.untimed_metrics == train(tmp_path / "b", options, **MOCK_GPU).untimed_metrics


def test_the_default_budget_follows_the_cgroup(tmp_path):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a mount namespace of its own")
    with h5py.File(write_h5(tmp_path / "a.h5", y=np.arange(10_000) % 2), "a") as file:
        file.create_dataset("x", (10_000, 1000), "f4", fillvalue=1)
    # Only this command sees the pretended limit, in the places of both versions of cgroups.
    script = "mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && mkdir memory"
    script += ' && echo 40000000 | tee memory.max > memory/memory.limit_in_bytes) && exec "$@"'
    limited = ["unshare", "-rm", "sh", "-c", script, "sh"]
    result = run("train --data a.h5 --out run --hidden none --steps 1 --accept all", cwd=tmp_path, prefix=limited)
    assert "streamed within --data-memory 30.0 MB" in result.stderr
