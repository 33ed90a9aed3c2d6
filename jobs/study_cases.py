"""The study's cases, and how one is run."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import study_data
from study_data import Data
from study_runs import Launcher, Run, cost_cells, mean_and_spread, percent, print_header, print_row

COMMON = "--optimizer adamw --decay matrices --schedule cosine --weight-decay 0.1 --eval-every 1e9"
GPT2 = "--model gpt2 --layers 2 --width 64 --heads 4 --context 64 --warmup-steps 100 --betas 0.9,0.99 --clip-norm 1"
CNN = "--model cnn --channels 32,32,32 --hidden none --augment roll=3 --warmup-steps 50 --normalize none"
SYNCHRONOUS = "synchronous"
ALONE = "alone"
TUNED = "alone, tuned and stopped early"
AVERAGE = {"`average`": "--sync average"}
DILOCO = {"`diloco`, outer lr 1 and momentum 0.5": "--sync diloco"}
PUBLISHED_DILOCO = {"`diloco`, 0.7 and 0.9": "--sync diloco --outer-lr 0.7 --outer-momentum 0.9"}


def distilling(burn_in: int) -> dict[str, str]:
    return {"`--distill weights`": f"--distill weights --distill-burn-in {burn_in}"}


@dataclass
class Case:
    title: str
    write: Callable[[Path, int], Data]  # From a folder and a seed.
    options: str
    lr: float
    batch_size: int
    steps: int
    ways: dict[str, str]  # The first is the one that has a target.
    target: float | None = None  # A gain in nats, or an accuracy.
    alone: str = ""
    stops_early: bool = False
    teams: int = 2
    seeds: int = 3


def all_cases(fashion_mnist: Path) -> dict[str, Case]:
    taught = "--weight-decay 0.03 --temperature 4 --teacher {teacher}"
    delayed = {"The same, `--sync-delay 5` in bf16": "{first} --sync-delay 5 --exchange-dtype bf16"}
    quantized = {f"`diloco` in `{kind}`": f"{{first}} --exchange-dtype {kind}" for kind in ("int4", "int2")}
    return {
        "A": Case(
            "Text, 1.9 MB a team",
            lambda folder, _: study_data.write_bible(folder, 464, 32),
            GPT2,
            lr=0.006,
            batch_size=8,
            steps=1500,
            ways=DILOCO | delayed | quantized | PUBLISHED_DILOCO | AVERAGE | distilling(450) | {SYNCHRONOUS: ""},
            target=0.05,
        ),
        "B": Case(
            "Text, 32 kB a team",
            lambda folder, _: study_data.write_bible(folder, 8, 8),
            GPT2,
            lr=0.008,
            batch_size=8,
            steps=1500,
            ways=distilling(450) | AVERAGE,
            target=0.05,
            alone="--weight-decay 0.5",
            stops_early=True,
        ),
        "C": Case(
            "MNIST-1D, each team with 90% of five classes and 10% of the others",
            lambda folder, seed: study_data.write_skewed_signals(folder, seed, 0.9),
            CNN,
            lr=0.01,
            batch_size=64,
            steps=2000,
            ways=AVERAGE | DILOCO | distilling(200) | {SYNCHRONOUS: ""},
            target=0.973,
        ),
        "D": Case(
            "MNIST-1D, an MLP taught by the CNN",
            lambda folder, _: study_data.write_signals(folder),
            "--hidden 100,100 --augment roll=4 --warmup-steps 50 --normalize none",
            lr=0.01,
            batch_size=64,
            steps=20_000,
            ways={
                "`--teacher`, `--unlabelled-data`": f"{taught} --unlabelled-data {{unlabelled}}",
                "`--teacher`": taught,
            },
            target=0.935,
            teams=1,
            seeds=2,
        ),
        "E": Case(
            "MNIST-1D, each team with five classes only",
            lambda folder, seed: study_data.write_skewed_signals(folder, seed, 1),
            CNN,
            lr=0.01,
            batch_size=64,
            steps=2000,
            ways=AVERAGE | DILOCO | PUBLISHED_DILOCO | distilling(200),
        ),
        "F": Case(
            "Fashion-MNIST, 30,000 clean images a team, for the default MLP",
            lambda *_: study_data.split_images(fashion_mnist),
            "--warmup-steps 50",
            lr=0.004,
            batch_size=128,
            steps=2350,
            ways=AVERAGE | distilling(200) | {SYNCHRONOUS: ""},
        ),
        "G": Case(
            "Fashion-MNIST, 2,250 images a team of which 40% have wrong labels, for the default MLP",
            lambda folder, seed: study_data.write_mislabelled_images(folder, seed, fashion_mnist),
            "--optimizer adam --decay all --weight-decay 0 --schedule constant",
            lr=0.001,
            batch_size=128,
            steps=2000,
            ways={"`--distill weights`, weight 3": "--distill weights --distill-burn-in 200 --distill-weight 3"},
            stops_early=True,
        ),
    }


class CaseStudy:
    """A score is the teams' mean test accuracy, or for text their test loss negated: higher is better."""

    def __init__(self, case: Case, launcher: Launcher, folder: Path) -> None:
        self.case, self.launcher, self.folder = case, launcher, folder
        self.data = []
        for seed in range(case.seeds):
            (folder / f"data-{seed}").mkdir(parents=True, exist_ok=True)
            self.data.append(case.write(folder / f"data-{seed}", seed))
        self.is_text = "gpt2" in case.options

    def train(self, name: str, seed: int, options: list[object]) -> Run:
        case = self.case
        sizes = ["--lr", case.lr, "--batch-size", case.batch_size, "--steps", case.steps]
        arguments = [*COMMON.split(), *sizes, "--seed", seed, "--data-seed", seed, *options]
        label = "-".join("".join(c if c.isalnum() or c == "." else " " for c in name).split())
        return self.launcher.train(case.teams, arguments, self.folder / f"{label}-{seed}")

    def options_for(self, way: str, seed: int, stops_early: bool) -> list[object]:
        data = self.data[seed].of_teams
        if stops_early:
            data = [*self.data[seed].with_validation, "--eval-every", max(100, self.case.steps // 20)]
        return [*self.case.options.split(), *data, *way.split()]

    def run_way(self, name: str, seed: int) -> Run:
        if name == SYNCHRONOUS:
            whole_batch = ["--batch-size", self.case.teams * self.case.batch_size]
            return self.train(name, seed, [*self.case.options.split(), *self.data[seed].pooled, *whole_batch])
        way = self.case.ways.get(name, self.case.alone).replace("{first}", next(iter(self.case.ways.values())))
        files = {"{unlabelled}": self.folder / f"data-{seed}/unlabelled.h5"}
        if "{teacher}" in way:
            steps = ["--steps", math.ceil(self.case.steps / 10)]
            files["{teacher}"] = self.train("cnn", seed, [*CNN.split(), *self.data[seed].pooled, *steps]).folder
        options = self.options_for(way, seed, self.case.stops_early)
        return self.train(name, seed, [files.get(str(word), word) for word in options])

    def run_stopping_early(self, lr: float, seed: int) -> Run:
        return self.train(f"alone at {lr:g}", seed, [*self.options_for(self.case.alone, seed, True), "--lr", lr])

    def tuned_rate(self) -> float:
        """Doubles or halves the rate for as long as the first seed's validation loss falls."""
        losses: dict[float, float] = {}
        best = self.case.lr
        while untried := [lr for lr in (best, 2 * best, best / 2) if lr not in losses]:
            losses |= {lr: self.run_stopping_early(lr, 0).summary["best_validation_loss"] for lr in untried}
            best = min(losses, key=losses.__getitem__)
        return best

    def score(self, run: Run) -> float:
        """The test set is not given to the runs, which would evaluate it whenever they validate."""
        model = ["--checkpoint", run.folder, *(["--best"] if "best_step" in run.summary else [])]
        hashes = [team["weights_hash"] for team in run.summary["teams"]]
        teams = range(len(hashes) if "best_step" in run.summary else len(set(hashes)))
        results = [self.launcher.call(2, ["eval", *model, "--team", t, "--data", self.data[0].test]) for t in teams]
        return float(statistics.mean(-r["loss"] if self.is_text else r["accuracy"] for r in results))

    def print_table(self) -> bool:
        """Returns whether the case has met its target, or has none."""
        seeds, rate = range(self.case.seeds), self.tuned_rate()
        runs = {ALONE: [self.run_way(ALONE, seed) for seed in seeds]}
        runs[f"{TUNED} (lr {rate:g})"] = [self.run_stopping_early(rate, seed) for seed in seeds]
        runs |= {name: [self.run_way(name, seed) for seed in seeds] for name in self.case.ways}
        scores = {name: [self.score(run) for run in of_way] for name, of_way in runs.items()}
        means = {name: statistics.mean(values) for name, values in scores.items()}
        baseline = max(mean for name, mean in means.items() if name not in self.case.ways)

        print_header("Training", "Test loss" if self.is_text else "Test accuracy", "Gain", "Seconds", "MB sent")
        for name, values in scores.items():
            quality = mean_and_spread([-value for value in values], 3) if self.is_text else percent(values)
            gain = means[name] - baseline
            gain_text = f"{gain:+z.3f}" if self.is_text else f"{100 * gain:+z.1f}"
            print_row(name, quality, gain_text * (name in self.case.ways), *cost_cells(runs[name], self.case.teams))
        if self.case.target is None:
            return True
        first = next(iter(self.case.ways))
        is_met = means[first] - (baseline if self.is_text else 0) >= self.case.target
        target = f"a gain of {self.case.target}" if self.is_text else f"{self.case.target:.1%}"
        print(f"\n{first} {'meets' if is_met else 'MISSES'} its target of {target}.")
        return is_met
