#!/usr/bin/env python3
"""How long each way of training takes to bring the small GPT-2 to a fixed test loss, over a slow link.

It has the text, the model and the options of the study's case A. A cosine schedule needs its length in advance, so the
benchmark first finds the shortest run of each way that ends at the target, and then times that run over the link of
slow_link.py. The losses do not depend on the link. Exits 1 if a target is missed.
"""

import argparse
import functools
import math
import statistics
import sys
import tempfile
from pathlib import Path

from slow_link import train_over_link
from workloads import print_header, print_row, spread

sys.path.append(str(Path(__file__).resolve().parents[2] / "jobs"))
from study_cases import COMMON, all_cases
from study_runs import Launcher, Run, add_common_options

CASE = all_cases(Path())["A"]
GRID = 50
MOST_OF_SYNCHRONOUS = 0.2
DILOCO = "--split-data --sync diloco --outer-lr 1 --outer-momentum 0.5"
# The ranks, and the options. One team alone has all the text, which the link could bring it in a moment.
ALONE = {"One team alone": (1, ""), "One team alone, batch 16": (1, "--batch-size 16")}
SYNCHRONOUS = {"Synchronous, batch 16": (2, "--batch-size 16")}
METHODS = {
    "`average`": (2, "--split-data --sync average"),
    "`diloco`, outer lr 1 and momentum 0.5": (2, DILOCO),
    "The same, `--sync-delay 5` in bf16": (2, f"{DILOCO} --sync-delay 5 --exchange-dtype bf16"),
    "`--distill weights`, overlapped": (2, "--split-data --distill weights --distill-burn-in 450 --distill-overlap"),
    "`--distill logit`": (2, "--distill logit --distill-burn-in 450"),
}
# Real sites do not share a machine. This line shows what that costs the methods here; no target uses it.
APART = {"Two teams that exchange nothing": (2, "--split-data --teams 2")}
WAYS = ALONE | APART | SYNCHRONOUS | METHODS


def shortest_run(loss_after, target, steps):
    """The multiple of GRID that reaches the target where the one before does not."""
    too_few, enough = 0, math.inf
    while enough - too_few > GRID:
        loss = loss_after(steps)
        too_few, enough = (too_few, steps) if loss <= target else (steps, enough)
        # Near the target, the loss falls by about 0.3 for each factor of e in the steps.
        guess = GRID * math.ceil(steps * math.exp((loss - target) / 0.3) / GRID)
        steps = min(max(guess, too_few + GRID), enough - GRID)
    return enough


def time_over_link(options, folder, common, lengths):
    """The seconds of each way's runs, taken in turns."""
    seconds = {name: [] for name in WAYS}
    for _ in range(options.runs):
        for name, (ranks, way) in WAYS.items():
            if not seconds[name] or seconds[name][0] < 40:
                arguments = [*common, *way.split(), "--steps", lengths[name]]
                summary = train_over_link(options.codistill, arguments, options.rate, ranks)
                seconds[name].append(Run(folder, summary).seconds())
    return seconds


def report_targets(loss, seconds):
    """Returns whether both are met."""
    best, alone, synchronous = (
        min(statistics.median(seconds[name]) for name in group) for group in (METHODS, ALONE, SYNCHRONOUS)
    )
    print(
        f"\nTo {loss} nats, the best method takes {best / synchronous:.0%} of the synchronous time (at most "
        f"{MOST_OF_SYNCHRONOUS:.0%}),\nand {best / alone:.0%} of the time of one team alone (below 100%)."
    )
    return best <= MOST_OF_SYNCHRONOUS * synchronous and best < alone


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add_common_options(parser)
    parser.add_argument("--loss", type=float, nargs="+", default=[1.56, 1.65], help="the test losses to reach")
    parser.add_argument("--rate", default="100mbit", help="of the slow link, as tc spells it")
    parser.add_argument("--runs", type=int, default=3, help="of each way; one that takes over 40 s runs once")
    options = parser.parse_args()
    launcher = Launcher(options.codistill, options.mpirun)

    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        data = CASE.write(folder, 0)
        common = [*f"{COMMON} {CASE.options} --lr {CASE.lr} --batch-size {CASE.batch_size}".split(), *data.pooled]

        @functools.cache
        def loss_after(name, steps):
            ranks, way = WAYS[name]
            arguments = [*common, *way.split(), "--test-data", data.test, "--steps", steps]
            run = launcher.train(ranks, arguments, folder / f"{list(WAYS).index(name)}-{steps}")
            return statistics.mean(team["test_loss"] for team in run.summary["teams"])

        lengths, seconds = {}, {}
        for loss in options.loss:
            lengths[loss] = {name: shortest_run(functools.partial(loss_after, name), loss, 1000) for name in WAYS}
            seconds[loss] = time_over_link(options, folder, common, lengths[loss])

    print_header("Training", *(title for loss in lengths for title in (f"Steps to {loss} nats", "Seconds")))
    for name in WAYS:
        pairs = [(f"{lengths[loss][name]:,}", spread(seconds[loss][name], ".1f")) for loss in lengths]
        print_row(name, *(cell for pair in pairs for cell in pair))
    verdicts = [report_targets(loss, seconds[loss]) for loss in lengths]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
