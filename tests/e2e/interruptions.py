"""Trains with random options, interrupts with random signals, resumes, and compares with the unbroken run.

As a script: interruptions.py [--runs 200] [--seed 1000]. Run N repeats with --runs 1 --seed N, apart from its timing.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2

import onnx_cases
import table_cases
from harness import Launch, RunFolder, make_rows, read_weights, train, write_h5, write_rows
from images import CNN, write_images
from kills import send, wait_for_end
from numpy_model import distance
from resuming import hidden_files
from texts import GPT2, write_text


# Each of these writes its data, and returns the options of a model for it.
def mlp(draws, folder):
    write_rows(folder / "data.h5")
    extra = draws.choice(["", "--normalize standard", "--class-weights balanced", "--data-memory 8kB"])
    return f"--data data.h5 --hidden 16,8 --batch-size 30 --dropout {draws.choice([0, 0.2])} {extra}"


def regression(draws, folder):
    x, _ = make_rows()
    write_h5(folder / "data.h5", x=x, y=50 * x[:, :2] + 3)
    activation = draws.choice(["tanh", "relu"])
    return f"--data data.h5 --hidden 8 --batch-size 25 --normalize-targets standard --activation {activation}"


def table(_, folder):
    table_cases.write_csv(folder / "data.csv", table_cases.make_columns())
    return "--data data.csv --categorical zone --missing impute --hidden 8 --batch-size 16"


def cnn(draws, folder):
    write_images(folder / "data.h5")
    norm = draws.choice(["batch", "group", "none"])
    return f"--data data.h5 {CNN} --norm {norm} {draws.choice(['', '--augment shift=1,flip'])}"


def resnet(_, folder):
    write_images(folder / "data.h5", rows=64)
    return "--data data.h5 --model resnet18 --batch-size 8 --steps 6"


def gpt2(draws, folder):
    write_text(folder / "data.txt", words=600)
    return f"--data data.txt {GPT2} --dropout {draws.choice([0, 0.1])} {draws.choice(['', '--data-memory 2kB'])}"


def onnx(draws, folder):
    name = draws.choice(["unet", "encoder", "mobilenet", "field", "tokens"])
    onnx_cases.write_data(onnx_cases.CASES[name], folder)
    return f"--data data.h5 --model {onnx_cases.FOLDER / name}.onnx --batch-size 6"


MODELS = [mlp, cnn, gpt2, onnx, regression, table, resnet]
# The options of each method, and its teams.
METHODS = {
    "weights": ("--distill weights --distill-every 3 --distill-burn-in 2", 2),
    "diloco": ("--sync diloco --sync-every 4 --sync-delay 2 --split-data", 2),
    "teacher": ("--teacher teacher --distill-loss mse", 1),
    "logit": ("--distill logit --team 1:lr=0.002", 2),
    "average": ("--sync average --sync-every 3 --teams 3 --exchange-dtype bf16", 3),
    "overlapped": ("--distill weights --distill-every 4 --distill-overlap --exchange-dtype bf16 --split-data", 2),
    "unlabelled": ("--teacher teacher --unlabelled-data {data}", 1),
    "one team": ("", 1),
    "independent": ("--teams 2", 2),
}
OPTIMIZERS = ["adam", "adamw --weight-decay 0.1 --decay matrices", "lamb", "sgd --momentum 0.9 --nesterov"]
EXTRAS = [
    "--schedule cosine --warmup-steps 3",
    "--clip-norm 1",
    "--accumulate 2",
    "--no-shuffle",
    "--test-data {data} --eval-every 7",
    "--validation-fraction 0.2",
]


@dataclass
class Recipe:
    name: str
    options: str
    rank_counts: list


def draw_recipe(seed, folder):
    """Consecutive seeds go through all pairs of a model and a method."""
    draws = random.Random(seed)
    model, name = MODELS[seed % len(MODELS)], list(METHODS)[seed % len(METHODS)]
    if model is resnet and draws.random() < 0.75:
        model = cnn  # A ResNet's checkpoints take most of the time.
    (method, teams), own = METHODS[name], model(draws, folder)
    if "--teacher" in method:
        train("teacher", f"{own} --steps 2", cwd=folder)
    extras = [extra for extra in EXTRAS if draws.random() < 0.35]
    if "--validation-fraction 0.2" in extras and draws.random() < 0.3:
        extras.append("--patience 2")
    evaluators = int(any("--test-data" in extra for extra in extras) and draws.random() < 0.5)
    team_sizes = [size for size in (1, 2, 3) if size * teams + evaluators <= 4]
    if model in (mlp, regression, table) and draws.random() < 0.3:
        extras.append("--reproducible")
    else:
        team_sizes = [draws.choice(team_sizes)]
    saving = f"--checkpoint-every {draws.choice([1, 2, 5, 'epoch', '20ms'])} --keep {draws.randint(1, 3)}"
    common = f"--steps {draws.randint(30, 60)} --log-every {draws.randint(1, 5)} --evaluators {evaluators} {saving}"
    options = f"{common} {own} --optimizer {draws.choice(OPTIMIZERS)} {method} {' '.join(extras)}"
    ranks = [size * teams + evaluators for size in team_sizes]
    return Recipe(f"{model.__name__}, {name}", options.format(data=own.split()[1]), ranks)


def interrupt_once(recipe, folder, draws, seconds):
    """Returns the signal's name, or None if the run ended first. `seconds` is how long the unbroken run trained."""
    ranks, number = (
        draws.choice(recipe.rank_counts),
        draws.choice([SIGKILL, SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2]),
    )
    launches = folder / "run" / "launches.jsonl"
    earlier = launches.read_text() if launches.exists() else ""
    is_early = draws.random() < 0.15
    with Launch(f"train --out run {recipe.options}", ranks, cwd=folder) as job:
        job.wait_until(lambda: job.process.poll() is not None or len(job.rank_pids()) == ranks)
        pids = list(job.rank_pids().values()) or [job.process.pid]
        job.wait_until(
            lambda: (
                is_early or job.process.poll() is not None or (launches.exists() and launches.read_text() != earlier)
            )
        )
        time.sleep(draws.uniform(0, 0.3 if is_early else seconds / 2))
        if job.process.poll() is None:
            send(draws.choice([pids, [draws.choice(pids)]]), number)
        result = job.finish(expect=None)
        wait_for_end(pids)
    if number != SIGKILL and not is_early:
        assert result.code in (0, 75), result.stderr
    return number.name if result.code != 0 else None


def outcome_of(folder, is_reproducible):
    # With --reproducible the ranks change, and what is sent depends on them.
    def untimed(fields):
        return {
            k: v
            for k, v in fields.items()
            if not k.endswith("_seconds") and not (is_reproducible and k == "bytes_sent")
        }

    summary = folder.summary
    return {
        "teams": [untimed(team) for team in summary["teams"]],
        "metrics": [untimed(line) for line in folder.metrics],
        **{
            key: summary.get(key) for key in ("steps", "ensemble", "best_step", "best_validation_loss", "stopped_early")
        },
    }


def check_one(seed):
    """Returns the signals that have interrupted the run."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, draws = Path(scratch), random.Random(-seed)
        recipe = draw_recipe(seed, folder)
        print(f"{seed}: {recipe.name} on {recipe.rank_counts} ranks: {recipe.options}", flush=True)
        with Launch(f"train --out unbroken {recipe.options}", recipe.rank_counts[0], cwd=folder) as job:
            job.wait_until((folder / "unbroken" / "launches.jsonl").exists)
            start = time.monotonic()
            job.wait_until((folder / "unbroken" / "summary.json").exists)
            seconds = time.monotonic() - start
            job.finish()
        signals = Counter(
            filter(None, (interrupt_once(recipe, folder, draws, seconds) for _ in range(draws.randint(2, 3))))
        )
        train("run", recipe.options, draws.choice(recipe.rank_counts), cwd=folder)

        resumed, unbroken = RunFolder(folder / "run"), RunFolder(folder / "unbroken")
        is_reproducible = "--reproducible" in recipe.options
        assert outcome_of(resumed, is_reproducible) == outcome_of(unbroken, is_reproducible)
        if "best_step" in unbroken.summary:
            assert distance(*(read_weights(run.path / "checkpoints/best.h5") for run in (resumed, unbroken))) == 0
        assert hidden_files(resumed.path) == []
        return signals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    signals = sum((check_one(seed) for seed in range(options.seed, options.seed + options.runs)), Counter())
    print(
        f"{options.runs} runs ended as their unbroken runs did, after {signals.total()} interruptions: {dict(signals)}"
    )


if __name__ == "__main__":
    main()
