"""--mirror: a run is never lost to a wiped folder, and never held up by a mirror that is down."""

import json
import os
import re
import shutil
from pathlib import Path
from signal import SIGUSR1

import pytest
from harness import Launch, RunFolder, run
from resuming import (
    ONE_TEAM,
    assert_same_run,
    ckpt,
    contents,
    cut_short,
    flip_data,
    hidden_files,
    numbers,
    recipe,
    unbroken,
)
from servers import IMPATIENT
from webhdfs_server import WebHdfs

ENDLESS = f"{ONE_TEAM} --steps 100000000 --log-every 1000 --eval-every 1000 --checkpoint-every 100ms"


@pytest.fixture
def hdfs():
    with WebHdfs() as server:
        server.env |= IMPATIENT
        yield server


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def mirror(tmp_path):
    return tmp_path / "mirror"


def mirrored_part(folder):
    found = {str(path.relative_to(folder)): content for path, content in contents(folder).items()}
    return {name: content for name, content in found.items() if not name.startswith("tensorboard")}


def on_server(hdfs):
    return {path.removeprefix("/run/"): content for path, content in hdfs.files.items() if content is not None}


def newest_number(out):
    return max(numbers(out), default=-1)


def finish_with(out, mirror, ranks, extra="", **options):
    result = run(f"train --out {out} {recipe(ranks)} --mirror {mirror} {extra}", ranks, **options)
    assert_same_run(RunFolder(out), unbroken(recipe(ranks), ranks))
    return result


def test_the_mirror_is_the_run_folder_with_its_numbers_and_its_pruning(out, mirror):
    finish_with(out, "file://mirror", 4, "--keep 2", cwd=out.parent)
    assert numbers(mirror) == [2, 3]
    assert mirrored_part(mirror) == mirrored_part(out)
    assert f'mirror = "{mirror}"' in (out / "config.toml").read_text()

    whole = mirrored_part(out)
    shutil.rmtree(out)
    assert "already finished" in finish_with(out, mirror, 4, "--keep 2").stderr
    assert mirrored_part(mirror) == whole
    del whole["checkpoints/checkpoint-000002.h5"]
    assert mirrored_part(out) == whole


@pytest.mark.parametrize(("left", "fault"), [(None, None), (0, "disk_without_threads")], ids=["wiped", "older"])
def test_a_run_resumes_from_a_mirror_that_is_newer(left, fault, out, mirror):
    cut_short(mirror, 2, newest=2)
    if left is not None:
        cut_short(out, 2, newest=left)
    assert f"{out}/checkpoints/checkpoint-000002.h5 at step 15" in finish_with(out, mirror, 2, fault=fault).stderr
    assert numbers(mirror) == [1, 2, 3]


def test_damage_on_either_side_is_passed_over_and_mended(out, mirror):
    flip_data(cut_short(out, 1, newest=1).checkpoints[1])
    flip_data(cut_short(mirror, 1, newest=2).checkpoints[2])
    (mirror / "checkpoints/.checkpoint-000003.0123.codistill-tmp").write_text("a killed upload")
    result = finish_with(out, mirror, 1)
    assert "checkpoint-000001.h5 at step 10" in result.stderr
    assert len(result.lines(f"warning: {mirror}/checkpoints/checkpoint-000002.h5 is damaged")) == 1
    assert ckpt(f"verify {mirror}")["valid"]
    assert sorted(os.listdir(mirror / "checkpoints")) == [f"checkpoint-00000{number}.h5" for number in (1, 2, 3)]


def test_a_copy_removes_what_a_killed_one_left_and_nobody_removes_a_live_one(out, mirror, tmp_path):
    source, gate = unbroken(recipe(1), None), tmp_path / "gate"
    gate.touch()
    held = {"DISK_FAULT": "hold sync notes", "DISK_GATE": str(gate)}
    with Launch(f"ckpt copy {source.checkpoints[0]} {mirror}/notes.h5", env=held, fault="disk") as launch:
        launch.wait_until(gate.with_suffix(".reached").exists)
        (temporary,) = hidden_files(mirror)
        os.utime(mirror / temporary, (0, 0))
        finish_with(out, mirror, 1)
        ckpt(f"copy {out} {mirror}")
        assert hidden_files(mirror) == [temporary]
    ckpt(f"copy {out} {mirror}")
    assert hidden_files(mirror) == []


def test_a_mirror_that_cannot_be_continued_is_refused_and_left_alone(out, mirror):
    cut_short(out, 1, newest=1)
    foreign = cut_short(mirror, 2, newest=0).checkpoints[0]
    flip_data(foreign)
    before = contents(out.parent)
    for folder, options, code, words in [
        (out, f"--mirror {mirror}", 2, "another run"),
        (out.parent / "new", f"--mirror {mirror} --resume never", 2, "--resume is never"),
        (out.parent / "new", f"--mirror {mirror}", 3, "none is valid"),
        (out, f"--mirror {out}/", 2, "--out itself"),
        (out, f"--mirror {foreign}", 2, "must be a folder"),
    ]:
        assert words in run(f"train --out {folder} {recipe(1)} {options}", expect=code).error
        assert contents(out.parent) == before


def test_a_variation_of_a_config_does_not_take_over_its_mirror(data, out, mirror, tmp_path):
    run(f"train --data {data} --out {out} --mirror {mirror} --steps 2")
    before = contents(mirror)
    variation = f"train --config {out}/config.toml --out {tmp_path}/other --steps 9 --keep 1"
    assert "Pass --mirror" in run(variation, expect=2).error
    run(f"{variation} --mirror {tmp_path}/own")
    assert contents(mirror) == before
    run(f"train --config {out}/config.toml --out {out}/ --steps 3")


def test_a_branch_is_mirrored_beside_its_stem_and_found_again(out, mirror):
    cut_short(mirror, 1, newest=2)
    named = f"--keep 1 --resume file://{mirror}/checkpoints/checkpoint-000000.h5"
    assert "going back" in finish_with(out, mirror, 1, named).stderr
    assert numbers(mirror) == [0, 1, 2, 5]
    shutil.rmtree(out)
    assert "already finished" in finish_with(out, mirror, 1, named).stderr


def test_an_empty_folder_does_not_start_over_while_the_mirror_is_down(hdfs, out):
    hdfs.fault = lambda _: 503
    error = run(f"train --out {out} {recipe(2)} --mirror {hdfs.url}/run", 2, expect=3, env=hdfs.env).error
    assert "503" in error and "--resume never" in error
    assert not out.exists()


@pytest.mark.parametrize(("newest", "words"), [(None, "another run"), (1, "from a later launch")])
def test_a_mirror_that_comes_back_with_more_than_the_launch_knew_is_not_touched(newest, words, hdfs, out):
    ckpt(f"copy {unbroken(recipe(1), None).path} {hdfs.url}/run", env=hdfs.env)
    before = on_server(hdfs)
    if newest:
        shutil.copytree(unbroken(recipe(1), None).path, out, ignore=shutil.ignore_patterns("*[23].h5", "summary.json"))
    faults = iter([503])
    hdfs.fault = lambda _: next(faults, None)
    options = f"{recipe(1)} --steps 12 --keep 1 --mirror {hdfs.url}/run --resume {'auto' if newest else 'never'}"
    assert words in run(f"train --out {out} {options}", expect=3, env=hdfs.env).error
    assert on_server(hdfs) == before


def test_a_failed_final_upload_exits_3_and_the_same_command_makes_up_for_it(hdfs, out):
    def damage(request):
        if request.body.startswith(b"\x89HDF"):
            request.body = request.body[:-1] + bytes([request.body[-1] ^ 1])

    hdfs.fault = damage
    error = finish_with(out, f"{hdfs.url}/run", 2, expect=3, env=hdfs.env).error
    assert "the run has finished" in error and "read back differently" in error
    assert hdfs.names("/run/checkpoints") == [] and "summary.json" not in hdfs.names("/run")
    hdfs.heal()
    finish_with(out, f"{hdfs.url}/run", 2, env=hdfs.env)
    assert on_server(hdfs) == mirrored_part(out)


def test_training_goes_on_while_the_mirror_is_down_and_it_catches_up(hdfs, out):
    with Launch(f"train --out {out} {ENDLESS} --mirror {hdfs.url}/run", env=hdfs.env) as job:
        job.wait_until(lambda: hdfs.names("/run/checkpoints"))
        hdfs.fault = lambda _: "drop"
        job.wait_until(lambda: "the mirror is behind" in job.stderr)
        number = newest_number(out)
        job.wait_until(lambda: newest_number(out) > number + 3)
        assert job.stderr.count("the mirror is behind") == 1
        hdfs.heal()
        job.wait_until(lambda: "has caught up" in job.stderr)
        job.process.send_signal(SIGUSR1)
        job.finish(75)
    assert on_server(hdfs) == mirrored_part(out)


def test_an_upload_outlasts_the_pruning_of_its_file(hdfs, out):
    held = []

    def hold_the_first(request):
        if not held and "op=CREATE" in request.path and (name := re.search(r"checkpoint-\d+", request.path)):
            held.append(f"{name[0]}.h5")
            hdfs.hold()

    hdfs.fault = hold_the_first
    options = f"{ENDLESS} --keep 1 --mirror {hdfs.url}/run --json"
    with Launch(f"train --out {out} {options}", 2, env=hdfs.env) as job:
        job.wait_until(lambda: held and not (out / "checkpoints" / held[0]).exists())
        hdfs.gate.set()
        job.wait_until(lambda: any("op=OPEN" in line and held[0] in line for line in hdfs.log))
        os.kill(job.rank_pids()[1], SIGUSR1)
        result = job.finish(75)
    assert not result.lines("warning: the mirror")
    assert hdfs.names("/run/checkpoints") == [Path(json.loads(result.stdout)["checkpoint"]).name]


def test_a_silent_mirror_neither_holds_up_a_stop_nor_wakes_the_watchdog(hdfs, out):
    hdfs.fault = lambda request: hdfs.hold() if request.command == "PUT" else None
    env = {**hdfs.env, "CODISTILL_STORAGE_TIMEOUT": "1h"}
    options = f"train --out {out} {ENDLESS} --timeout 2.5 --mirror {hdfs.url}/run"
    with Launch(options, 2, env=env) as job:
        job.wait_until(lambda: newest_number(out) > 0)
        os.kill(job.rank_pids()[1], SIGUSR1)
        assert "was given up" in job.finish(75, timeout=60).lines("warning: the mirror is behind")[0]
    assert "Stopped by the time limit" in run(f"{options} --time-limit 1s", expect=75, env=env).stderr
    assert hdfs.names("/run/checkpoints") == []
