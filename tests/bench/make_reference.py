#!/usr/bin/env python3
"""Rewrites tests/samples/reference with PyTorch: inputs, starting weights, and what each case must reach."""

import json
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np

PEER = Path(__file__).resolve().parent / "torch_train.py"
REFERENCE = PEER.parent.parent / "samples" / "reference"
ROWS, FEATURES, HIDDEN, CLASSES, TARGETS = 101, 12, [16, 8], 5, 3

# 101 rows in batches of 25 leave a last batch of one row: fewer rows than ranks.
COMMON = "--hidden 16,8 --batch-size 25 --steps 23 --no-shuffle"
CASES = {
    "adam": ("classify", "--lr 0.01"),
    "adamw-cosine": ("classify", "--optimizer adamw --lr 0.01 --weight-decay 0.1 --schedule cosine --warmup-steps 4"),
    "sgd-clipped": ("classify", "--optimizer sgd --lr 0.2 --momentum 0.9 --weight-decay 0.01 --clip-norm 0.3"),
    "lamb-linear": ("classify", "--optimizer lamb --lr 0.02 --weight-decay 0.01 --schedule linear --activation gelu"),
    "smoothed": ("classify", "--lr 0.01 --label-smoothing 0.1 --activation tanh"),
    "regression": ("regress", "--lr 0.01 --activation tanh"),
    "logit": ("classify", "--lr 0.01 --distill logit --distill-burn-in 3 --distill-weight 2"),
    "logit-kl-3-teams": ("classify", "--lr 0.01 --distill logit --teams 3 --distill-loss kl --temperature 2"),
    "weights": ("classify", "--lr 0.01 --distill weights --distill-burn-in 3 --distill-every 4"),
    "weights-overlap": ("classify", "--lr 0.01 --distill weights --distill-every 4 --distill-overlap"),
    "weights-regression": ("regress", "--lr 0.01 --distill weights --distill-every 5 --teams 3"),
}


def write_inputs(task: str, rng: np.random.Generator) -> None:
    outputs = CLASSES if task == "classify" else TARGETS
    x = rng.normal(size=(ROWS, FEATURES)).astype("f4")
    z = x @ rng.normal(size=(FEATURES, outputs))
    with h5py.File(REFERENCE / f"{task}.h5", "w") as file:
        file["x"], file["y"] = x, z.argmax(1) if task == "classify" else np.tanh(z).astype("f4")
    widths = [FEATURES, *HIDDEN, outputs]
    with h5py.File(REFERENCE / f"{task}-start.h5", "w") as file:
        for team in range(3):
            for i, (a, b) in enumerate(pairwise(widths)):
                for name, shape in (("weight", (b, a)), ("bias", (b,))):
                    file[f"teams/{team}/model/layers.{i}.{name}"] = (rng.uniform(-1, 1, shape) / a**0.5).astype("f4")


def main() -> None:
    rng = np.random.default_rng(1)
    for task in ("classify", "regress"):
        write_inputs(task, rng)
    index = {}
    for name, (task, options) in CASES.items():
        arguments = f"--data {task}.h5 --test-data {task}.h5 --init-from {task}-start.h5 {COMMON} {options}"
        command = [sys.executable, str(PEER), *shlex.split(arguments), "--save", f"expected-{name}.h5"]
        summary = json.loads(subprocess.run(command, cwd=REFERENCE, check=True, capture_output=True).stdout)
        index[name] = {"arguments": arguments, "weights": f"expected-{name}.h5", "teams": summary["teams"]}
    (REFERENCE / "cases.json").write_text(json.dumps(index, indent=2) + "\n")


if __name__ == "__main__":
    main()
