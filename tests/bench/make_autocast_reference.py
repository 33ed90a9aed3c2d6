#!/usr/bin/env python3
"""Rewrites tests/samples/reference/autocast.json: how far autocast ends from float32 in PyTorch, for each case.

A distance is the norm of the difference of the compared weights. The float32 references must be up to date.
"""

import json
import tempfile
from pathlib import Path

import make_onnx_reference as imported
import numpy as np
from make_model_reference import TESTS, run_in_pytorch
from make_model_reference import cases as built_in


def distance_of_built_in(name: str) -> float:
    shapes = json.loads((TESTS / "samples/reference/models.json").read_text())[name]["shapes"]
    with tempfile.TemporaryDirectory() as scratch:
        built_in.write_data(name, Path(scratch))
        built_in.write_start(name, shapes, Path(scratch))
        _, weights = run_in_pytorch(name, Path(scratch), "--precision", "bf16")
    exact = np.load(TESTS / "samples/reference/models.npz")[name][0]
    return float(np.linalg.norm(built_in.compared_values(name, weights[0]) - exact))


def distance_of_imported(name: str) -> float:
    case = imported.cases.CASES[name]
    model = imported.make_model(case)
    with tempfile.TemporaryDirectory() as scratch:
        imported.export(model, case, Path(scratch, "model.onnx"))  # It may move the running statistics.
    imported.train(model, case, autocast=True)
    exact = np.load(imported.cases.FOLDER / "expected.npz")[name]
    return float(np.linalg.norm(built_in.spaced_values(imported.weights_of(model)) - exact))


def main() -> None:
    distances = {name: distance_of_built_in(name) for name in built_in.CASES}
    distances |= {f"{name}.onnx": distance_of_imported(name) for name in imported.cases.CASES}
    # PyTorch 2.16 does not stay finite in some 3-D cases.
    rounded = {name: float(f"{distance:.3g}") for name, distance in distances.items() if np.isfinite(distance)}
    (TESTS / "samples/reference/autocast.json").write_text(json.dumps(rounded, indent=0) + "\n")


if __name__ == "__main__":
    main()
