"""stdout and stderr: a full disk, a reader that has left, and names that would drive the terminal."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest
from harness import EXECUTABLE, Launch, RunFolder, make_rows, run, write_h5
from resuming import DATA, ONE_TEAM, assert_same_run, recipe, unbroken


def redirected(redirection):
    return ["bash", "-c", f'exec "$@" {redirection}', "bash"]


@pytest.mark.parametrize(
    ("command", "redirection"),
    [
        ("eval --checkpoint {run} --data {data} --json", ">/dev/full"),
        ("eval --checkpoint {run} --data {data}", ">&-"),
        ("ckpt list {run} --json", ">/dev/full"),
        ("check --quick --json", ">/dev/full"),
        ("train --data {data} --out run --epochs 1 --json", ">/dev/full"),
        ("train --help", ">/dev/full"),
        ("--version", ">/dev/full"),
    ],
)
def test_a_result_that_cannot_be_written_is_an_error(command, redirection, tmp_path):
    arguments = command.format(run=unbroken(recipe(1), None).path, data=DATA)
    error = run(arguments, expect=3, cwd=tmp_path, prefix=redirected(redirection)).error
    assert error.startswith("error: cannot write the result to stdout")


def test_a_reader_that_has_had_enough_ends_the_command_silently():
    with subprocess.Popen(["true"], stdin=subprocess.PIPE) as reader:
        reader.wait()
        done = subprocess.run([EXECUTABLE, "--help"], stdout=reader.stdin, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize("redirection", ["2> >(true)", "2>&- <&-", "2>/dev/full"])
def test_a_run_needs_no_stderr(redirection, tmp_path):
    run(f"train --out {tmp_path} {recipe(1)}", prefix=redirected(redirection))
    assert_same_run(RunFolder(tmp_path), unbroken(recipe(1), None))


def test_under_nohup_a_run_outlives_its_terminal(tmp_path):
    endless = f"train --out {tmp_path} {ONE_TEAM} --steps 1e9 --checkpoint-every 1h --json"
    with Launch(endless, prefix=["nohup"]) as job:
        metrics = tmp_path / "metrics.jsonl"
        job.wait_until(metrics.exists)
        job.process.send_signal(signal.SIGHUP)
        size = metrics.stat().st_size
        job.wait_until(lambda: metrics.stat().st_size > size + 100_000)
        job.process.send_signal(signal.SIGUSR2)
        assert json.loads(job.finish(75).stdout)["stopped_by"] == "SIGUSR2"


FORGERY = "a\nerror: forged\r\x1b[2J\x9b\u202e"


def test_names_from_files_cannot_forge_a_line_or_drive_the_terminal(tmp_path):
    x, y = make_rows(classes=2)
    write_h5(tmp_path / FORGERY, x=x, y=np.array([FORGERY, "b"], object)[y])
    rows = "".join(f"{a},{b},{a + b}\n" for a, b in x[:, :2])
    (tmp_path / "a.csv").write_text(f'u,"{FORGERY}","{FORGERY}2"\n{rows}')
    data, out = f"'{FORGERY}'", f"'{FORGERY}.run'"
    said = ""
    for command, code in [
        (f"train --data {data} --out {out} --epochs 1", 0),
        (f"train --data {data} --out {out} --epochs 2", 0),
        (f"eval --checkpoint {out} --data {data}", 0),
        (f"predict --checkpoint {out} --data {data} --output '{FORGERY}.csv'", 0),
        (f"export --checkpoint {out} --output '{FORGERY}.safetensors'", 0),
        (f"report {out} --output '{FORGERY}.html'", 0),
        (f"pack {data} --output '{FORGERY}.h5'", 0),
        (f"ckpt list {out}", 0),
        (f"ckpt inspect {out}", 0),
        ("train --data a.csv --labels 1,2 --out table --epochs 1", 0),
        ("eval --checkpoint table --data a.csv", 0),
        ("train --data a.csv --labels absent --out refused", 2),
    ]:
        result = run(command, expect=code, cwd=tmp_path)
        text = result.stdout + result.stderr
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|^error: forged", text, re.MULTILINE), command
        said += text
    assert "a\\nerror: forged\\u000d\\u001b[2J\\u009b\\u202e" in said
    report = json.loads(run(f"eval --checkpoint {out} --data {data} --json", cwd=tmp_path).stdout)
    assert [entry["class"] for entry in report["classes"]] == [FORGERY, "b"]
