"""Work that must not grow with the number of files. It is counted, not timed."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from harness import make_rows, run, train, write_h5
from resuming import ONE_TEAM, numbers
from texts import GPT2


def opened_files(log):
    return Counter(Path(line.split(" ", 3)[3]).name for line in log.read_text().splitlines() if " open " in line)


def test_a_save_opens_no_earlier_checkpoint_twice(tmp_path):
    options, log = f"{ONE_TEAM} --checkpoint-every 1 --keep 10", tmp_path / "log"
    train(tmp_path / "run", f"{options} --steps 12")
    train(tmp_path / "run", f"{options} --steps 40", fault="disk", env={"DISK_LOG": str(log)})
    opened = opened_files(log)
    assert opened["checkpoint-000005.h5"] == 1 and opened["checkpoint-000025.h5"] == 0
    assert numbers(tmp_path / "run") == [11, *range(30, 40)]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    x, y = make_rows(rows=2400)
    for part in range(60):
        write_h5(folder / f"{part}.h5", x=x[part::60], y=y[part::60])
        np.save(folder / f"{part}.npy", y[part::60].repeat(20))
    return folder


@pytest.mark.parametrize("options", ["--data '{}/*.h5' --hidden 8", f"--data '{{}}/*.npy' {GPT2}"])
def test_streaming_opens_a_shard_no_more_often_in_a_longer_run(options, shards, tmp_path):
    def openings(steps):
        log, arguments = tmp_path / f"{steps}.log", f"{options.format(shards)} --data-memory 24kB --steps {steps}"
        train(tmp_path / str(steps), f"{arguments} --batch-size 16", fault="disk", env={"DISK_LOG": str(log)})
        return sum(count for name, count in opened_files(log).items() if (shards / name).is_file())

    assert 60 <= openings(400) == openings(1) <= 60 * 8


def test_there_may_be_more_shards_than_descriptors(shards, tmp_path):
    options = f"--data '{shards}/*.h5' --hidden 8 --data-memory 24kB --batch-size 16 --epochs 1"
    limited = train(tmp_path / "a", options, prefix=["prlimit", "--nofile=48"])
    assert limited.hashes == train(tmp_path / "b", options).hashes


def test_the_log_names_the_option_when_checkpoints_dominate(tmp_path):
    (tmp_path / "gate").touch()
    slow_disk = {"fault": "disk", "env": {"DISK_FAULT": "slow rename checkpoint-", "DISK_GATE": f"{tmp_path}/gate"}}
    assert run(f"train --out {tmp_path}/a {ONE_TEAM} --epochs 11", **slow_disk).stderr.count("--checkpoint-every") == 1
    assert (
        "--checkpoint-every"
        not in run(f"train --out {tmp_path}/b {ONE_TEAM} --epochs 11 --checkpoint-every 1h", **slow_disk).stderr
    )
