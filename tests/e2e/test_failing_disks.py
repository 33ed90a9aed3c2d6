"""A disk that is full, fails or lies stops the job with code 3, and leaves the older checkpoints valid."""

import contextlib
import subprocess
from pathlib import Path

import pytest
from harness import run
from resuming import HeldJob, assert_finishes_unharmed, ckpt, cut_short, hidden_files, numbers, recipe, require

FULL = "No space left on device"
# Its checkpoints span many pages, so that no rank can write its share into the pages of the metadata.
WIDE = "--hidden 200,100"


class Disk:
    def __init__(self, path):
        self.out = path / "run"
        self.filler = path / "filler"

    def fill(self, leave=0):
        with self.filler.open("wb", buffering=0) as filler:
            with contextlib.suppress(OSError):
                while True:
                    filler.write(bytes(4096))
            filler.truncate(filler.tell() - leave)

    def free(self):
        self.filler.unlink()


@pytest.fixture
def disk(tmp_path):
    """A small tmpfs, mounted in the namespace of a process that waits for its input to end."""
    mount = f"mount -t tmpfs -o size=8m tmpfs {tmp_path}"
    require(f"unshare --mount {mount}", "the right to mount a tmpfs")
    command = ["unshare", "--mount", "sh", "-c", f"{mount} && echo ready && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield Disk(Path(f"/proc/{holder.pid}/root{tmp_path}"))


def assert_failed_cleanly(result, out, saved, *words):
    for word in words:
        assert word in result.error
    assert numbers(out) == saved
    assert hidden_files(out) == []
    assert ckpt(f"verify {out}")["valid"]


@pytest.mark.parametrize(("ranks", "lacks"), [(2, ""), (4, ""), (2, "fallocate")])
def test_a_disk_that_fills_before_a_write(disk, ranks, lacks):
    cut_short(disk.out, ranks, newest=1)
    disk.fill(leave=12288)
    result = run(f"train --out {disk.out} {recipe(ranks)}", ranks, expect=3, fault="disk", env={"DISK_LACKS": lacks})
    assert_failed_cleanly(result, disk.out, [0, 1], f"{disk.out}/checkpoints/", ".h5 was not saved", FULL)
    disk.free()
    assert_finishes_unharmed(disk.out, ranks, fault="disk", env={"DISK_LACKS": lacks})


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize(("lacks", "saved"), [("", [0, 1]), ("fallocate", [0])])
def test_a_disk_that_fills_during_a_write(disk, ranks, lacks, saved):
    """Space that was reserved carries the write through, and it is the next one that fails."""
    arguments = f"{recipe(ranks)} {WIDE}"
    with HeldJob(f"--out {disk.out} {arguments}", ranks, "write checkpoint-000001", 1, {"DISK_LACKS": lacks}) as job:
        disk.fill()
        result = job.release().finish(expect=3)
    assert_failed_cleanly(result, disk.out, saved, str(disk.out), FULL)
    disk.free()
    assert_finishes_unharmed(disk.out, ranks, arguments)


@pytest.mark.parametrize("call", ["reserve", "write"])
def test_a_disk_that_fills_while_the_file_is_laid_out(disk, call):
    lacks = {"DISK_LACKS": "fallocate" if call == "write" else ""}
    with HeldJob(f"--out {disk.out} {recipe(2)}", 2, f"{call} checkpoint-000001", 0, lacks) as job:
        disk.fill()
        result = job.release().finish(expect=3)
    assert_failed_cleanly(result, disk.out, [0], "checkpoint-000001.h5", FULL)


@pytest.mark.parametrize(("room", "victim"), [(0, ".lock"), (4096, "config.toml")])
def test_a_disk_that_is_full_at_the_start(disk, room, victim):
    folder = cut_short(disk.out, 2, newest=1)
    config = (folder.path / "config.toml").read_text()
    disk.fill(leave=room)
    result = run(f"train --out {disk.out} {recipe(2)}", 2, expect=3)
    assert_failed_cleanly(result, disk.out, [0, 1], f"{disk.out}/{victim}", FULL)
    assert (folder.path / "config.toml").read_text() == config


def test_metrics_that_meet_a_full_disk(disk):
    arguments = f"{recipe(2)} --steps 120 --log-every 1 --checkpoint-every 50 --keep 0"
    with HeldJob(f"--out {disk.out} {arguments}", 2, "sync config", 0) as job:
        disk.fill(leave=4096)
        result = job.release().finish(expect=3)
    assert f"{disk.out}/metrics.jsonl: {FULL}" in result.error
    assert not (disk.out / "metrics.jsonl").read_text().endswith("\n")
    disk.free()
    assert_finishes_unharmed(disk.out, 2, arguments)


def test_pruning_makes_room_on_a_full_disk(disk):
    cut_short(disk.out, 2, newest=2)
    disk.fill()
    assert len(ckpt(f"prune {disk.out} --keep 1")["removed"]) == 2
    assert numbers(disk.out) == [2]


@pytest.mark.parametrize(
    ("ranks", "fault", "on_rank", "cause"),
    [
        (2, "garble write", 1, "reads back differently"),
        (4, "garble write", 3, "reads back differently"),
        (2, "garble write", 0, "was not saved"),
        (2, "fail write", 1, "Input/output error"),
        (4, "fail sync", 2, "Input/output error"),
        (2, "fail reserve", 0, "Input/output error"),
        (2, "fail rename", 0, "Input/output error"),
    ],
)
def test_a_write_that_fails_or_lies_is_never_published(ranks, fault, on_rank, cause, tmp_path):
    settings = {"DISK_FAULT": f"{fault} checkpoint-000001", "DISK_RANK": str(on_rank)}
    result = run(f"train --out {tmp_path} {recipe(ranks)} --keep 1", ranks, expect=3, fault="disk", env=settings)
    assert_failed_cleanly(result, tmp_path, [0], f"{tmp_path}/checkpoints/checkpoint-000001.h5 was not saved", cause)
    assert_finishes_unharmed(tmp_path, ranks)
