"""Sites that all take part: they get the weights of one job, wait for each other, and resume."""

import json
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import SAMPLES, need_program, read_weights, run, train
from images import CNN, write_images
from numpy_model import distance, random_model, write_models
from resuming import cut_back
from sites import SMALL, Sites, contents_of, read_message, repeating
from table_cases import make_columns, write_csv
from texts import GPT2, write_text

DELAYED = "--sync diloco --sync-every 5 --sync-delay 3"


@pytest.mark.parametrize(
    ("count", "ranks", "way"),
    [
        (2, 1, "--sync average --sync-every 5 --steps 63"),
        (3, 1, f"{DELAYED} --steps 17 --dropout 0.2 --team 1:lr=0.02 --team 0:seed=7"),
        (2, 2, f"{DELAYED} --epochs 3 --exchange-dtype int4 --normalize standard"),
        (3, 1, "--sync diloco --sync-every 4 --steps 20 --exchange-dtype int2 --task regress"),
        (4, 1, f"{DELAYED} --steps 22 --exchange-dtype bf16 --freeze layers.0.*"),
    ],
)
def test_sites_get_the_bits_of_one_job(count, ranks, way, tmp_path):
    sites = Sites(tmp_path, f"{SMALL} {way}", count)
    sites.run_all(ranks=[ranks] * count)
    assert sites.hashes == sites.as_one_job(ranks).hashes
    summary = sites.run_of(1).summary
    assert summary["site"] == "south" and len(summary["teams"]) == 1
    assert summary["sites"] == [{"name": name, "rounds": summary["rounds"]} for name in sites.names]
    if "--freeze" in way:
        sent = [read_message(path.read_bytes())[1] for path in sites.exchange.rglob("*.safetensors")]
        assert {name.split(".")[1] for tensors in sent for name in tensors if "layers" in name} == {"1", "2"}


@pytest.mark.parametrize("kind", ["images", "text", "table"])
def test_every_kind_of_data_works_with_the_defaults(kind, tmp_path):
    if kind == "images":
        data = [write_images(tmp_path / f"{i}.h5", rows=60 + 30 * i, seed=i) for i in range(2)]
        options = f"{CNN} {DELAYED} --exchange-dtype int4 --augment flip --steps 12"
    elif kind == "text":
        data = [write_text(tmp_path / f"{i}.txt", words=120 + 60 * i, seed=i) for i in range(2)]
        options = f"{GPT2} {DELAYED} --steps 12 --precision bf16"
    else:
        tables = [make_columns(seed=0), dict(reversed(make_columns(seed=1).items()))]
        data = [write_csv(tmp_path / f"{i}.csv", table) for i, table in enumerate(tables)]
        options = "--sync diloco --missing impute --hidden 8 --labels label"
    sites = Sites(tmp_path, options, data=data)
    sites.run_all(defaults=True)
    assert sites.hashes == sites.as_one_job(defaults=True).hashes


def test_sites_may_have_other_ranks_and_micro_batches(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} {DELAYED} --optimizer sgd --steps 17")
    sites.run_all(ranks=[3, 1], more={1: "--accumulate 2"})
    assert len(set(sites.hashes)) == 1
    assert 0 < distance(sites.run_of(0).weights(), sites.as_one_job().weights()) < 1e-5


def test_the_longest_site_sets_the_length_whatever_its_batch_and_precision(tmp_path):
    sites = Sites(tmp_path, "--hidden 8 --sync average --sync-every 4 --epochs 3")
    sites.run_all(more={0: "--batch-size 7 --precision bf16", 1: "--batch-size 50"})
    assert len(set(sites.hashes)) == 1
    assert [sites.run_of(site).summary["steps"] for site in range(2)] == [30, 30]


def test_sites_may_split_one_file(data, tmp_path):
    sites = Sites(tmp_path, f"{SMALL} {DELAYED} --split-data --epochs 2", data=[data, data])
    sites.run_all()
    assert sites.hashes == train(tmp_path / "one", f"--data {data} {sites.options}", 2).hashes


def test_first_weights_that_differ_in_their_last_bits_become_those_of_the_first_site(tmp_path):
    start = random_model(0, (12, 24, 16, 4))
    rounded = {name: np.nextafter(values.astype("f4"), np.float32(9)) for name, values in start.items()}
    files = [write_models(tmp_path / f"start-{i}.h5", [model]) for i, model in enumerate([start, rounded])]
    sites = Sites(tmp_path, f"{SMALL} {DELAYED} --steps 12")
    sites.run_all(more={site: f"--init-from {path}" for site, path in enumerate(files)})
    sites.options += f" --init-from {files[0]}"
    assert sites.hashes == sites.as_one_job().hashes


@pytest.mark.parametrize(("delay", "more"), [(0, ""), (3, "--evaluators 1")])
def test_sites_stop_early_and_choose_the_best_merge_alike(delay, more, tmp_path):
    options = f"--hidden 32 --lr 0.1 --sync average --sync-every 5 --sync-delay {delay} --steps 900"
    sites = Sites(tmp_path, f"{options} --validation-fraction 0.3 --eval-every 10 --patience 3")
    sites.run_all(more={0: more}, ranks=[2, 1])
    north, south = (sites.run_of(site).summary for site in range(2))
    assert north["stopped_early"] and len(set(sites.hashes)) == 1
    rows = np.array([round(0.3 * 70), round(0.3 * 95 + 1e-9)])
    lines = [[line for line in sites.run_of(site).metrics if "validation_loss" in line] for site in range(2)]
    losses = np.array([[line["validation_loss"] for line in own] for own in lines])
    pooled = dict(zip([line["step"] for line in lines[0]], rows @ losses / rows.sum(), strict=True))
    best = min(pooled, key=pooled.get)
    for summary in north, south:
        assert (summary["best_step"], summary["steps"]) == (best, best + 40)
        assert summary["best_validation_loss"] == pytest.approx(pooled[best])
    for source in sites.run_of(0).path, sites.run_of(1).path, sites.exchange:
        run(f"export --checkpoint {source} --output {tmp_path}/{source.name}.safetensors")
    exports = [(tmp_path / f"{name}.safetensors").read_bytes()[-1000:] for name in ("run-0", "run-1", "exchange")]
    assert len(set(exports)) == 1


@pytest.mark.parametrize("way", ["--sync average --sync-every 5", f"{DELAYED} --exchange-dtype int4"])
def test_a_site_resumes_from_any_step_on_other_ranks_and_publishes_nothing_twice(way, tmp_path):
    options = f"{SMALL} {way} --steps 17 --validation-fraction 0.2 --reproducible --checkpoint-every 1 --keep 0"
    sites = Sites(tmp_path, options)
    sites.run_all()
    folder = sites.run_of(1)

    def outcome():
        updates = {path: path.stat().st_mtime_ns for path in sites.exchange.rglob("update-*")}
        return folder.hashes, folder.summary["best_step"], folder.summary["sites"], updates

    unbroken = outcome()
    for step, ranks in [(16, 1), (11, 2), (10, 1), (4, 2)]:
        cut_back(folder, step)
        sites.run(1, ranks=ranks)
        assert outcome() == unbroken, step


def test_the_exchange_does_not_grow_and_still_serves_an_empty_run_folder(test_data, tmp_path):
    sites = Sites(tmp_path, f"{SMALL} --sync diloco --sync-every 2 --steps 202 --test-data {test_data}")
    assert not any(result.lines("warning") for result in sites.run_all())
    assert sites.run_of(0).summary["rounds"] == 101
    assert len(list(sites.exchange.rglob("update-*"))) <= 2 * 10
    assert len(list(sites.exchange.rglob("snapshot-*"))) <= 3
    finished = sites.hashes
    shutil.rmtree(sites.run_of(0).path)
    sites.run(0)
    assert sites.hashes == finished
    scores = json.loads(run(f"eval --checkpoint {sites.exchange} --data {test_data} --json", 2).stdout)
    assert scores["loss"] == pytest.approx(sites.run_of(1).summary["teams"][0]["test_loss"], rel=1e-6)


def test_folders_that_rsync_copies_late_in_part_and_in_any_order_will_do(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} {DELAYED} --exchange-dtype int4 --steps 43", 3)
    folders, draws = [tmp_path / f"at-{name}" for name in sites.names], random.Random(0)

    def copy():
        sender, receiver = draws.sample(range(3), 2)
        source, target = (folders[site] / "sites" / sites.names[sender] for site in (sender, receiver))
        if not source.exists() or not target.parent.exists():
            return
        late = [path for path in source.glob("[a-z]*") if not (target / path.name).exists() and draws.random() < 0.4]
        excluded = [f"--exclude={path.name}" for path in late]
        command = [need_program("rsync"), "-a", "--delete", "--exclude=.*", *excluded, f"{source}/", target]
        subprocess.run(command, capture_output=True, check=False)
        for path in late[:1]:
            (target / path.name).write_bytes(path.read_bytes()[:100] if path.exists() else b"")

    with repeating(copy, 0.001):
        launches = [sites.launch(site, exchange=folders[site]) for site in range(3)]
        with launches[0], launches[1], launches[2]:
            for launch in launches:
                launch.finish()
    assert sites.hashes == sites.as_one_job().hashes


def cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rsplit(")")[1].split()[11:13])) / 100


def test_a_waiting_site_names_the_other_sleeps_and_saves_on_a_signal(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} --sync average --sync-every 500 --steps 2000000 --site-timeout 10")
    with sites.launch(0, "--timeout 2", ranks=2) as north:
        with sites.launch(1) as south:
            south.wait_until(lambda: sites.rounds_of(1))
        north.wait_until(lambda: "Waiting for south at round" in north.stderr)
        pids = north.rank_pids().values()
        before = sum(map(cpu_seconds, pids))
        time.sleep(1)
        assert sum(map(cpu_seconds, pids)) - before < 0.4
        status = json.loads(run(f"status {sites.exchange} --json").stdout)
        assert [site["state"] for site in status["sites"]] == ["running"] * 2 and status["total_steps"] == 2000000
        north.process.send_signal(signal.SIGUSR1)
        assert "Stopped by SIGUSR1" in north.finish(75).stderr
    assert "stopped at step" in run(f"status {sites.run_of(0).path}").stdout
    stopped = sites.run(0, "--time-limit 2", expect=75).stderr
    assert "the time limit, after waiting for south" in stopped


def test_sites_that_gave_up_go_on_to_the_bits_of_one_job(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} {DELAYED} --exchange-dtype int2 --steps 13 --validation-fraction 0.2")
    codes = {}
    # They never run at the same time, and each launch gets one step further in the protocol.
    for turn in range(30):
        codes[turn % 2] = sites.run(turn % 2, "--site-timeout 0.1", expect=None).code
        assert codes[turn % 2] in (0, 75)
        if list(codes.values()) == [0, 0]:
            break
    assert turn > 5 and sites.hashes == sites.as_one_job().hashes
    steps = [line["step"] for line in sites.run_of(0).metrics]
    assert steps == sorted({*steps}) and steps[-1] == 13


def test_requeueing_ends_when_the_others_never_come(tmp_path):
    sites = Sites(tmp_path, "--sync average --site-timeout 0.1")
    for _ in range(4):
        assert "--site-timeout, after waiting for south at the start" in sites.run(0, expect=75).error
    assert "5 launches in a row have waited in vain for south" in sites.run(0, expect=4).error
    sites.run(0, expect=75)
    assert "absent" in run(f"status {sites.exchange}").stdout


def test_distilling_sites_may_have_different_models_and_never_wait(tmp_path):
    options = "--distill weights --distill-every 100 --steps 3000 --log-every 500 --batch-size 16 --hidden 8"
    options += (
        " --team 1:hidden=20,6 --team 1:freeze=layers.0.* --exchange-dtype bf16 --min-sites 1 --checkpoint-every 1h"
    )
    sites = Sites(tmp_path, f"{options} --site-timeout 0.1")
    alone = sites.run(1).stderr
    assert "north took part in none" in alone and "distill_loss" not in sites.run_of(1).metrics[-1]
    assert sites.rounds_of(1, "weights")[-1] == 3000 and len(sites.rounds_of(1, "weights")) == 2
    sites.run(0, ranks=2)
    assert sites.run_of(0).summary["sites_with_few_rounds"] == []

    # It has learnt from the other's final weights, as from a teacher.
    run(f"export --checkpoint {sites.exchange} --team 1 --output {tmp_path}/south.safetensors")
    teacher = f"--teacher {tmp_path}/south.safetensors --data {sites.data[0]} --distill-burn-in 100"
    taught = train(
        tmp_path / "taught", f"{teacher} --steps 3000 --log-every 500 --batch-size 16 --hidden 8", defaults=True
    )
    assert sites.run_of(0).metrics[-1]["distill_loss"] == pytest.approx(taught.metrics[-1]["distill_loss"], rel=0.05)


def test_a_distilling_site_that_diverges_withdraws_its_weights(tmp_path):
    options = f"{SMALL} --log-every 2000 --eval-every 1e9 --distill weights --distill-every 20 --optimizer sgd"
    sites = Sites(tmp_path, f"{options} --steps 1e8 --team 1:lr=1e4 --team 1:warmup-steps=1e7")

    def distilled():
        return ["distill_loss" in line for line in (sites.run_of(0).path / "metrics.jsonl").read_text().splitlines()]

    with sites.launch(0) as north, sites.launch(1) as south:
        assert "The other sites can go on without this one" in south.finish(5).error
        north.wait_until(lambda: "site south has diverged" in north.stderr)
        lines = len(distilled())
        north.wait_until(lambda: len(distilled()) > lines + 3)
        north.process.send_signal(signal.SIGTERM)
        north.finish(75)
    assert any(distilled()) and not distilled()[-1]
    export = f"export --checkpoint {sites.exchange} --team 1 --output {tmp_path}/model.onnx"
    assert "withdrawn" in run(export, expect=2).error
    assert "failed" in run(f"status {sites.exchange}").stdout


def test_the_stored_exchange_opens_and_its_site_resumes(tmp_path):
    sample = shutil.copytree(SAMPLES / "sites-1", tmp_path / "sample")
    files = f"--exchange {sample}/exchange --exchange-key {sample}/secret.txt"
    run(f"export --checkpoint {sample}/exchange --exchange-key {sample}/secret.txt --output {tmp_path}/m.safetensors")
    before = contents_of(sample / "exchange/sites/south")
    resumed = run(f"train --config {sample}/run/config.toml --data {sample}/north.h5 --out {sample}/run {files}")
    assert "Resuming" in resumed.stderr and contents_of(sample / "exchange/sites/south") == before
    final = read_weights(sorted((sample / "run/checkpoints").glob("checkpoint-*"))[-1])
    assert distance(final, dict(np.load(sample / "final.npz"))) == 0
