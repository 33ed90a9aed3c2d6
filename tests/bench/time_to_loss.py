#!/usr/bin/env python3
"""How long codistill and PyTorch take to bring the small GPT-2 of the study's case A to a test loss.

A decaying schedule needs its length in advance. So the benchmark first finds the shortest run of each way that ends at
the target, and then times runs of that length, in turns. PyTorch takes as many steps as codistill needs with the same
options, in the fastest of its precisions and modes. Two sites are joined by the link of slow_link.py. Exits 1 if a
target is missed.
"""

import functools
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import workloads
from slow_link import train_over_link
from workloads import BENCH, PRECISIONS, execute, in_turn, print_header, print_row, spread

sys.path.append(str(Path(__file__).resolve().parents[2] / "jobs"))
from study_cases import GPT2, all_cases
from study_runs import Run

GRID = 25
COMMON = f"{GPT2} --decay matrices --weight-decay 0.03 --schedule linear --batch-size 8"
# Each way's settings are the best of a search by hand over the rate, warm-up, decay, schedule and batch.
ADAMW = "--optimizer adamw --lr 0.012 --weight-decay 0.1"
MUON = "--optimizer muon --lr 0.012 --warmup-steps 20"
MERGING = "--split-data --sync average --sync-every 8 --sync-delay 2 --exchange-dtype int2"
# The options, and a first guess of the steps. One site alone has all the text.
ALONE = {
    "AdamW": (ADAMW, 2500),
    "AdamW, batch 16": (f"{ADAMW} --batch-size 16 --lr 0.016 --warmup-steps 200", 1400),
    "Muon": (MUON, 1150),
    "Muon, batch 16": (f"{MUON} --batch-size 16 --lr 0.02", 700),
}
SITES, SYNCHRONOUS = "Two sites with Muon", "Two sites as one team, with Muon"
WAYS = ALONE | {SITES: (f"{MUON} --lr 0.024 {MERGING}", 725)}
# The most of another's time that each may take.
TARGETS = {"PyTorch with AdamW": 1 / 6, "PyTorch with Muon": 1 / 4, "one site": 0.7}


def shortest_run(loss_after, target, steps):
    """The multiple of GRID that reaches the target where the one before does not."""
    too_few, enough = 0, math.inf
    while enough - too_few > GRID:
        loss = loss_after(steps)
        too_few, enough = (too_few, steps) if loss <= target else (steps, enough)
        # Near the target, the loss falls by about 0.2 for each factor of e in the steps.
        guess = GRID * math.ceil(steps * math.exp((loss - target) / 0.2) / GRID)
        steps = min(max(guess, too_few + GRID), enough - GRID)
    return enough


class Trainers:
    def __init__(self, options, folder):
        self.options, self.folder = options, folder
        all_cases(Path())["A"].write(folder, 0)
        for name in ["train", "test"]:
            with h5py.File(folder / f"{name}.h5", "w") as file:
                file["tokens"] = np.fromfile(folder / f"{name}.txt", "u1")

    def arguments(self, way, steps):
        files = ["--data", self.folder / "train.h5", "--test-data", self.folder / "test.h5"]
        return [*files, *f"{COMMON} {way} --steps {steps}".split()]

    def ours(self, way, steps, ranks):
        """The test loss and the seconds."""
        arguments = [*self.arguments(way, steps), "--precision", workloads.FASTEST_PRECISION]
        summary = train_over_link(self.options.codistill, arguments, self.options.rate, ranks)
        return summary["teams"][0]["test_loss"], Run(self.folder, summary).seconds()

    def pytorch(self, way, steps, mode):
        """The same. Compiling does not count."""
        script = [self.options.python, BENCH / "torch_train.py", "--warm-up", *mode.split()]
        result = json.loads(execute([*script, *self.arguments(way, steps)], cores=1).stdout)
        return result["teams"][0]["test_loss"], result["seconds"]

    def fastest_mode(self, way):
        modes = [f"--precision {precision} {mode}" for precision in PRECISIONS for mode in ["", "--compile"]]
        return min(modes, key=lambda mode: self.pytorch(way, 60, mode)[1])


def main():
    parser = workloads.make_parser(__doc__)
    parser.add_argument("--loss", type=float, default=1.45, help="the test loss to reach")
    parser.add_argument("--rate", default="100mbit", help="of the slow link, as tc spells it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        trainers, lengths, measures = Trainers(options, Path(scratch)), {}, {}
        for name, (way, guess) in WAYS.items():
            ours = functools.partial(trainers.ours, way, ranks=2 if name == SITES else 1)
            lengths[name] = shortest_run(lambda steps, ours=ours: ours(steps)[0], options.loss, guess)
            measures[name] = functools.partial(ours, lengths[name])
        mode = trainers.fastest_mode(ALONE["Muon, batch 16"][0])
        for name, (way, _) in ALONE.items():
            lengths[f"PyTorch with {name}"] = lengths[name]
            measures[f"PyTorch with {name}"] = functools.partial(trainers.pytorch, way, lengths[name], mode)
        results = in_turn(options.repeats, **measures)
        # The link alone sets this time, so one run is enough.
        lengths[SYNCHRONOUS] = lengths["Muon, batch 16"]
        results[SYNCHRONOUS] = np.array([trainers.ours(ALONE["Muon, batch 16"][0], lengths[SYNCHRONOUS], 2)])

    print_header("Training", "Steps", "Test loss", "Seconds")
    for name, rows in results.items():
        print_row(name, f"{lengths[name]:,}", f"{rows[0, 0]:.3f}", spread(rows[:, 1], ".1f"))

    def least(prefix):
        return min(statistics.median(rows[:, 1]) for name, rows in results.items() if name.startswith(prefix))

    alone = least(("AdamW", "Muon"))
    shares = {other: least(SITES) / alone if other == "one site" else alone / least(other) for other in TARGETS}
    print(f"\ncodistill ran in {workloads.FASTEST_PRECISION}, and PyTorch with {mode}.")
    for other, share in shares.items():
        print(f"Share of the time of {other}: {share:.3f}, and at most {TARGETS[other]:.3f} is the target.")
    return 0 if all(share <= TARGETS[other] for other, share in shares.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
