"""What works for the MLP works for convolutional models: resuming, teams, streaming and the rest."""

import re

import h5py
import numpy as np
import pytest
from bad_node import bad, blamed
from harness import RunFolder, run, train
from images import CNN, make_images, write_images
from numpy_model import distance
from resuming import assert_same_run

EVERYTHING = "--dropout 0.1 --augment shift=1,flip --normalize standard --validation-fraction 0.1 --log-every 3"
TEAMS = "--distill weights --distill-every 3 --distill-overlap"
SGD = "--optimizer sgd --momentum 0.9"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    return f"--data {write_images(folder / 'train.h5')} --test-data {write_images(folder / 'test.h5', seed=1)} {CNN}"


def test_a_resumed_run_has_the_same_bits_and_on_other_ranks_nearly(images, tmp_path):
    options = f"{images} {EVERYTHING} {TEAMS} {SGD}"
    unbroken = train(tmp_path / "unbroken", f"{options} --steps 20", 4)
    assert np.abs(unbroken.weights()["norms.0.running_var"] - 1).min() > 0.01
    train(tmp_path / "same", f"{options} --steps 12", 4)
    assert_same_run(train(tmp_path / "same", f"{options} --steps 20", 4), unbroken)
    train(tmp_path / "other", f"{options} --steps 7", 2)
    other = train(tmp_path / "other", f"{options} --steps 20", 6)
    for team in (0, 1):
        assert distance(other.weights(team), unbroken.weights(team)) < 1e-5


@pytest.mark.parametrize("norm", ["group", "none"])
def test_reproducible_runs_have_the_same_bits_on_any_ranks(norm, images, tmp_path):
    options = f"{images} {EVERYTHING} --norm {norm} --reproducible --clip-norm 0.5 --steps 8"
    alone = train(tmp_path / "alone", options)
    train(tmp_path / "shared", f"{options} --steps 4 --transport mpi", 3)
    assert_same_run(train(tmp_path / "shared", options, 2), alone)


def test_evaluators_get_the_running_statistics(images, tmp_path):
    options = f"{images} {TEAMS} --epochs 8 --validation-fraction 0.1"
    inline = train(tmp_path / "inline", options, 2)
    assert_same_run(train(tmp_path / "apart", f"{options} --evaluators 1", 3), inline)
    assert inline.summary["ensemble"]["test_accuracy"] > 0.9


def test_streamed_images_train_as_those_in_memory(images, tmp_path):
    options = f"{images} --augment roll=2 --no-shuffle --steps 7"
    assert "streamed" in run(f"train --out {tmp_path}/streamed {options} --data-memory 20kB", 2).stderr
    assert RunFolder(tmp_path / "streamed").hashes == train(tmp_path / "whole", options, 2).hashes


def test_a_rank_whose_running_statistics_differ_stops_the_job(images, tmp_path):
    # The sums of the second norm's six channels, with their count. No weight changes at this learning rate.
    fault = bad("MPI_Irecv", "corrupt", rank=1, size=13)
    error = run(f"train --out {tmp_path} {images} --lr 0 --steps 3", 3, expect=5, **fault).error
    assert blamed(error) == [1]


def test_standard_normalisation_goes_by_channel(images, tmp_path):
    with h5py.File(train(tmp_path, f"{images} --normalize standard --steps 1", 2).checkpoints[-1]) as file:
        offset, scale = (file[f"normalization/{name}"][:].reshape(3, -1) for name in ("offset", "scale"))
    x = make_images()[0].astype("f8")
    np.testing.assert_allclose(offset, np.repeat(x.mean((0, 2, 3))[:, None], 120, 1), rtol=1e-6)
    np.testing.assert_allclose(scale, np.repeat(x.std((0, 2, 3))[:, None], 120, 1), rtol=1e-6)


@pytest.mark.parametrize("model", [CNN, "--hidden 8"])
def test_augmentation_changes_training_rows_only(model, images, tmp_path):
    options = f"{images.removesuffix(CNN)} {model} {'--norm none' if model == CNN else ''} --lr 0 --steps 2"
    plain, augmented = (
        train(tmp_path / kind, f"{options} --augment {kind}").summary["teams"][0] for kind in ("none", "shift=3,flip")
    )
    assert augmented["train_loss"] != plain["train_loss"]
    assert augmented["test_loss"] == plain["test_loss"]


def test_the_config_of_a_run_repeats_it_and_a_resume_must_keep_the_new_options(images, tmp_path):
    options = f"{images} --kernel 2 --augment flip --betas 0.8,0.9 --decay matrices --weight-decay 0.1 --steps 3"
    first = train(tmp_path / "first", options)
    assert train(tmp_path / "again", f"--config {first.path}/config.toml").hashes == first.hashes
    changes = "--channels 4 --augment none --layout DHW --betas 0.9,0.999 --steps 4"
    error = run(f"train --out {first.path} {options} {changes}", expect=2).error
    assert set(re.findall(r"--(\S+) was", error)) == {"channels", "augment", "layout", "betas"}
