"""What a GPU build launches, copies and connects, from the trace of tests/mock_cuda."""

from collections import Counter

import pytest
from harness import train, write_rows
from test_gpu_logic import MOCK_GPU, pytestmark  # noqa: F401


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
