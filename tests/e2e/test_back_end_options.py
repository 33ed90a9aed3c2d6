"""--precision tf32, --transport and threads, with the libraries of this build."""

from pathlib import Path

import numpy as np
import pytest
from harness import ON_GPUS, Launch, run, train
from test_reference import assert_matches_pytorch

OPTIONS = "--hidden 64 --optimizer sgd --lr 0.1 --steps 5 --accumulate 2"


def test_tf32_stays_close_to_fp32_or_is_refused_by_name(data, tmp_path):
    arguments = f"--data {data} {OPTIONS} --precision tf32"
    if ON_GPUS:
        exact = train(tmp_path / "fp32", f"--data {data} {OPTIONS}")
        for name, values in train(tmp_path / "lower", arguments).weights().items():
            np.testing.assert_allclose(values, exact.weights()[name], rtol=0, atol=5e-3)
    else:
        assert "--precision tf32 needs" in run(f"train --out {tmp_path}/lower {arguments}", 2, 2).error
        assert not (tmp_path / "lower").exists()


@pytest.mark.skipif(ON_GPUS, reason="a GPU build has NCCL")
def test_a_named_transport_never_falls_back(data, tmp_path):
    for command in (f"train --data {data} --out {tmp_path}/run", f"check --dir {tmp_path}"):
        assert run(f"{command} --transport nccl", 2, 2).error.startswith("error: --transport nccl needs GPUs")
    assert not list(tmp_path.iterdir())


def busy_threads(pid):
    ticks = [int(stat.read_text().rsplit(")", 1)[1].split()[11]) for stat in Path(f"/proc/{pid}/task").glob("*/stat")]
    return sum(count >= 50 for count in ticks)


def test_one_rank_computes_on_two_threads(data, tmp_path):
    # A passive thread sleeps while it has no work, so its CPU time is real work.
    two = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    if "OpenMP, 2 threads" not in run(f"train --data {data} --out {tmp_path}/banner --steps 1", env=two).stderr:
        pytest.skip("needs a Kokkos built for OpenMP")
    assert_matches_pytorch("lamb-linear", tmp_path / "reference", 1, env=two)
    endless = "--hidden 1024,1024 --steps 1e8 --checkpoint-every 1e8"
    with Launch(f"train --data {data} --out {tmp_path}/run {endless}", env=two) as launch:
        launch.wait_until(lambda: busy_threads(launch.process.pid) == 2)
        assert busy_threads(launch.process.pid) == 2
