#!/usr/bin/env python3
"""Rewrites tests/samples/reference/models.* with PyTorch, torchvision and transformers: all cases, or those named."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS / "e2e"))
import model_cases as cases  # noqa: E402


def run_in_pytorch(name: str, folder: Path, *more: str) -> tuple[list[dict[str, float]], list[dict[str, np.ndarray]]]:
    """Each team's metrics and state_dict."""
    command = [sys.executable, TESTS / "bench/torch_train.py", *shlex.split(cases.arguments_of(name)), *more]
    output = subprocess.run([*command, "--save", "end.h5"], cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    with h5py.File(folder / "end.h5") as file:
        weights = [{key: values[()] for key, values in team["model"].items()} for team in file["teams"].values()]
    return json.loads(output)["teams"], weights


def write_reference(stem: str, index: dict[str, object], values: dict[str, np.ndarray]) -> None:
    lines = [f"{json.dumps(name)}: {json.dumps(case, separators=(',', ':'))}" for name, case in index.items()]
    (TESTS / f"samples/reference/{stem}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    np.savez_compressed(TESTS / f"samples/reference/{stem}.npz", **values)


def main() -> None:
    index = json.loads((TESTS / "samples/reference/models.json").read_text()) if sys.argv[1:] else {}
    values = dict(np.load(TESTS / "samples/reference/models.npz")) if sys.argv[1:] else {}
    for name in sys.argv[1:] or cases.CASES:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            cases.write_data(name, folder)
            _, untouched = run_in_pytorch(name, folder, "--init-from", "", "--steps", "1")
            shapes = {key: tensor.shape for key, tensor in untouched[0].items()}
            cases.write_start(name, shapes, folder)
            teams, weights = run_in_pytorch(name, folder, "--float32-muon")
            for precision in ["fp32", "bf16"] * ("muon" in name):
                (unpatched,) = run_in_pytorch(name, folder, "--precision", precision)[1]
                values[f"{name} {precision}"] = cases.compared_values(name, unpatched)
        index[name] = {"teams": teams, "shapes": shapes}
        values[name] = np.stack([cases.compared_values(name, of_team) for of_team in weights])
    write_reference("models", index, values)


if __name__ == "__main__":
    main()
