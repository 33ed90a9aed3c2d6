"""--precision and --transport, with the libraries of this build."""

from pathlib import Path

import numpy as np
import pytest
from harness import ON_GPUS, run, train

OPTIONS = "--hidden 64 --optimizer sgd --lr 0.1 --steps 5 --accumulate 2"


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_a_lower_precision_stays_close_to_fp32_or_is_refused_by_name(precision, data, tmp_path):
    exact = train(tmp_path / "fp32", f"--data {data} {OPTIONS}")
    has_bfloat16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text() and "oneDNN" in exact.summary["matrix_library"]
    arguments = f"--data {data} {OPTIONS} --precision {precision}"
    if ON_GPUS or (precision == "bf16" and has_bfloat16):
        for name, values in train(tmp_path / "lower", arguments).weights().items():
            np.testing.assert_allclose(values, exact.weights()[name], rtol=0, atol=5e-3)
    else:
        assert f"--precision {precision} needs" in run(f"train --out {tmp_path}/lower {arguments}", 2, 2).error
        assert not (tmp_path / "lower").exists()


@pytest.mark.skipif(ON_GPUS, reason="a GPU build has NCCL")
def test_a_named_transport_never_falls_back(data, tmp_path):
    for command in (f"train --data {data} --out {tmp_path}/run", f"check --dir {tmp_path}"):
        assert run(f"{command} --transport nccl", 2, 2).error.startswith("error: --transport nccl needs GPUs")
    assert not list(tmp_path.iterdir())
