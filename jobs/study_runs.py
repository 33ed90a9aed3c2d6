"""Starts the runs of a study, and reads their results."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

MPI_DEFAULTS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
Json = dict[str, Any]


def add_common_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    built = Path(__file__).resolve().parents[1] / "build/bin/codistill"
    add("--codistill", type=Path, default=built if built.exists() else "codistill", help="program")
    add("--mpirun", default="mpirun", help="launcher, with any options of its own")
    add("--out", type=Path, help="keep the data and the runs here; on several nodes, all must see it")


@dataclass
class Run:
    folder: Path
    summary: Json

    def config(self) -> Json:
        return tomllib.loads((self.folder / "config.toml").read_text())

    def best_teams(self) -> list[Json]:
        """Each team's metrics for its final weights or, with a validation set, for the best ones."""
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        return [line for line in lines if line["step"] == self.summary.get("best_step", self.summary["steps"])]

    def seconds(self) -> float:
        """The slowest team's time in training steps."""
        teams = self.summary["teams"]
        return float(max(team["compute_seconds"] + team["reduce_seconds"] + team["wait_seconds"] for team in teams))

    def bytes_between(self, sites: int) -> float:
        """What one of so many sites sends to the others. One team that spans them sends gradients and weights."""
        if len(self.summary["teams"]) == sites:
            return float(max(team["bytes_sent"] for team in self.summary["teams"]))
        with h5py.File(max((self.folder / "checkpoints").glob("checkpoint-*.h5"))) as file:
            parameters = sum(tensor.size for name, tensor in file["teams/0/model"].items() if ".running_" not in name)
        ranks = self.summary["ranks"] - self.summary["evaluators"]
        return float(8 * parameters * ranks * (sites - 1) / sites**2 * self.summary["steps"])


class Failure(SystemExit):
    """Unless it is caught, it ends the script with the program's log."""

    def __init__(self, command: list[str], result: subprocess.CompletedProcess[str]) -> None:
        super().__init__(f"{shlex.join(command)}\nended with code {result.returncode}:\n{result.stderr}")
        self.errors = [
            line.removeprefix("error: ") for line in result.stderr.splitlines() if line.startswith("error: ")
        ]


@dataclass
class Launcher:
    codistill: Path
    mpirun: str

    def call(self, ranks: int, arguments: Sequence[object]) -> Json:
        command = [*shlex.split(self.mpirun), *map(str, ["-n", ranks, self.codistill, *arguments, "--json"])]
        # Otherwise the jobs of two sites would be bound to the same core.
        unbound = {"OMPI_MCA_hwloc_base_binding_policy": "none", "PRTE_MCA_hwloc_default_binding_policy": "none"}
        environment = MPI_DEFAULTS | (unbound if "--site" in arguments else {}) | dict(os.environ)
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode != 0:
            raise Failure(command, result)
        return dict(json.loads(result.stdout))

    def train(self, ranks: int, arguments: Sequence[object], folder: Path) -> Run:
        print(f"training {folder.name}", file=sys.stderr)
        return Run(folder, self.call(ranks, ["train", "--checkpoint-every", "1h", *arguments, "--out", folder]))


def mean_and_spread(values: Sequence[float], decimals: int) -> str:
    spread = f" ± {statistics.stdev(values):.{decimals}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{decimals}f}{spread}"


def percent(shares: Sequence[float]) -> str:
    return mean_and_spread([100 * share for share in shares], 1) + "%"


def cost_cells(runs: Sequence[Run], sites: int) -> list[str]:
    seconds = statistics.median(run.seconds() for run in runs)
    return [f"{seconds:.1f}", f"{statistics.mean(run.bytes_between(sites) for run in runs) / 1e6:,.2f}"]


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")
