#!/usr/bin/python3
"""Two teams on two hosts: what a long round trip costs at the start and at each checkpoint, and what a merge takes.

The hosts are network namespaces, as in the tests. It needs root.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
from harness import EXECUTABLE, Launch, RunFolder, write_rows
from hosts import launch_options, two_hosts

WEIGHT_BYTES = 4 * (13 * 2500 + 2501 * 2500 + 2501 * 4)


def train(codistill, arguments, **link):
    """The seconds until the first step is logged, and the summary."""
    with tempfile.TemporaryDirectory() as name, two_hosts(**link) as (near, far):
        folder = Path(name)
        command = f"train --data {write_rows(folder / 'rows.h5')} --out run --sync average --log-every 1 {arguments}"
        options, metrics = launch_options(near, far, folder, 1), folder / "run/metrics.jsonl"
        start = time.monotonic()
        with Launch(command, 2, cwd=folder, executable=codistill, **options) as job:
            job.wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0, 300)
            seconds = time.monotonic() - start
            job.finish(timeout=300)
        return seconds, RunFolder(folder / "run").summary


def measure(codistill):
    start, summary = train(codistill, "--hidden 8 --steps 4 --checkpoint-every 1", delay=0.1)
    saves = summary["checkpoints"]
    _, merged = train(codistill, "--hidden 2500,2500 --steps 2 --sync-every 1 --eval-every 2", rate="100mbit")
    return start, saves["write_seconds"] / saves["count"], max(team["wait_seconds"] for team in merged["teams"]) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--codistill", default=str(EXECUTABLE), help="program")
    parser.add_argument("--runs", type=int, default=3, help="of each case")
    options = parser.parse_args()
    names = ["From `mpirun` to the first step", "A checkpoint", f"A merge of {WEIGHT_BYTES / 1e6:.0f} MB"]
    print("| | Seconds |\n|---|---|")
    for name, *seconds in zip(names, *(measure(options.codistill) for _ in range(options.runs)), strict=True):
        print(f"| {name} | {statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f}) |")


if __name__ == "__main__":
    main()
