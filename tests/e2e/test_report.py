"""`codistill report` shows what the run folders hold, in one small page that is safe to open."""

import json
import os
import re
import shutil
import signal
from html.parser import HTMLParser

import numpy as np
import pytest
from harness import SAMPLES, Launch, RunFolder, run, train
from resuming import HeldJob, contents


class Page(HTMLParser):
    """`tables` has rows of cells by the heading above them; `charts` has each curve's corners by title and label."""

    def __init__(self, path):
        super().__init__()
        self.source = path.read_text(encoding="utf-8")
        self.open, self.tags, self.tables, self.charts, self.titles = [], set(), {}, {}, []
        self.feed(self.source)
        assert self.open == []

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert not {"src", "href"} & attributes.keys()
        if tag == "tr":
            self.table.append([])
        elif tag in ("td", "th"):
            self.table[-1].append("")
        elif tag == "path" and self.open[-1] == "g":
            self.chart[self.label] = np.array(attributes["d"][1:].split(), float).reshape(-1, 2)
        if tag != "meta":
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, text):
        if {"td", "th"} & set(self.open):
            self.table[-1][-1] += text
        elif self.open[-1:] in (["h2"], ["summary"]):
            self.table = [] if text in self.tables else self.tables.setdefault(text, [])
        elif self.open[-1:] == ["figcaption"]:
            self.chart = {} if text in self.charts else self.charts.setdefault(text, {})
        elif self.open[-2:] == ["g", "title"]:
            self.label = text
        elif "h1" in self.open:
            self.titles.append(text.strip())

    def column(self, heading, name):
        return [row[self.tables[heading][0].index(name)] for row in self.tables[heading][1:]]


def report(tmp_path, *folders, ranks=None):
    paths = " ".join(f"'{folder}'" for folder in folders)
    result = run(f"report {paths} --output {tmp_path}/new/report.html --json", ranks)
    return Page(tmp_path / "new" / "report.html"), json.loads(result.stdout)


def assert_drawn_to_scale(corners, steps, values):
    for places, numbers, sign in ((corners[:, 0], steps, 1), (corners[:, 1], values, -1)):
        slope, start = np.polyfit(numbers, places, 1)
        assert np.sign(slope) == sign
        np.testing.assert_allclose(places, start + slope * np.array(numbers), atol=0.11)


def test_two_teams_while_they_train_and_after_a_restart(data, test_data, tmp_path):
    out = tmp_path / "run"
    options = f"--data {data} --test-data {test_data} --hidden 8 --distill logit --batch-size 40 --lr 0.02"
    options += " --steps 30 --checkpoint-every 10"
    with HeldJob(f"--out {out} {options}", 2, "rename checkpoint-000001"):
        page, told = report(tmp_path, out)
        assert (page.titles, told["runs"][0]["state"]) == (["run", "running"], "running")
        assert len(page.charts["Test loss"]["team 1"]) >= 4
        assert page.column("Latest results", "Model") == ["team 0", "team 1", "ensemble"]
    os.utime(out / ".lock", (0, 0))
    assert report(tmp_path, out)[0].titles == ["run", "interrupted"]

    folder = train(out, options, 4)
    before = contents(out)
    page, told = report(tmp_path, out, ranks=2)
    assert contents(out) == before
    assert told["runs"] == [{"path": str(out), "state": "finished", "steps": 30, "launches": 2}]
    models = [*folder.summary["teams"], folder.summary["ensemble"]]
    assert page.column("Results", "Test accuracy") == [f"{model['test_accuracy']:.2%}" for model in models]
    assert page.column("Launches and restarts", "From step") == ["0", "10"]
    assert page.column("Launches and restarts", "Ranks") == ["2", "4"]
    assert page.column("Launches and restarts", "Ending") == ["interrupted", "finished"]
    assert int(page.column("Launches and restarts", "Steps lost")[0]) >= 10
    for row in page.tables["Where the time went"][1:]:
        assert sum(int(share) for share in re.findall(r"(\d+)%", " ".join(row))) == pytest.approx(100, abs=2)

    first, second = folder.metrics[::2], folder.metrics[1::2]
    steps = [line["step"] for line in first]
    for title, key in (("Test loss", "test_loss"), ("Test accuracy", "test_accuracy")):
        corners = np.concatenate([page.charts[title][label] for label in ("team 0", "team 1", "ensemble")])
        values = [line[key] for line in first + second + [line["ensemble"] for line in first]]
        assert_drawn_to_scale(corners, steps * 3, values)
    disagreement = page.charts["Disagreement between teams"]["all teams"]
    assert_drawn_to_scale(disagreement, steps, [line["disagreement"] for line in first])


def test_a_stop_and_a_failure_are_told_with_their_cause(data, tmp_path):
    with Launch(f"train --out {tmp_path}/stopped --data {data} --hidden 8 --steps 100000000 --json") as job:
        job.wait_until(lambda: RunFolder(tmp_path / "stopped").checkpoints)
        job.process.send_signal(signal.SIGUSR1)
        stop = json.loads(job.finish(expect=75).stdout)
    page, _ = report(tmp_path, tmp_path / "stopped")
    assert page.column("Launches and restarts", "Ending") == [f"stopped by {stop['stopped_by']}"]
    assert page.column("Launches and restarts", "To step") == [f"{stop['steps']:,}"]

    train(tmp_path / "failed", f"--data {data} --hidden 8 --optimizer sgd --lr 1e30 --log-every 1", expect=5)
    page, _ = report(tmp_path, tmp_path / "failed")
    assert page.titles == ["failed", "failed"]
    assert "not finite" in page.column("Launches and restarts", "Ending")[0]


def test_several_runs_show_the_options_that_differ_and_escape_the_users_text(data, tmp_path):
    hostile = '<img src=x onerror="alert(1)">&amp;'
    odd = shutil.copy(data, tmp_path / f"{hostile}.h5")
    train(tmp_path / "a" / "run", f"--data {data} --hidden 8 --epochs 2")
    train(tmp_path / "b" / "run", f"--data '{odd}' --hidden 8 --epochs 2 --lr 0.05")
    renamed = shutil.copytree(tmp_path / "a" / "run", tmp_path / os.fsdecode(hostile.encode() + b"\xff"))
    page, told = report(tmp_path, tmp_path / "a" / "run", tmp_path / "b" / "run", renamed)
    assert page.tables["Options that differ"] == [
        ["Option", "a/run", "b/run", f"{hostile}\ufffd"],
        ["data", str(data), str(odd), str(data)],
        ["lr", "0.001", "0.05", "0.001"],
    ]
    assert told["differing_options"] == ["data", "lr"]
    assert list(page.charts["Training loss"]) == page.tables["Options that differ"][0][1:]
    assert not page.tags & {"img", "script", "link", "iframe"}
    assert not re.search(r"url\(|@import|https?:", page.source)


def test_a_released_run_folder_does_not_differ_by_the_options_that_came_later(tmp_path):
    sample = SAMPLES / "format-1"
    resumed = shutil.copytree(sample / "run", tmp_path / "resumed")
    train(resumed, f"--config {sample}/run/config.toml --data {sample}/train.h5", 2)
    page, told = report(tmp_path, sample / "run", resumed)
    assert told["differing_options"] == ["data"]
    assert page.column("Results", "State") == ["interrupted", "finished"]
    assert page.column("Results", "Steps") == ["24", "30"]


def test_a_long_run_gives_a_small_page_despite_torn_and_foreign_lines(tmp_path):
    steps = np.arange(1, 30001)
    lines = [json.dumps({"step": int(step), "team": 0, "train_loss": 2 - step / 30000}) for step in steps]
    lines[100:100] = ["[1]", '{"step": "x", "team": 0}', '{"step": 100, "team": 0, "train_loss": null}', "\0\0"]
    (tmp_path / "metrics.jsonl").write_text("\n".join(lines) + '\n{"step": 30001, "team": 0, "train_l')
    (tmp_path / "summary.json").write_text("{")
    (tmp_path / "launches.jsonl").write_text('{"first_step": 0, "last_step": 30000, "ending": "stopped"}\n' * 2000)
    page, _ = report(tmp_path, tmp_path)
    assert len(page.source) < 25000
    corners = page.charts["Training loss"]["team 0"]
    evenly = np.linspace(0, 1, len(corners))
    assert_drawn_to_scale(corners, evenly, -evenly)


def test_bad_arguments_are_refused(data, tmp_path):
    out = train(tmp_path / "run", f"--data {data} --hidden 8 --steps 1").path
    before = contents(tmp_path)
    (tmp_path / "link.html").symlink_to(out / "summary.json")
    for arguments, words in {
        "--output r.html": "needs RUN_DIR",
        "run": "--output is missing",
        "gone --output r.html": "gone does not exist",
        "run . --output r.html": ". has no metrics.jsonl",
        "run --output run/metrics.jsonl": "would overwrite",
        "run --output run/checkpoints/checkpoint-000000.h5": "would overwrite",
        "run --output link.html": "would overwrite",
        "s3://bucket/run --output r.html": "only local folders",
        "run --output s3://bucket/r.html": "must be a local file",
        "run --output run": "is a folder",
    }.items():
        assert words in run(f"report {arguments}", expect=2, cwd=tmp_path).error
    (tmp_path / "link.html").unlink()
    assert contents(tmp_path) == before
