"""Writes the operator cases of the installed `onnx` into a folder, laid out as Debian's libonnx-testdata."""

import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

for case in collect_testcases():
    folder = Path(sys.argv[1], case.name, "test_data_set_0")
    folder.mkdir(parents=True, exist_ok=True)
    (folder.parent / "model.onnx").write_bytes(case.model.SerializeToString())
    for kind, values in zip(("input", "output"), case.data_sets[0], strict=True):
        for number, value in enumerate(values):
            tensor = numpy_helper.from_array(value) if isinstance(value, np.ndarray | np.generic) else value
            # Sequences and maps are left empty.
            data = tensor.SerializeToString() if isinstance(tensor, TensorProto) else b""
            (folder / f"{kind}_{number}.pb").write_bytes(data)
