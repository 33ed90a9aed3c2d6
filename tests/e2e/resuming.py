"""What the tests of checkpoints share: the run that they break, and ways to break it."""

import functools
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import h5py
import pytest
from harness import Launch, RunFolder, run, train, write_rows

SCRATCH = tempfile.TemporaryDirectory()
DATA = write_rows(Path(SCRATCH.name, "train.h5"))
# Each part of the state matters here, and no checkpoint falls on the end of an epoch or on a line of metrics.
ONE_TEAM = f"--data {DATA} --hidden 16,8 --dropout 0.1 --batch-size 30 --lr 0.01 --log-every 4 --normalize auto"
TWO_TEAMS = f"{ONE_TEAM} --distill weights --distill-every 3 --distill-overlap --validation-fraction 0.1"
MODEL = {1: ONE_TEAM, 2: ONE_TEAM, 4: TWO_TEAMS}
LENGTH = "--steps 20 --schedule cosine --warmup-steps 3 --checkpoint-every 5"


def recipe(ranks):
    """A run with the checkpoints 0 to 3, at the steps 5 to 20."""
    return f"{MODEL[ranks]} {LENGTH}"


@functools.cache
def unbroken(arguments, ranks):
    return train(tempfile.mkdtemp(dir=SCRATCH.name), f"{arguments} --keep 0", ranks)


def cut_short(out, ranks, newest):
    """The recipe's folder as if its job had died before the checkpoint after `newest`, with the metrics far ahead."""
    folder = RunFolder(Path(shutil.copytree(unbroken(recipe(ranks), ranks).path, out, dirs_exist_ok=True)))
    cut_back(folder, newest + 1)
    return folder


def assert_same_run(folder, expected):
    assert folder.hashes == expected.hashes
    assert folder.untimed_metrics == expected.untimed_metrics
    assert hidden_files(folder.path) == []


def assert_finishes_unharmed(out, ranks, arguments=None, **options):
    """The command ends as if nothing had happened. Returns what it said."""
    arguments = arguments or recipe(ranks)
    result = run(f"train --out {out} {arguments}", ranks, **options)
    assert_same_run(RunFolder(Path(out)), unbroken(arguments, ranks))
    return result


def hidden_files(out):
    return sorted(path.name for path in Path(out).rglob(".*"))


def numbers(out):
    return [int(path.stem.split("-")[1]) for path in RunFolder(Path(out)).checkpoints]


def contents(out):
    return {path: path.read_bytes() for path in Path(out).rglob("*") if path.is_file()}


def step_of(path):
    with h5py.File(path) as file:
        return int(file.attrs["step"])


def ckpt(arguments, expect=0, **options):
    return json.loads(run(f"ckpt {arguments} --json", expect=expect, **options).stdout)


def flip(path, offset, mask=0x10):
    content = bytearray(path.read_bytes())
    content[offset] ^= mask
    path.write_bytes(content)


def flip_data(path, dataset="teams/0/optimizer/exp_avg/layers.1.weight"):
    with h5py.File(path) as file:
        offset = file[dataset].id.get_offset()
    flip(path, offset + 1)


class HeldJob(Launch):
    """A job that stands at a call of tests/faults/disk.cpp, such as "write checkpoint-000001"."""

    def __init__(self, arguments, ranks, at, on_rank=0, env=None, fault="disk", command="train"):
        self.gate = Path(tempfile.mkdtemp(dir=SCRATCH.name), "gate")
        self.gate.touch()
        settings = {"DISK_FAULT": f"hold {at}", "DISK_RANK": str(on_rank), "DISK_GATE": str(self.gate)}
        super().__init__(f"{command} {arguments}", ranks, env={**settings, **(env or {})}, fault=fault)

    def __enter__(self):
        try:
            self.wait_until(self.gate.with_suffix(".reached").exists)
        except BaseException:
            self.__exit__()
            raise
        return self

    def release(self):
        self.gate.unlink()
        return self


def require(command, what):
    """Skips the test unless the command succeeds. In CI nothing is skipped."""
    probe = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    if probe.returncode != 0:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}. {probe.stderr.strip()}")


def assert_resumes_to_the_same_bits(out, arguments, ranks, breaks, **options):
    """Runs it whole, and then again from each of those steps. Returns the folder."""
    arguments += " --log-every 4 --checkpoint-every 1 --keep 0"
    folder = train(out, arguments, ranks, **options)

    def outcome():
        return folder.hashes, folder.untimed_metrics, [team["train_loss"] for team in folder.summary["teams"]]

    unbroken, steps = outcome(), folder.summary["steps"]
    for step in sorted(breaks, reverse=True):
        cut_back(folder, step)
        train(out, arguments, ranks, **options)
        assert folder.summary["checkpoints"]["count"] == steps - step
        assert outcome() == unbroken, f"from step {step}"
    return folder


def cut_back(folder, checkpoints):
    """As if the job had died after writing so many."""
    for later in [*folder.checkpoints[checkpoints:], folder.path / "summary.json"]:
        later.unlink()
