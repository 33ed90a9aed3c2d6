"""--min-sites: the others go on, and a site that comes late or returns catches up."""

import json
import shutil
import signal
import time

import numpy as np
import pytest
from harness import make_rows, run, write_h5
from numpy_model import distance
from site_faults import run_with_faults
from sites import SMALL, Sites, contents_of, replay

PATIENT = f"{SMALL} --sync diloco --sync-every 5 --min-sites 2"


def test_with_all_present_the_records_change_nothing(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} --sync diloco --sync-every 5 --sync-delay 2 --exchange-dtype int4 --steps 33", 3)
    sites.run_all(more=dict.fromkeys(range(3), "--min-sites 2"))
    assert sites.hashes == sites.as_one_job().hashes
    assert distance(replay(contents_of(sites.exchange), sites.names, "int4", 0.5), sites.run_of(2).weights()) == 0


def test_a_site_that_comes_after_the_end_gets_the_model_and_is_named(tmp_path):
    sites = Sites(tmp_path, f"{PATIENT} --steps 203 --validation-fraction 0.2 --eval-every 20", 3)
    with sites.launch(0, "--site-timeout 60") as north, sites.launch(1, "--site-timeout 0.5") as south:
        log = north.finish().stderr
        south.finish(expect=None)
    if not (sites.run_of(1).path / "summary.json").exists():
        sites.run(1)
    assert "Round 1 is without site east" in log and "east took part in none" in log
    assert "Caught up with the other sites at round 41" in sites.run(2, ranks=2).stderr
    assert len(set(sites.hashes)) == 1
    summaries = [sites.run_of(site).summary for site in range(3)]
    assert {(summary["best_step"], summary["best_validation_loss"]) for summary in summaries[1:]} == {
        (summaries[0]["best_step"], summaries[0]["best_validation_loss"])
    }
    assert summaries[2]["sites_with_few_rounds"] == ["east"]
    assert [site["rounds"] for site in summaries[2]["sites"]] == [41, 41, 0]
    run(f"report {sites.run_of(0).path} --output {tmp_path}/report.html")
    assert "east took part in none" in (tmp_path / "report.html").read_text()
    status = json.loads(run(f"status {sites.exchange} --json").stdout)["sites"]
    assert [(site["state"], site["rounds"]) for site in status] == [("finished", 41), ("finished", 41), ("finished", 0)]
    assert len({site["merged_hash"] for site in status}) == 1 and status[0]["bytes_sent"] > 41 * 4 * 700


def test_a_site_returns_with_an_empty_run_folder_and_is_waited_for_again(tmp_path):
    options = f"{SMALL} --log-every 5000 --sync average --sync-every 500 --steps 100000000 --min-sites 1"
    sites = Sites(tmp_path, f"{options} --site-timeout 1")
    with sites.launch(0) as north:
        with sites.launch(1) as south:
            south.wait_until(lambda: len(sites.rounds_of(1)) > 2)
        north.wait_until(lambda: "is without site south" in north.stderr)
        missed = sites.rounds_of(0)[-1]
        north.wait_until(lambda: sites.rounds_of(0)[0] > missed + 5)
        assert north.stderr.count("Waiting for south") == 1
        shutil.rmtree(sites.run_of(1).path)
        with sites.launch(1) as south:
            north.wait_until(lambda: "again with site south" in north.stderr)
            assert "Caught up" in south.stderr
            for launch in north, south:
                launch.process.send_signal(signal.SIGTERM)
                launch.finish(75)


def test_a_late_site_with_a_new_class_is_refused(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} --sync average --steps 10 --min-sites 1 --site-timeout 0.1")
    sites.run(0)
    x, y = make_rows()
    write_h5(sites.data[1], x=x, y=np.where(y == 3, 7, y))
    assert "--classes" in sites.run(1, expect=2).error


@pytest.mark.parametrize("is_required", [True, False])
def test_a_bad_update_is_never_merged_and_its_site_is_named(is_required, tmp_path):
    options = f"{SMALL} --optimizer sgd --lr 0.001 --team 1:lr=0.9 --sync average --sync-every 5 --steps 10"
    sites = Sites(tmp_path, options + ("" if is_required else " --min-sites 2"), 3)
    results = sites.run_all(expect=5 if is_required else 0)
    if is_required:
        assert all("the update of site south for round 1 was not merged" in result.error for result in results)
        assert all(sites.run_of(site).checkpoints for site in range(3))
        return
    assert "site south is left out of round 1: its file is far larger" in results[0].stderr
    assert len(set(sites.hashes)) == 1
    assert distance(replay(contents_of(sites.exchange), sites.names, "f32", 0), sites.run_of(1).weights()) == 0
    assert [site["rounds"] for site in sites.run_of(0).summary["sites"]] == [2, 0, 2]


def test_a_site_that_diverges_between_rounds_tells_the_others(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} --optimizer sgd --team 1:lr=1e30 --sync average --sync-every 50000 --steps 99999")
    north, south = sites.run_all(expect=5)
    assert "the update of site south for round 1" in north.error and "the loss" in south.error


def test_a_folder_that_vanishes_for_a_while_loses_nothing(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} --log-every 5000 --sync diloco --sync-every 500 --steps 15000")
    with sites.launch(0, "--min-sites 1") as north, sites.launch(1, "--min-sites 1") as south:
        north.wait_until(lambda: sites.rounds_of(0))
        sites.exchange.rename(tmp_path / "unmounted")
        # An outage is reported once, by its first error, which depends on whether a write was under way.
        north.wait_until(lambda: "the exchange has failed" in north.stderr + south.stderr)
        time.sleep(0.2)
        shutil.rmtree(sites.exchange, ignore_errors=True)
        (tmp_path / "unmounted").rename(sites.exchange)
        assert "can be reached again" in north.finish().stderr + south.finish().stderr
    assert sites.hashes == sites.as_one_job().hashes


def test_a_waiting_site_names_a_vanished_folder_as_the_cause(tmp_path):
    sites = Sites(tmp_path, f"{SMALL} --sync diloco --sync-every 5 --steps 10")
    with sites.launch(0) as north:
        north.wait_until(lambda: "Waiting for south" in north.stderr)
        sites.exchange.rename(tmp_path / "unmounted")
        north.wait_until(lambda: "has disappeared" in north.stderr, timeout=15)


@pytest.mark.parametrize("seed", range(3))
def test_kills_restarts_and_a_failing_store_leave_one_model(seed, tmp_path):
    run_with_faults(seed, tmp_path)
