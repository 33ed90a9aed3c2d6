#!/usr/bin/env python3
"""Muon beside AdamW for new language models of several sizes, on the text of the study's case A.

AdamW gets half as many steps again, and so more time. Each has the best of several rates. Exits 1 if Muon loses.
"""

import sys
import tempfile
from pathlib import Path

import workloads
from workloads import print_header, print_row

sys.path.append(str(Path(__file__).resolve().parents[2] / "jobs"))
from study_cases import all_cases

COMMON = "--schedule linear --warmup-steps 30 --clip-norm 1 --betas 0.9,0.99 --eval-every 1e9"
# The options, and Muon's steps.
MODELS = {
    "gpt2 --layers 2 --width 64 --context 64 --batch-size 8": 1000,
    "gpt2 --layers 4 --width 128 --context 128 --batch-size 8": 400,
    "llama --layers 3 --width 256 --context 128 --batch-size 16": 120,
}
RATES = {"muon": [0.004, 0.012], "adamw": [0.0013, 0.004, 0.012]}


def best_run(executable, arguments, optimizer):
    """Its test loss, seconds and rate."""
    results = []
    for rate in RATES[optimizer]:
        (team,) = workloads.train(executable, [*arguments, "--optimizer", optimizer, "--lr", rate])[0]["teams"]
        results.append((team["test_loss"], team["compute_seconds"], rate))
    return min(results)


def main():
    options = workloads.make_parser(__doc__).parse_args()
    print_header("Model", "Muon: test loss, seconds, rate", "AdamW")
    wins = []
    with tempfile.TemporaryDirectory() as scratch:
        data = all_cases(Path())["A"].write(Path(scratch), 0)
        for model, steps in MODELS.items():
            arguments = [*data.pooled, "--test-data", data.test, "--model", *f"{model} {COMMON}".split()]
            arguments += ["--precision", workloads.FASTEST_PRECISION]
            muon = best_run(options.codistill, [*arguments, "--steps", steps], "muon")
            adamw = best_run(options.codistill, [*arguments, "--steps", steps * 3 // 2], "adamw")
            print_row(f"`{model}`", *(f"{loss:.3f}, {seconds:.1f}, {rate}" for loss, seconds, rate in (muon, adamw)))
            wins.append(muon[0] < adamw[0] and muon[1] < adamw[1])
    return 0 if all(wins) else 1


if __name__ == "__main__":
    sys.exit(main())
