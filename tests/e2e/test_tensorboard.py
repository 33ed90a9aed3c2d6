"""The event files say what metrics.jsonl says, to TensorBoard's own readers, whatever the run went through."""

import json
import shutil

import numpy as np
import pytest
from harness import SAMPLES, RunFolder, need_module, run, train
from resuming import HeldJob, contents

TAGS = ["lr", "train_loss", "distill_loss", "grad_norm"]
TAGS += ["test_loss", "test_accuracy", "validation_loss", "validation_accuracy"]
SAMPLE = SAMPLES / "format-1"


def reader(name):
    return need_module(f"tensorboard.backend.event_processing.{name}")


def expected_scalars(folder):
    scalars = {}
    for line in folder.metrics:
        sources = {f"team-{line['team']}": {tag: line.get(tag) for tag in TAGS}}
        if line["team"] == 0 and "ensemble" in line:
            sources["ensemble"] = {**line["ensemble"], "disagreement": line["disagreement"]}
        for name, values in sources.items():
            for tag, value in values.items():
                if value is not None:
                    scalars.setdefault((name, tag), []).append((line["step"], float(np.float32(value))))
    return scalars


class Board:
    """A TensorBoard that keeps watching. Without `purge`, it shows every event in the files, even a repeated one."""

    def __init__(self, folder, purge=True):
        self.path = str(folder.path / "tensorboard")
        self.runs = reader("plugin_event_multiplexer").EventMultiplexer(
            purge_orphaned_data=purge, tensor_size_guidance={"scalars": 0}
        )

    def scalars(self):
        self.runs.AddRunsFromDirectory(self.path).Reload()
        return {
            (name, tag): [(event.step, event.tensor_proto.float_val[0]) for event in self.runs.Tensors(name, tag)]
            for name, tags in self.runs.Runs().items()
            for tag in tags["tensors"]
        }


def assert_shows_the_metrics(folder):
    expected = expected_scalars(folder)
    assert ("team-0", "train_loss") in expected
    assert Board(folder).scalars() == expected
    assert Board(folder, purge=False).scalars() == expected


def launches(folder):
    return [json.loads(line) for line in (folder.path / "launches.jsonl").read_text().splitlines()]


def courses(folder):
    return [(launch["first_step"], launch["last_step"], launch["ending"]) for launch in launches(folder)]


def test_a_watching_tensorboard_follows_a_run_through_a_kill(data, tmp_path):
    options = f"--data {data} --test-data {data} --hidden 8 --distill weights --validation-fraction 0.1"
    options += " --batch-size 30 --steps 24 --checkpoint-every 10"
    folder = RunFolder(tmp_path)
    with HeldJob(f"--out {tmp_path} {options} --log-every 1", 2, "rename checkpoint-000001") as job:
        watching = Board(folder)
        job.wait_until(lambda: len(watching.scalars()["team-1", "train_loss"]) >= 20)
    # It logs other steps now, so whatever the watcher kept of steps 11 to 20 would show.
    train(tmp_path, f"{options} --log-every 7", 2)
    assert_shows_the_metrics(folder)
    assert watching.scalars() == expected_scalars(folder)
    assert ("ensemble", "disagreement") in watching.scalars()

    killed, resumed = launches(folder)
    assert (killed["first_step"], killed["ending"], killed["ranks"]) == (0, "interrupted", 2)
    assert killed["last_step"] >= 20
    assert courses(folder)[1] == (10, 24, "finished")
    assert killed["started"] < killed["ended"] < resumed["started"] < resumed["ended"]


@pytest.mark.parametrize("harm", ["cut", "flip", "remove", "go back"])
def test_the_next_launch_mends_the_files(harm, data, tmp_path):
    options = f"--data {data} --hidden 8 --log-every 2 --checkpoint-every 5 --keep 0"
    train(tmp_path, f"{options} --steps 10")
    folder = train(tmp_path, f"{options} --steps 20")
    first, _ = sorted((tmp_path / "tensorboard" / "team-0").iterdir())
    content = first.read_bytes()
    if harm == "remove":
        first.unlink()
    elif harm == "go back":
        options += f" --resume {folder.checkpoints[0]} --log-every 3"
    else:
        first.write_bytes(content[:-70] + (b"" if harm == "cut" else bytes([content[-70] ^ 1]) + content[-69:]))
    train(tmp_path, f"{options} --steps 30")
    assert_shows_the_metrics(folder)


def test_a_released_run_folder_gets_its_whole_history(tmp_path):
    folder = RunFolder(shutil.copytree(SAMPLE / "run", tmp_path / "run"))
    train(folder.path, f"--config {SAMPLE}/run/config.toml --data {SAMPLE}/train.h5", 2)
    assert_shows_the_metrics(folder)
    assert folder.metrics[0]["step"] == 4
    assert courses(folder) == [(0, 24, "interrupted"), (10, 30, "finished")]


def test_a_finished_run_gets_the_files_that_it_lacks_and_is_otherwise_left_alone(data, tmp_path):
    options = f"--data {data} --hidden 8"
    folder = train(tmp_path, options)
    shutil.rmtree(tmp_path / "tensorboard")
    train(tmp_path, options)
    assert_shows_the_metrics(folder)
    before = contents(tmp_path)
    train(tmp_path, options)
    assert contents(tmp_path) == before


def test_a_new_run_in_an_old_folder_shows_nothing_of_the_old_one(data, tmp_path):
    train(tmp_path, f"--data {data} --hidden 8 --teams 2", 2)
    shutil.rmtree(tmp_path / "checkpoints")
    folder = train(tmp_path, f"--data {data} --hidden 9 --steps 3")
    assert_shows_the_metrics(folder)
    assert courses(folder) == [(0, 3, "finished")]


def test_event_files_that_cannot_be_written_do_not_stop_the_run(data, tmp_path):
    (tmp_path / "tensorboard").write_text("in the way")
    (warning,) = run(f"train --out {tmp_path} --data {data} --hidden 8").lines("warning: ")
    assert f"{tmp_path}/tensorboard" in warning
    assert RunFolder(tmp_path).summary["epochs"] == 5


def test_released_event_files_and_launches_are_continued(tmp_path):
    folder = RunFolder(shutil.copytree(SAMPLES / "results-1" / "run", tmp_path / "run"))
    events, earlier = contents(folder.path / "tensorboard"), launches(folder)
    train(folder.path, f"--config {folder.path}/config.toml --data {SAMPLE}/train.h5 --steps 12")
    assert_shows_the_metrics(folder)
    assert events.items() < contents(folder.path / "tensorboard").items()
    assert launches(folder)[:2] == earlier
    assert courses(folder) == [(0, 4, "finished"), (4, 8, "finished"), (8, 12, "finished")]
