"""The study's cases that tune a pretrained language model."""

import json
import re
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from study_runs import Json, Launcher, Run, mean_and_spread, percent, print_header, print_row

STUDENT, TEACHER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M"
BOOKS = {"Genesis": "gen1:1-50:26", "Psalms": "ps1:1-150:6", "Job": "job1:1-42:17", "John": "john1:1-21:25"}
TRAINING_VERSES, TEST_VERSES, STEPS, TARGET = 200, 40, 80, 0.68
LORA = "--lora 8 --optimizer adamw --lr 1e-3 --schedule cosine --clip-norm 1 --precision bf16"


def download(name: str) -> str:
    from huggingface_hub import snapshot_download

    files = ["*.json", "merges.txt", "model.safetensors"]
    return str(snapshot_download(name, allow_patterns=files, ignore_patterns="onnx/*"))


def write_jsonl(path: Path, documents: list[Json]) -> Path:
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


def split_verses(book: str, seed: int) -> tuple[list[Json], list[Json]]:
    """Chats for training and for testing, from the book's verses of 8 to 16 words. No verse is in both."""
    text = subprocess.run(["bible", "-l100000", BOOKS[book]], stdout=subprocess.PIPE, text=True, check=True).stdout
    verses = sorted({verse for verse in re.findall(r"^ +\d+ (.*)", text, re.M) if 8 <= len(verse.split()) <= 16})
    chats = [
        {"messages": [{"role": "user", "content": f"Which book? {verse}"}, {"role": "assistant", "content": book}]}
        for verse in np.random.default_rng(seed).permutation(verses)
    ]
    return chats[TEST_VERSES : TEST_VERSES + TRAINING_VERSES], chats[:TEST_VERSES]


class VerseStudy:
    """Two sites each have two of four books, and tune a model to name a verse's book."""

    def __init__(self, launcher: Launcher, folder: Path, seed: int, steps: int) -> None:
        folder.mkdir(parents=True)
        training, tests = zip(*(split_verses(book, seed) for book in BOOKS), strict=True)
        self.launcher, self.folder = launcher, folder
        self.sites = {
            "north": write_jsonl(folder / "north.jsonl", training[0] + training[1]),
            "south": write_jsonl(folder / "south.jsonl", training[2] + training[3]),
        }
        self.everything = write_jsonl(folder / "all.jsonl", [chat for book in training for chat in book])
        self.tests = [chat for book in tests for chat in book]
        self.test_file = write_jsonl(folder / "test.jsonl", self.tests)
        self.common = [*LORA.split(), "--steps", steps, "--seed", seed, "--data-seed", seed]

    def train(self, name: str, data: Path, batch_size: int, *more: object, model: str = STUDENT) -> Run:
        arguments = ["--model", download(model), "--data", data, "--batch-size", batch_size, *self.common, *more]
        return self.launcher.train(1, arguments, self.folder / name)

    def train_sites(self) -> Run:
        """Each is a job of its own."""
        shared = ["--sync", "average", "--sync-every", 5, "--exchange", self.folder / "exchange"]
        shared += ["--sites", ",".join(self.sites)]
        with ThreadPoolExecutor() as jobs:
            north, _ = jobs.map(lambda site: self.train(site, self.sites[site], 8, *shared, "--site", site), self.sites)
        return north

    def accuracy(self, run: Run) -> float:
        answers = run.folder / "answers.jsonl"
        files = ["--checkpoint", run.folder, "--data", self.test_file, "--output", answers]
        self.launcher.call(1, ["generate", *files, "--max-tokens", 8, "--precision", "bf16"])
        texts = [json.loads(line)["text"] for line in answers.read_text().splitlines()]
        return statistics.fmean(
            text == chat["messages"][-1]["content"] for text, chat in zip(texts, self.tests, strict=True)
        )

    def loss(self, run: Run) -> float:
        files = ["--checkpoint", run.folder, "--data", self.test_file]
        return float(self.launcher.call(1, ["eval", *files, "--precision", "bf16"])["loss"])


def print_results(studies: list[VerseStudy], ways: dict[str, list[Run]]) -> dict[str, float]:
    """Returns each way's mean accuracy."""
    print_header("Training", "Exact answers", "Test loss", "Seconds", "MB sent")
    accuracies = {}
    for name, runs in ways.items():
        shares = [study.accuracy(run) for study, run in zip(studies, runs, strict=True)]
        losses = [study.loss(run) for study, run in zip(studies, runs, strict=True)]
        sent = statistics.mean(run.summary["teams"][0]["bytes_sent"] for run in runs) / 1e6
        seconds = statistics.median(run.seconds() for run in runs)
        print_row(name, percent(shares), mean_and_spread(losses, 3), f"{seconds:.0f}", f"{sent:,.1f}")
        accuracies[name] = statistics.mean(shares)
    return accuracies


def run_sites(launcher: Launcher, folder: Path, seeds: int | None, steps: int | None) -> bool:
    studies = [VerseStudy(launcher, folder / f"seed-{seed}", seed, steps or STEPS) for seed in range(seeds or 3)]
    joint = "two sites, averaging every 5 steps"
    ways = {
        "one site alone": [study.train("alone", study.sites["north"], 8) for study in studies],
        joint: [study.train_sites() for study in studies],
        "all the data in one place, batch 16": [study.train("pooled", study.everything, 16) for study in studies],
    }
    accuracy = print_results(studies, ways)[joint]
    print(f"\nThe sites' model {'meets' if accuracy >= TARGET else 'misses'} its target of {TARGET:.0%}.")
    return accuracy >= TARGET or steps is not None


def run_teacher(launcher: Launcher, folder: Path, seeds: int | None, steps: int | None) -> bool:
    """The teacher has no chat template, so it is tuned with the student's. It has no target."""
    studies = [VerseStudy(launcher, folder / f"seed-{seed}", seed, steps or STEPS) for seed in range(seeds or 2)]
    ways: dict[str, list[Run]] = {}
    for study in studies:
        teacher = study.train("teacher", study.everything, 8, "--tokenizer", download(STUDENT), model=TEACHER)
        runs = {
            "the 135M, plain fine-tuning": study.train("plain", study.everything, 8),
            "taught by the 360M as it is": study.train("raw", study.everything, 8, "--teacher", download(TEACHER)),
            "taught by the tuned 360M": study.train("taught", study.everything, 8, "--teacher", teacher.folder),
            "the tuned 360M itself": teacher,
        }
        for name, run in runs.items():
            ways.setdefault(name, []).append(run)
    print_results(studies, ways)
    return True


LANGUAGE_CASES = {
    "H": ("Two sites tune one language model", run_sites),
    "I": ("A larger language model as the teacher", run_teacher),
}
