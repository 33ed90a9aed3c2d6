#!/usr/bin/env python3
"""Shows which way of training together pays.

Without options of `codistill train`, it runs the cases of docs/study.md, and exits with 1 if one misses its target.
Those of text need Debian's bible-kjv, those of MNIST-1D the Python package mnist1d, and H and I huggingface_hub.

With such options after `--`, it runs them alone, distilling, merging and fully synchronous:

    jobs/study.py -- --data train.h5 --test-data test.h5 --split-data --model cnn
"""

import argparse
import dataclasses
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from study_cases import CaseStudy, all_cases
from study_language import LANGUAGE_CASES
from study_runs import (
    Failure,
    Launcher,
    Run,
    add_common_options,
    cost_cells,
    mean_and_spread,
    percent,
    print_header,
    print_row,
)

# Options that only some ways take. The others would refuse them.
OF_DISTILLING = ["--distill", "--distill-every"]
OF_MERGING = ["--sync-every", "--sync-delay"]
OF_DILOCO = ["--outer-lr", "--outer-momentum"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_common_options(parser)
    add = parser.add_argument
    add("--seeds", type=positive, help="runs behind each line (default: each case's own, or 1)")
    add("--cases", nargs="+", choices=[*all_cases(Path()), *LANGUAGE_CASES], help="which cases to run (default: all)")
    add("--steps", type=positive, help="shorten the cases, to try the script")
    add("--fashion-mnist", type=Path, default="/usr/share/datasets/fashion-mnist", help="folder of IDX files")
    add("--team-size", type=positive, default=1, help="ranks in a team, with your own options (default: 1)")
    add("train_options", nargs="*", metavar="-- OPTIONS", help="of `codistill train`")
    options = parser.parse_args()
    if options.train_options and (options.cases or options.steps):
        parser.error("--cases and --steps are for the built-in cases. Options of `codistill train` go after --.")
    return options


def run_cases(options: argparse.Namespace, launcher: Launcher, folder: Path) -> bool:
    cases, all_met = all_cases(options.fashion_mnist), True
    for name in options.cases or [*cases, *LANGUAGE_CASES]:
        if name in LANGUAGE_CASES:
            title, run = LANGUAGE_CASES[name]
            print(f"\n{name}. {title}\n")
            all_met &= run(launcher, folder / name, options.seeds, options.steps)
            continue
        case = cases[name]
        case = dataclasses.replace(case, seeds=options.seeds or case.seeds, steps=options.steps or case.steps)
        print(f"\n{name}. {case.title}\n")
        all_met &= CaseStudy(case, launcher, folder / name).print_table()
    return all_met


def ways_for(train_options: list[str]) -> tuple[list[str], dict[str, list[str]], int]:
    """The options that all ways share, those that each adds, and the number of teams."""
    parser = argparse.ArgumentParser(prog="study.py --", allow_abbrev=False, add_help=False)
    for name in [*OF_DISTILLING, *OF_MERGING, *OF_DILOCO, "--sync", "--unlabelled-data"]:
        parser.add_argument(name, dest=name)
    parser.add_argument("--distill-overlap", action="store_true")
    parser.add_argument("--teams", type=positive)
    parser.add_argument("--team", action="append", default=[])
    parser.add_argument("--evaluators")  # They change no result, and would need ranks of their own.
    taken, common = parser.parse_known_args(train_options)

    def given(*names: str) -> list[str]:
        return [f"{name}={vars(taken)[name]}" for name in names if vars(taken)[name] is not None]

    def count(name: str) -> int:
        return sum(word.partition("=")[0] == name for word in common)

    distilling = ["--distill=weights", *given(*OF_DISTILLING), *["--distill-overlap"] * taken.distill_overlap]
    (common if count("--teacher") else distilling).extend(given("--unlabelled-data"))
    own: list[str] = []
    for setting in taken.team:
        needs_peers = re.search(":(distill-|temperature)", setting) and not count("--teacher")
        (distilling if needs_peers else own).append(f"--team={setting}")
    ways = {
        "alone": own,
        "distilling": [*own, *distilling],
        "averaging": [*own, "--sync=average", *given(*OF_MERGING)],
        "DiLoCo": [*own, "--sync=diloco", *given(*OF_MERGING, *OF_DILOCO)],
    }
    return common, ways, taken.teams or max(2, count("--data"))


def synchronous(alone: Run) -> tuple[str, list[str]]:
    """One team with everyone's rows and ranks. Sites that keep their rows can only merge after every step."""
    config = alone.config()
    if isinstance(config["data"], list) and len(config["data"]) > 1:
        return "synchronous (averaging in every step)", ["--sync=average", "--sync-every=1"]
    way = ["--teams=1", "--split-data=false", f"--batch-size={config['batch-size'] * config['teams']}"]
    if "steps" not in config and not config["split-data"]:
        way.append(f"--epochs={config['epochs'] * config['teams']}")  # Each of those teams saw every row.
    return "synchronous", way


def quality_cells(runs: list[Run], part: str) -> list[str]:
    def means(field: str) -> list[float]:
        return [statistics.mean(team[f"{part}_{field}"] for team in run.best_teams()) for run in runs]

    has_classes = runs[0].best_teams()[0][f"{part}_accuracy"] is not None
    return [mean_and_spread(means("loss"), 4), percent(means("accuracy")) if has_classes else ""]


def run_own_options(options: argparse.Namespace, launcher: Launcher, folder: Path) -> None:
    common, ways, teams = ways_for(options.train_options)

    def train(name: str, way: list[str]) -> list[Run]:
        seeds = [[f"--seed={seed}", f"--data-seed={seed}"] for seed in range(options.seeds)] if options.seeds else [[]]
        return [
            launcher.train(
                teams * options.team_size, [*common, f"--teams={teams}", *way, *words], folder / f"{name}-{n}"
            )
            for n, words in enumerate(seeds)
        ]

    runs = {"alone": train("alone", ways.pop("alone"))}
    first = runs["alone"][0]
    parts = [part for part in ("test", "pooled_validation", "validation") if f"{part}_loss" in first.best_teams()[0]]
    if not parts:
        sys.exit("error: the ways can only be compared on held-out rows. Add --test-data or --validation-fraction.")
    failures = {}
    for name, way in [*ways.items(), synchronous(first)]:
        try:
            runs[name] = train(name.split()[0], way)
        except Failure as failure:
            # Teams with unlike models cannot merge, and a rate that suits one way can diverge in another.
            if not failure.errors:
                raise
            failures[name] = failure.errors[0]

    title = parts[0].replace("_", " ").capitalize()
    print_header("Training", f"{title} loss", f"{title} accuracy", "At step", "Seconds", "MB sent")
    for name, of_way in runs.items():
        steps = statistics.mean(run.best_teams()[0]["step"] for run in of_way)
        print_row(name, *quality_cells(of_way, parts[0]), f"{steps:,.0f}", *cost_cells(of_way, teams))
    for name, error in failures.items():
        print(f"\nNo line for {name}: {error}")


def main() -> None:
    options = parse_options()
    launcher = Launcher(options.codistill, options.mpirun)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.out or Path(scratch)
            if options.train_options:
                run_own_options(options, launcher, folder)
            elif not run_cases(options, launcher, folder):
                sys.exit(1)
    except (OSError, ImportError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}. `jobs/study.py --help` says what the study needs.")


if __name__ == "__main__":
    main()
