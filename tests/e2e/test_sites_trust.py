"""What leaves a site, and what a site does with files and options that do not belong to its run."""

import json
import shutil
import signal

import numpy as np
import pytest
from data_forms import refusal
from harness import make_rows, run, write_h5, write_rows
from numpy_model import random_model, write_models
from resuming import cut_back, flip
from sites import SMALL, Sites, contents_of, read_message, with_checksum

SHORT = f"{SMALL} --sync diloco --sync-every 5 --steps 15"


def write_key(path, letter="a"):
    path.write_text(letter * 64 + "\n")
    return path


def test_no_rare_value_and_no_path_leaves_a_site(tmp_path):
    draws, data = np.random.default_rng(0), []
    for site, folder in enumerate(["plain", "ward-seven-folder"]):
        rows = [f"{draws.normal():.3f},{'ab'[i % 2]},{'xy'[i % 3 > 0]}" for i in range(60)]
        rows += ["987.125,rare-syndrome,x"] * site
        (tmp_path / folder).mkdir()
        data.append(tmp_path / folder / f"{folder}-file.csv")
        data[-1].write_text("\n".join([f"export of {folder}", "age,diagnosis,label", *rows]))
    start = write_models(data[1].parent / "start.h5", [random_model(0, (3, 8, 2))])
    sites = Sites(tmp_path, "--hidden 8 --sync average --steps 10 --validation-fraction 0.1", data=data)
    more = {0: f"--init-from {shutil.copy(start, tmp_path)}", 1: f"--init-from {start} --test-data {data[1]}"}
    north, south = sites.run_all(more={site: f"{words} --normalize standard" for site, words in more.items()})
    assert "ward-seven" in south.stderr
    outside = {**contents_of(sites.exchange), **contents_of(sites.run_of(0).path), "log": north.stderr.encode()}
    assert b"diagnosis" in outside["sites/south/outline.safetensors"]
    for name, content in outside.items():
        for secret in b"ward-seven", b"rare-syndrome", b"987.125", np.float32(987.125).tobytes():
            assert secret not in content, name
    for name, content in contents_of(sites.exchange).items():
        assert str(tmp_path).encode() not in content and b"exp_avg" not in content, name


@pytest.mark.parametrize("usual", ["0", "2020", ""])
def test_the_moments_do_not_give_away_a_value_that_one_row_has(usual, tmp_path):
    outcomes = []
    for value in "98765.5", "99999.25":
        (folder := tmp_path / value).mkdir()
        for site in range(2):
            rows = [f"{i % 7},{value if (site, i) == (1, 9) else usual},{i % 2}" for i in range(40)]
            (folder / f"{site}.csv").write_text("\n".join(["a,b,label", *rows]))
        options = "--hidden 4 --sync average --steps 2 --missing impute --normalize numbers"
        sites = Sites(folder, options, data=[folder / "0.csv", folder / "1.csv"])
        sites.run_all()
        parts = [read_message(sites.file(1, name).read_bytes())[1] for name in ("statistics", "moments")]
        outcomes.append([part["summary.json"].tobytes() for part in parts])
        scale = read_message(sites.file(1, "model").read_bytes())[1]["normalization/scale"]
        assert 2000 < scale[1] < 40000
    assert outcomes[0] == outcomes[1]


def test_a_key_hides_everything_and_changes_nothing(tmp_path):
    sites = Sites(tmp_path, SHORT)
    (tmp_path / "windows.key").write_bytes(b"\xef\xbb\xbf" + b"a" * 64 + b"\r\n")
    key = f"--exchange-key {write_key(tmp_path / 'key')}"
    sites.run_all(more={0: f"{key} --min-sites 1", 1: f"--exchange-key {tmp_path}/windows.key --min-sites 1"})
    assert sites.hashes == sites.as_one_job().hashes
    files = contents_of(sites.exchange)
    assert all(content.startswith(b"codistill sealed") and b"checksum" not in content for content in files.values())
    run(f"export --checkpoint {sites.exchange} {key} --output {tmp_path}/joint.safetensors")
    assert "--exchange-key is missing" in run(f"status {sites.exchange}", expect=2).error
    wrong = f"--exchange-key {write_key(tmp_path / 'wrong', 'b')}"
    assert "encrypted with another --exchange-key" in sites.run(1, f"{wrong} --min-sites 1", expect=2).error
    assert contents_of(sites.exchange) == files


@pytest.fixture
def finished(tmp_path):
    """Sites of which north will resume at step 4, and so read south's update for round 1 again."""

    def make(more=""):
        sites = Sites(tmp_path, f"{SHORT} --checkpoint-every 4 --keep 0 {more}")
        sites.run_all()
        hashes = sites.hashes
        cut_back(sites.run_of(0), 1)
        return sites, sites.file(1, "update-000001"), hashes

    return make


@pytest.mark.parametrize("has_key", [False, True])
def test_a_damaged_update_has_not_arrived_yet(has_key, finished, tmp_path):
    sites, update, hashes = finished(f"--exchange-key {write_key(tmp_path / 'key')}" * has_key)
    whole = update.read_bytes()
    for offset in 3, 40, len(whole) - 30:
        flip(update, offset)
        assert "south (whose file is damaged" in sites.run(0, "--site-timeout 0.1", expect=75).stderr
        update.write_bytes(whole)
    sites.run(0)
    assert sites.hashes == hashes


@pytest.mark.parametrize("has_key", [False, True])
def test_an_update_of_another_round_site_or_run_is_refused(has_key, finished, tmp_path):
    sites, update, _ = finished(f"--exchange-key {write_key(tmp_path / 'key')}" * has_key)
    (tmp_path / "other").mkdir()
    other = Sites(tmp_path / "other", sites.options)
    other.run_all()
    for source in sites.file(1, "update-000002"), sites.file(0, "update-000001"), other.file(1, "update-000001"):
        shutil.copy(source, update)
        error = sites.run(0, expect=2).error
        assert "site south for round 1" in error and "of another run, round or site" in error


def test_an_update_of_another_model_or_base_or_without_a_number_is_refused(finished):
    sites, update, _ = finished()
    whole = update.read_bytes()
    base = read_message(whole)[0]["merged_hash"].encode()
    for content, code, reason in [
        (whole[:-4], 2, "is of another model"),
        (whole.replace(base, b"0" * 16), 2, "starts from other weights"),
        (whole.replace(b'"rows":"95"', b'"rows":"-5"'), 2, "no valid number of rows"),
        (whole[:-4] + np.float32("nan").tobytes(), 5, "it is not finite"),
    ]:
        update.write_bytes(with_checksum(content))
        error = sites.run(0, expect=code).error
        assert "site south for round 1" in error and reason in error


def test_a_summary_that_does_not_fit_is_refused(finished):
    sites, _, _ = finished()
    path = sites.file(1, "statistics")
    whole = path.read_bytes()
    for old, new in [
        (b'"labels":[', b'"labels":[1,'),
        (b'"moments":[]', b'"moments":' + b"[" * 100000),
        (b"rows", b""),
    ]:
        assert old in whole
        path.write_bytes(with_checksum(whole.replace(old, new)))
        assert "the data summary of site south does not fit" in sites.run(0, expect=2).error


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("--lr 0.5", "--lr is 0.5 here, but 0.01 at site north"),
        ("--steps 16", "--steps is 16 here, but 15 at site north"),
        ("--team 1:lr=0.5", "--team 1:lr is 0.5 here, but not set at site north"),
        ("--exchange-dtype int4", "--exchange-dtype is int4 here, but f32"),
        ("--min-sites 1", "--min-sites is 1 here"),
    ],
)
def test_other_options_are_refused_by_name_and_harm_nobody(more, reason, tmp_path):
    sites = Sites(tmp_path, SHORT)
    with sites.launch(0) as north:
        north.wait_until(sites.file(0, "outline").exists)
        assert reason in sites.run(1, more, expect=2).error
        assert not sites.run_of(1).path.exists()
        sites.run(1)
        north.finish()


def test_one_site_may_state_defaults_that_do_not_adapt(tmp_path):
    sites = Sites(tmp_path, SHORT)
    sites.run_all(more={1: "--outer-lr 1 --outer-momentum 0.5 --warmup-steps 0 --share-min-rows 10"})
    assert len(set(sites.hashes)) == 1


def test_each_site_shows_its_own_optimizer(tmp_path):
    sites = Sites(tmp_path, f"{SHORT} --team 1:optimizer=sgd --team 1:lr=0.25 --team 1:schedule=linear")
    north, south = sites.run_all()
    assert "adam, lr 0.01, constant schedule" in north.stderr and "sgd, lr 0.25, linear schedule" in south.stderr


def test_a_finished_site_that_trains_again_and_stops_is_shown_as_stopped(tmp_path):
    sites = Sites(tmp_path, SHORT)
    sites.run_all()
    sites.file(1, "update-000003").unlink()
    sites.run(0, f"--out {tmp_path}/again --site-timeout 0.1", expect=75)
    north, _ = json.loads(run(f"status {sites.exchange} --json").stdout)["sites"]
    assert (north["state"], north["step"]) == ("stopped", 10)


def test_the_site_that_came_first_can_correct_its_options(tmp_path):
    sites = Sites(tmp_path, SHORT)
    sites.run(0, "--lr 0.5 --site-timeout 0.1", expect=75)
    sites.run(0, "--site-timeout 0.1", expect=75)
    sites.run_all()


def test_all_sites_can_correct_their_options_after_they_have_met(tmp_path):
    sites = Sites(tmp_path, f"{SHORT} --task classify --normalize standard")
    x, y = make_rows()
    write_h5(sites.data[1], x=x, y=np.where(np.arange(200) == 5, 777, y))
    north, south = sites.run_all(more={0: "--site-timeout 2"}, expect=None)
    assert north.code == 75 and "--classes" in south.error
    sites.options += " --classes 0,1,2,3,777 --exchange-dtype bf16"
    waited = sites.run(1, "--site-timeout 0.1", expect=75).error
    assert "north (whose file is of an earlier launch, in which it differed: --classes is" in waited
    sites.run_all()
    assert len(set(sites.hashes)) == 1


def test_other_first_weights_are_refused(tmp_path):
    sites = Sites(tmp_path, f"{SHORT} --site-timeout 1")
    starts = [write_models(tmp_path / f"start-{i}.h5", [random_model(i, (12, 24, 16, 4))]) for i in range(2)]
    results = sites.run_all(more={i: f"--init-from {path}" for i, path in enumerate(starts)}, expect=None)
    assert all(result.code in (2, 75) for result in results)
    assert any("the first weights are not the same here" in result.error for result in results)


def test_a_second_job_under_one_name_is_refused_and_the_first_goes_on(tmp_path):
    sites = Sites(tmp_path, SHORT)
    with sites.launch(0, "--site-timeout 10") as north:
        north.wait_until(sites.file(0, "outline").exists)
        assert "another job is running as site north" in sites.run(0, f"--out {tmp_path}/second", expect=2).error
        sites.run(1)
        north.finish()


def test_a_job_that_was_taken_for_dead_yields_its_name(tmp_path):
    sites = Sites(tmp_path, f"{SHORT} --site-timeout 5")
    with sites.launch(0) as first:
        first.wait_until(sites.file(0, "outline").exists)
        first.process.send_signal(signal.SIGSTOP)
        with sites.launch(0, f"--out {tmp_path}/second") as second:
            second.wait_until(sites.file(0, "launch-000002").exists)
            second.wait_until(lambda: read_message(sites.file(0, "status").read_bytes())[0]["launch"] == "2")
            first.process.send_signal(signal.SIGCONT)
            assert "another job is running as site north" in first.finish(2).error


def test_an_exchange_that_holds_another_run_is_refused(finished, tmp_path):
    sites, _, _ = finished()
    fresh = f"--out {tmp_path}/fresh"
    assert "holds another run: --seed is 1 here, but 42 there" in sites.run(0, f"{fresh} --seed 1", expect=2).error
    longer = sites.run(0, f"{fresh} --steps 20", expect=2).error
    assert "holds another run: --steps is 20 here" in longer and "To rejoin it, repeat the command" in longer
    assert "the sites agreed on 15 steps" in sites.run(0, "--steps 20", expect=2).error
    assert "holds no run" in sites.run(0, exchange=tmp_path / "empty", expect=2).error
    strangers = Sites(tmp_path, SHORT, names=["a", "b"], data=sites.data)
    assert "holds another run, with the sites north and south" in strangers.run(0, fresh, expect=2).error
    (tmp_path / "other").mkdir()
    other = Sites(tmp_path / "other", sites.options)
    other.run_all()
    assert "another run than --out does" in sites.run(0, exchange=other.exchange, expect=2).error
    write_rows(sites.data[0], rows=70, seed=9)
    assert "holds another run: this site had other --data" in sites.run(0, fresh, expect=2).error


SITE = "--exchange joint --sites a,b --site a"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (SITE, "needs --sync average, --sync diloco or --distill weights"),
        (f"{SITE} --distill logit", "needs --sync average"),
        ("--sites a,b --sync average", "need --exchange"),
        ("--exchange joint --sync average", "needs --sites with 2 to"),
        (f"{SITE} --sync average --site c", "which of a and b this is"),
        (f"{SITE} --sync average --sites a,../b", '--sites has "../b"'),
        (f"{SITE} --sync average --sites a,A", "twice"),
        (f"{SITE} --sync average --min-sites 3", "more than the 2 of --sites"),
        (f"{SITE} --sync average --teams 2", "a site is one team"),
        (f"{SITE} --sync average --team 2:lr=1", "--sites has 2 sites"),
        (f"{SITE} --sync average --exchange .", "--out lies in --exchange"),
        (f"{SITE} --sync average --exchange-key none", "is no file"),
        (f"{SITE} --distill weights --exchange-dtype int4", "so they need --sync"),
    ],
)
def test_options_that_make_no_site_are_refused(options, reason, data, tmp_path):
    assert reason in refusal(tmp_path, f"--data {data} {options}")
    assert not (tmp_path / "joint").exists()
