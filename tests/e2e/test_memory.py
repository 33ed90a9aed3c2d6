"""What a rank allocates, and the check of it before a run."""

import re
import shutil

import numpy as np
import pytest
from harness import EXECUTABLE, ON_GPUS, Launch, RunFolder, read_weights, run, train, write_h5
from test_gpu_logic import MOCK_GPU
from test_gpu_logic import pytestmark as needs_the_mock
from test_gpu_traffic import traces
from test_inference import peak_megabytes

CLASSES = 100_000
EVERYTHING = "--precision bf16 --validation-fraction 0.1 --eval-every 1 --checkpoint-every 1 --steps 2 --batch-size 8"
SCRATCH = 32 << 20
DILOCO = "--sync diloco --sync-every 1"


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many-classes")
    x = np.random.default_rng(0).normal(size=(CLASSES, 4)).astype("f4")
    write_h5(folder / "train.h5", x=x, y=np.arange(CLASSES))
    write_h5(folder / "test.h5", x=x[:600], y=np.arange(600))
    return folder


def peak_of(arguments, folder):
    with Launch(arguments, cwd=folder) as job:
        peaks = []
        job.wait_until(lambda: peaks.append(peak_megabytes(job.process.pid)) or job.process.poll() is not None)
        job.finish()
    return max(peaks)


@pytest.mark.skipif(ON_GPUS, reason="CUDA's own libraries take more")
def test_100_000_classes_train_and_evaluate_in_150_mb(many_classes):
    options = "--data train.h5 --test-data test.h5 --task classify --hidden 4 --batch-size 8 --steps 20"
    assert 0 < peak_of(f"train --out run {options}", many_classes) < 150
    assert 0 < peak_of("eval --checkpoint run --data test.h5", many_classes) < 150


def test_10_000_categories_train_in_200_mb(tmp_path):
    rows = (f"item {i % 10_000},{i % 7},{i % 2}\n" for i in range(30_000))
    (tmp_path / "items.csv").write_text("item,size,label\n" + "".join(rows))
    arguments = "train --data items.csv --categorical item --hidden 8 --steps 20 --out"
    assert peak_of(f"{arguments} run", tmp_path) < 200 or ON_GPUS
    run(f"{arguments} in-memory --data-memory 2GB", cwd=tmp_path)
    assert RunFolder(tmp_path / "run").hashes == RunFolder(tmp_path / "in-memory").hashes


def planned_bytes(folder, arguments, ranks):
    tight = {"MOCK_CUDA_FREE_BYTES": "1000000"}
    error = run(f"train --out {folder}/refused {arguments}", ranks, expect=2, env=tight, **MOCK_GPU).error
    return 1e6 * float(re.search(r"needs about ([\d.]+) MB", error)[1])


def device_bytes(folder, arguments, ranks=None):
    """Without the scratch memory, and the trials of the kernels, which precede the measuring of the free memory."""
    lines = traces(folder, arguments, ranks)[0]
    measured = max(i for i, line in enumerate(lines) if line == ["cudaMemGetInfo"])
    assert lines[:measured].count(["cudaMalloc", str(SCRATCH)]) == 1
    freed = sum(int(line[1]) for line in lines[:measured] if line[0] == "cudaFree")
    return sum(int(line[1]) for line in lines if line[0] == "cudaMalloc") - freed - SCRATCH


@needs_the_mock
@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (None, "--hidden 700,700"),
        (None, "--hidden 9000 --activation gelu --dropout 0.1 --optimizer sgd --validation-fraction 0.1"),
        (2, "--hidden 700,700 --distill weights --distill-overlap"),
        (2, "--hidden 700,700 --reproducible"),
        (None, "--model cnn --channels 8,8 --hidden 9000 --input-shape 2,6 --layout CL"),
        (2, "--model cnn --channels 300 --hidden 400 --norm group --distill weights"),
        (2, "--hidden 700,700 --sync average"),
        (4, "--hidden 700,700 --sync diloco --sync-delay 1 --exchange-dtype bf16"),
        (2, "--hidden 700,700 --distill weights --team 1:hidden=1000,1000"),
        (2, "--hidden 700,700 --distill weights --team 0:distill-weight=0"),
        (2, "--hidden 700,700 --distill weights --precision bf16 --freeze layers.0 --recompute"),
        (None, "--hidden 300,300 --teacher {teacher} --unlabelled-data {data}"),
    ],
)
def test_the_planned_need_is_what_a_run_allocates(ranks, options, data, tmp_path):
    if "{teacher}" in options:
        train(tmp_path / "teacher", f"--data {data} --steps 1 --hidden 900,900")
    arguments = f"--data {data} --test-data {data} --steps 1 {options.format(teacher=tmp_path / 'teacher', data=data)}"
    planned = planned_bytes(tmp_path, arguments, ranks)
    assert device_bytes(tmp_path, arguments, ranks) == pytest.approx(planned, rel=0.05)


@needs_the_mock
@pytest.mark.parametrize(
    ("ranks", "options", "of_peers"), [(1, "", 0), (2, DILOCO, 0), (2, "--distill weights --distill-overlap", 0.5)]
)
def test_a_gpu_holds_four_and_a_half_copies_of_the_weights(ranks, options, of_peers, data, tmp_path):
    small, large = (
        device_bytes(
            tmp_path / str(layers), f"--data {data} --hidden {'300,' * layers}300 {EVERYTHING} {options}", ranks
        )
        for layers in (3, 9)
    )
    assert (large - small) / (6 * 301 * 300 * 4) == pytest.approx(4.5 + of_peers, abs=0.05)


@pytest.fixture
def language_model(tmp_path, monkeypatch):
    """The options of one whose head runs on 256 tokens at a time. The working folder has a `teacher` like it."""
    monkeypatch.chdir(tmp_path)
    np.save("tokens.npy", np.random.default_rng(0).integers(0, 16384, 2048 * 32 + 1))
    model = "--data tokens.npy --model gpt2 --layers 1 --width 4 --heads 1 --context 32 --vocabulary 16384 --steps 1"
    train("teacher", f"{model} --batch-size 1 --seed 1 --lr 0.5")
    return model


each_way_to_distil = pytest.mark.parametrize(
    ("ranks", "options"), [(1, "--teacher teacher"), (2, "--distill weights"), (2, "--distill logit")]
)


@needs_the_mock
@each_way_to_distil
def test_no_buffer_has_the_logits_of_all_tokens(ranks, options, language_model, tmp_path):
    logits = 2048 * 32 * 16384 * 4
    assert planned_bytes(tmp_path, f"{language_model} --batch-size 2048 {options}", ranks) < logits / 10


@each_way_to_distil
def test_a_head_in_two_chunks_learns_what_it_does_in_two_micro_batches(ranks, options, language_model):
    arguments = (
        f"{language_model} --batch-size 10 --optimizer sgd --lr 1 --distill-loss kl --distill-weight 9 {options}"
    )
    chunked, whole = train("chunked", arguments, ranks), train("whole", f"{arguments} --accumulate 2", ranks)
    assert chunked.metrics[0]["distill_loss"] == pytest.approx(whole.metrics[0]["distill_loss"], rel=1e-4)
    for name, values in whole.weights().items():
        np.testing.assert_allclose(chunked.weights()[name], values, rtol=0, atol=2e-6)


def under_ulimit(folder, megabytes, arguments, ranks=None):
    wrapper = folder / "limited"
    wrapper.write_text(f'#!/bin/sh\nulimit -v {round(megabytes * 1e6 / 1024)}\nexec {EXECUTABLE} "$@"\n')
    wrapper.chmod(0o755)
    shutil.rmtree(folder / "run", ignore_errors=True)
    return run(f"train --out {folder}/run {arguments}", ranks, expect=None, executable=wrapper)


def need_and_supply(folder, megabytes, arguments, ranks):
    """In megabytes, as the error of a run that does not fit has them."""
    sizes = re.search(
        r"about ([\d.]+) (.)B.* leaves it ([\d.]+) (.)B", under_ulimit(folder, megabytes, arguments, ranks).error
    )
    return (float(sizes[i]) * {"M": 1, "G": 1000}[sizes[i + 1]] for i in (1, 3))


@pytest.mark.skipif(ON_GPUS, reason="CUDA maps more address space than any limit")
@pytest.mark.parametrize(("ranks", "options", "copies"), [(None, "", 5.5), (2, DILOCO, 9.5)])
def test_a_run_that_just_fits_saves_without_a_snapshot(ranks, options, copies, data, tmp_path):
    arguments = f"--data {data} --hidden 3500,3500 {EVERYTHING} {options}"
    _, left = need_and_supply(tmp_path, 1000, f"{arguments} --hidden 9000,9000", ranks)
    needed, _ = need_and_supply(tmp_path, 1000 - left + 100, arguments, ranks)
    limit = 1000 - left + needed
    assert needed / (3500 * 3500 * 4e-6) == pytest.approx(copies, abs=0.4)

    below = under_ulimit(tmp_path, limit - 10, arguments, ranks)
    assert below.code == 2 and "`ulimit -v` leaves it" in below.error and not (tmp_path / "run").exists()
    above = under_ulimit(tmp_path, limit + 10, arguments, ranks)
    assert above.code == 0 and "training waits while a checkpoint is written" in above.stderr, above.stderr

    tight, roomy = RunFolder(tmp_path / "run"), train(tmp_path / "roomy", arguments, ranks)
    for name in ["checkpoints/best.h5", "checkpoints/checkpoint-000000.h5"]:
        np.testing.assert_equal(read_weights(tight.path / name), read_weights(roomy.path / name))
    assert tight.hashes == roomy.hashes
