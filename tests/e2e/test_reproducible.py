"""--reproducible: the same weights and losses, bit for bit, however many ranks or threads compute them."""

import numpy as np
import pytest
from harness import RunFolder, make_rows, run, train, write_h5
from test_reference import assert_matches_pytorch

# Batches of 44 make grains of 6 rows and one of 2. The last of an epoch has 5 rows, so three grains are empty.
COMMON = "--reproducible --hidden 70,37 --batch-size 44 --steps 9 --log-every 2 --dropout 0.2 --clip-norm 0.3"
CASES = {
    "adam": "--optimizer adam --activation gelu --label-smoothing 0.1 --validation-fraction 0.2",
    "adamw-weights": "--optimizer adamw --weight-decay 0.1 --distill weights --distill-every 2 --distill-loss kl",
    "sgd-logit": "--optimizer sgd --momentum 0.9 --lr 0.1 --distill logit --temperature 2",
    "lamb-overlap": "--optimizer lamb --weight-decay 0.1 --distill weights --distill-every 2 --distill-overlap",
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    x, y = make_rows(rows=137, features=90)
    path = write_h5(tmp_path_factory.mktemp("rows") / "rows.h5", x=np.maximum(x, 0), y=y)
    return f"--data {path} --test-data {path}"


def results(folder):
    """All that a run says of its numbers."""
    losses = [{key: value for key, value in line.items() if key != "bytes_sent"} for line in folder.untimed_metrics]
    return folder.hashes, losses


@pytest.mark.parametrize("case", CASES)
def test_every_team_size_gives_the_same_bits(case, rows, tmp_path):
    teams = 2 if "--distill" in CASES[case] else 1
    options = f"{rows} {COMMON} {CASES[case]}"
    expected = results(train(tmp_path / "1", options, teams))
    for turn, size in enumerate([2, 3, 4, 8], list(CASES).index(case)):
        # Through shared memory, and through messages as between nodes.
        transport = ["auto", "mpi"][turn % 2]
        assert results(train(tmp_path / str(size), f"{options} --transport {transport}", teams * size)) == expected


def test_a_run_that_changes_its_rank_count_twice_ends_like_an_unbroken_one(rows, tmp_path):
    # Several buckets, and a number of grains that is no power of two.
    options = f"{rows} {COMMON} --hidden 601,467,50 --optimizer lamb --grains 6"
    expected = results(train(tmp_path / "unbroken", options))
    train(tmp_path / "broken", f"{options} --steps 4", 5)
    train(tmp_path / "broken", f"{options} --steps 8 --transport mpi", 3)
    assert results(train(tmp_path / "broken", options, 2)) == expected


def test_without_it_the_rank_count_shows_in_the_bits(rows, tmp_path):
    options = f"{rows} {COMMON} --reproducible=false"
    assert train(tmp_path / "1", options).hashes != train(tmp_path / "3", options, 3).hashes


def test_the_thread_count_does_not_show(rows, tmp_path):
    options = f"{rows} {COMMON} --hidden 601,467 --optimizer lamb"
    three = {"OMP_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"}
    if "3 threads" not in run(f"train --out {tmp_path}/3 {options}", env=three).stderr:
        pytest.skip("needs a Kokkos built for OpenMP")
    assert results(RunFolder(tmp_path / "3")) == results(train(tmp_path / "1", options))


def test_a_rank_without_grains_is_no_straggler(data, tmp_path):
    options = "--reproducible --batch-size 9 --hidden 300,300 --steps 1e8 --checkpoint-every 1e8 --time-limit 4s"
    assert run(f"train --data {data} --out {tmp_path} {options}", 3, expect=75).lines("warning") == []


@pytest.mark.parametrize("name", ["lamb-linear", "sgd-clipped", "logit-kl-3-teams", "weights-regression"])
def test_it_still_matches_pytorch(name, tmp_path):
    assert_matches_pytorch(name, tmp_path, 1, "--reproducible")


def test_what_it_cannot_promise_is_refused(data, tmp_path):
    command = f"train --data {data} --out {tmp_path}/run --reproducible"
    error = run(f"{command} --grains 2", 3, expect=2).error
    assert "2 grains" in error and "cannot have 3 ranks" in error and "--grains 3" in error
    assert "Drop --precision" in run(f"{command} --precision bf16", expect=2).error
    assert not (tmp_path / "run").exists()
    run(f"{command} --steps 1")
    assert "--grains was 8 and is now 4" in run(f"{command} --steps 2 --grains 4", expect=2).error
