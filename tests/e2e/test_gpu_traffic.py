"""What a GPU build launches, copies and connects, from the trace of tests/mock_cuda."""

from collections import Counter

import numpy as np
import pytest
from harness import RunFolder, train, write_rows
from images import CNN, write_images
from test_gpu_logic import MOCK_GPU, pytestmark  # noqa: F401
from texts import GPT2, write_text


def traces(folder, arguments, ranks=None):
    """Each rank's lines, split into words."""
    folder.mkdir(exist_ok=True)
    train(folder / "run", arguments, ranks, env={"MOCK_CUDA_TRACE": f"{folder}/trace"}, **MOCK_GPU)
    return [[line.split() for line in path.read_text().splitlines()] for path in sorted(folder.glob("trace.*"))]


def one_more_step(folder, arguments, ranks=None):
    """The lines that a fourth step adds on the first rank. It is in the same epoch as the third."""
    three, four = (
        Counter(map(tuple, traces(folder / str(steps), f"{arguments} --batch-size 30 --steps {steps}", ranks)[0]))
        for steps in (3, 4)
    )
    return four - three


def test_a_default_step_has_at_most_14_launches_and_no_copy(data, tmp_path):
    step = one_more_step(tmp_path, f"--data {data}")
    assert {line[0] for line in step} == {"kernel"}
    assert (step["kernel", "gemm"], step["kernel", "loss"], step["kernel", "adam"]) == (5, 1, 1)
    assert step.total() <= 14


@pytest.mark.parametrize("model", ["text", "images"])
def test_the_host_never_lets_the_device_run_dry_in_a_step(model, tmp_path):
    text, images = write_text(tmp_path / "text.txt"), write_images(tmp_path / "images.h5")
    options = f"--data {text} {GPT2}" if model == "text" else f"--data {images} {CNN}"
    three, four = (
        Counter(line[0] for line in traces(tmp_path / str(steps), f"{options} --batch-size 2 --steps {steps}")[0])
        for steps in (3, 4)
    )
    assert three["stall"] > 0, "the end of a run waits, so the trace shows such waits"
    assert "kernel" in four - three and set(four - three) <= {"kernel", "memset", "copy", "upload"}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_odd_vocabulary_gives_cublas_only_aligned_rows_and_the_cpus_result(precision, tmp_path):
    np.save(tmp_path / "tokens.npy", np.random.default_rng(0).integers(0, 1031, 400))
    options = f"--data {tmp_path}/tokens.npy --test-data {tmp_path}/tokens.npy --model gpt2 --layers 1 --width 8"
    options += f" --heads 1 --context 8 --vocabulary 1031 --batch-size 4 --steps 3 --precision {precision}"
    options += " --optimizer sgd --lr 1 --label-smoothing 0.1"
    start = train(tmp_path / "start", f"{options} --lr 0").weights()["transformer.wte.weight"]
    # With a teacher, the logits are also copied to rows without padding.
    for name, more in {"alone": "", "taught": f"--teacher {tmp_path}/start"}.items():
        lines = traces(tmp_path / name, f"{options} {more}")[0]
        assert [line for line in lines if "odd" in line] == []
        on_gpu, on_cpu = RunFolder(tmp_path / name / "run"), train(tmp_path / f"{name}-cpu", f"{options} {more}")
        found, expected = (folder.weights()["transformer.wte.weight"] for folder in (on_gpu, on_cpu))
        tolerance = 1e-4 if precision == "fp32" else 0.03
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected - start)
        assert on_gpu.metrics[-1]["test_loss"] == pytest.approx(on_cpu.metrics[-1]["test_loss"], rel=tolerance / 10)


def test_a_head_in_bfloat16_takes_2048_rows_at_once_and_adds_up_its_chunks(tmp_path):
    np.save(tmp_path / "tokens.npy", np.random.default_rng(0).integers(0, 8192, 4200))
    options = f"--data {tmp_path}/tokens.npy --model gpt2 --layers 1 --width 2 --heads 1 --context 4 --vocabulary 16385"
    options += " --batch-size 520 --steps 1 --precision bf16 --optimizer sgd --lr 1"
    # Two for the step, and two for the loss of the weights that are saved.
    assert traces(tmp_path, options)[0].count(["kernel", "loss"]) == 2 + 2
    found, expected, start = (
        folder.weights()["transformer.wte.weight"]
        for folder in (
            RunFolder(tmp_path / "run"),
            train(tmp_path / "cpu", options),
            train(tmp_path / "0", f"{options} --lr 0"),
        )
    )
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected - start)


@pytest.mark.parametrize("mode", ["--distill logit", "--distill weights --exchange-dtype bf16", "--reproducible"])
def test_nccl_and_cublas_get_buffers_at_multiples_of_16_bytes(mode, tmp_path):
    odd = write_rows(tmp_path / "odd.h5", features=7, classes=3)
    ranks = traces(tmp_path, f"--data {odd} --hidden 5,9 --batch-size 14 --steps 2 --teams 3 {mode}", 6)
    assert len(ranks) == 6
    for lines in ranks:
        assert ["ncclAllGather"] in [line[:1] for line in lines]
        assert [line for line in lines if "unaligned" in line] == []


@pytest.mark.parametrize(("frozen", "on_leaders"), [("", 1), ("--freeze layers.0", 2)])
def test_every_communicator_that_a_rank_starts_is_used(frozen, on_leaders, data, tmp_path):
    arguments = f"--data {data} --test-data {data} --hidden 4 --steps 2 --teams 3 --distill weights {frozen}"
    started = []
    for lines in traces(tmp_path, arguments, 6):
        started.append({line[1] for line in lines if line[0] == "ncclCommInitRankConfig"})
        assert started[-1] == {line[1] for line in lines if line[0].startswith("nccl") and "Init" not in line[0]}
    assert [len(communicators) for communicators in started] == [on_leaders, 1] * 3


def test_the_staged_transport_moves_a_slice_where_that_is_all_a_rank_needs(data, tmp_path):
    step = one_more_step(tmp_path, f"--data {data} --hidden 20 --transport mpi", 2)
    bucket = 4 * (12 * 20 + 20 + 20 * 4 + 4)
    moved = sorted((line[0], int(line[1])) for line in step.elements() if line[0] in ("download", "upload"))
    # Down: all gradients, and the rank's half of the weights. Up: its half of their sum, and the other half of these.
    assert moved == [("download", bucket // 2), ("download", bucket), ("upload", bucket // 2), ("upload", bucket // 2)]


def test_a_checkpoint_downloads_the_ranks_share_of_the_state_once(data, tmp_path):
    def downloaded(every):
        arguments = f"--data {data} --hidden 500 --batch-size 8 --steps 4 --checkpoint-every {every}"
        return sum(int(line[1]) for line in traces(tmp_path / str(every), arguments, 2)[0] if line[0] == "download")

    half_of_the_weights_and_moments = 3 * 4 * (12 * 500 + 500 + 500 * 4 + 4) / 2
    assert downloaded(1) - downloaded(2) == pytest.approx(2 * half_of_the_weights_and_moments, rel=0.05)
