"""What a person sees and types: help, config files, the banner, progress and the closing table."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import subprocess
import tomllib

import pytest
from harness import DEVICE, EXECUTABLE, MPI_ENVIRONMENT, MPIRUN, ROOT, TRANSPORT, RunFolder, run, train
from manual import all_commands, help_of, subcommands_of

RESULTS_PAGE = ROOT / "docs" / "results.md"


@pytest.mark.parametrize("ranks", [None, 3])
def test_help_and_version_are_printed_once_without_mpi(ranks):
    broken_mpi = {"OMPI_MCA_pml": "absent"}
    assert re.fullmatch(r"codistill \d+\.\d+\.\d+\n", run("--version", ranks, env=broken_mpi).stdout)
    assert run("train --help", ranks, env=broken_mpi).stdout.count("codistill train [OPTIONS]") == 1


def test_help_marks_what_is_required_shows_defaults_and_ends_with_an_example():
    for command in all_commands():
        if not subcommands_of(command):
            assert re.search(rf"\nExample:\n +.*codistill {command}\b.*$", help_of(command).rstrip()), command
    options = {entry.split()[0]: " ".join(entry.split()) for entry in re.split(r"\n {2,20}(?=--)", help_of("train"))}
    assert [name for name, text in options.items() if "[required]" in text] == ["--data", "--out"]
    for name, default in [
        ("--lr", "0.001; more or less where the optimizer is chosen for you"),
        ("--hidden", "256"),
        ("--optimizer", "adam; muon for a new language model, unless its batch is small"),
        ("--timeout", "60s"),
    ]:
        assert f"[default: {default}]" in options[name]


def test_an_empty_config_is_none_and_a_flag_takes_1_and_0(data, tmp_path):
    arguments = f"train --config '' --data {data} --out {tmp_path} --steps 1"
    assert json.loads(run(f"{arguments} --json=1").stdout)["steps"] == 1
    assert run(f"ckpt list {tmp_path} --json=0").stdout.startswith("number  step")


def test_a_missing_or_misspelt_command_is_named():
    assert "needs one of the commands train" in run("", expect=2).error
    assert "Did you mean train?" in run("trian --data x", expect=2).error
    assert "Did you mean --version?" in run("--verison", expect=2).error


def test_teams_report_once_and_in_documented_fields(data, test_data, tmp_path):
    options = f"--data {data} --test-data {test_data} --distill weights --validation-fraction 0.1 --hidden 8"
    result = run(f"train --out {tmp_path} {options}", 4)
    banner = [
        "ranks +4 ranks on 1 node: 2 teams of 2 ranks",
        f"device +{DEVICE}",
        f"transport +{TRANSPORT}",
        "matrix library +\\w",
    ]
    for line in [*banner, "task +classify, 4 classes", "data +180 training rows, 20 validation rows, 1,100 test rows"]:
        assert len(re.findall(f"^  {line}", result.stderr, re.MULTILINE)) == 1, result.stderr
    folder = RunFolder(tmp_path)
    summary = folder.summary
    for name, scores in [*enumerate(summary["teams"]), ("ensemble", summary["ensemble"])]:
        row = rf"^ *{name} .* {scores['test_loss']:#.4g} +{scores['test_accuracy']:.2%}"
        assert len(re.findall(row, result.stdout, re.MULTILINE)) == 1, result.stdout
    fields = {*summary, *summary["teams"][0], *summary["checkpoints"], *folder.metrics[-1]}
    assert {field for field in fields if f"`{field}`" not in RESULTS_PAGE.read_text()} == set()


def test_a_later_config_file_overrides_only_its_own_keys(data, tmp_path):
    (tmp_path / "a.toml").write_text("hidden = [5]\nlr = 0.01\nepochs = 3\nbatch-size = 7\n")
    (tmp_path / "b.toml").write_text("lr = 0.02\nsteps = 2\nbatch-size = 9\n")
    run(f"train --config a.toml --config b.toml --batch-size 11 --data {data} --out run", cwd=tmp_path)
    found = tomllib.loads((tmp_path / "run/config.toml").read_text())
    assert [found.get(key) for key in ["lr", "epochs", "steps", "batch-size"]] == [0.02, None, 2, 11]
    assert RunFolder(tmp_path / "run").weights()["layers.0.bias"].shape == (5,)


def test_json_prints_the_summary_and_nothing_else(data, tmp_path):
    for _launch_and_relaunch in range(2):
        result = run(f"train --out {tmp_path} --data {data} --json", 2)
        assert json.loads(result.stdout) == RunFolder(tmp_path).summary


def test_a_batch_log_stays_short_and_plain(data, tmp_path):
    result = run(f"train --out {tmp_path} --data {data} --test-data {data} --epochs 300 --checkpoint-every 1h")
    assert "\r" not in result.stderr and "\033" not in result.stderr
    assert 5 <= len(result.lines("epoch ")) <= 15
    assert re.search(r"step 2/600 .* accuracy .*\n .* samples/s .* left", result.stderr)


@pytest.mark.parametrize("launcher", [[], [MPIRUN, "-n", "2"]], ids=["alone", "mpirun"])
def test_a_terminal_gets_a_bar_with_rate_and_time_left(launcher, data, tmp_path):
    screen, terminal = pty.openpty()
    options = f"--data {data} --out {tmp_path}/run --steps 1e9 --checkpoint-every 1h --eval-every 1e9"
    environment = {**os.environ, **MPI_ENVIRONMENT, "TERM": "xterm", "TMPDIR": str(tmp_path)}
    command = [*launcher, EXECUTABLE, "train", *options.split()]
    bar = re.compile(rb"\r\033\[K\[[#.]{20}\] +\d+%[^\r\n]* [\d,]+ samples/s [^\r\n]+ left")
    shown = b""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=terminal, stderr=terminal, env=environment) as job:
        os.close(terminal)
        try:
            while len(bar.findall(shown)) < 2:
                assert len(shown) < 5000 and select.select([screen], [], [], 60)[0], shown
                shown += os.read(screen, 4096)
        finally:
            job.send_signal(signal.SIGUSR1)
            with contextlib.suppress(OSError):  # Reading a terminal that all have closed is an error.
                while select.select([screen], [], [], 60)[0]:
                    shown += os.read(screen, 4096)
            job.terminate()
            os.close(screen)
    assert b"\r\033[KStopped by" in shown


def test_the_command_line_wins_over_the_config_file(data, tmp_path):
    (tmp_path / "a.toml").write_text(
        f'data = "{data}"\nout = "~/run"\nhidden = [6, 5]\nepochs = 9\nlr = 0.5\nno-shuffle = true\n'
    )
    run("train --config a.toml --steps 3 --lr 0.25 --no-shuffle=false", cwd=tmp_path, env={"HOME": f"{tmp_path}/home"})
    resolved = tomllib.loads((tmp_path / "home" / "run" / "config.toml").read_text())
    expected = {"hidden": "6,5", "steps": 3, "epochs": None, "lr": 0.25, "no-shuffle": False, "task": "classify"}
    assert {key: resolved.get(key) for key in expected} == expected


def test_the_config_of_a_run_repeats_it_from_any_folder(data, tmp_path):
    options = f"--data {data.name} --distill weights --distill-overlap --split-data --dropout 0.1 --lr 3e-5 --seed 7"
    first = train(tmp_path / "a", f"{options} --checkpoint-every 10m --time-limit 2h", 2, cwd=data.parent)
    second = train(tmp_path / "b", f"--config {first.path}/config.toml", 2, cwd="/")
    assert second.hashes == first.hashes
    configs = [tomllib.loads((folder.path / "config.toml").read_text()) | {"out": ""} for folder in (first, second)]
    assert configs[0] == configs[1]


def test_the_example_config_trains(data, tmp_path):
    folder = train(tmp_path, f"--config {ROOT}/jobs/two_teams.toml --data {data} --distill-burn-in 1 --steps 3", 2)
    assert all(team["bytes_sent"] > 0 for team in folder.summary["teams"])
