"""The CUDA, cuBLAS, cuDNN and NCCL back ends in a CPU build: over tests/mock_cuda, and with the real libraries."""

import json
import os
import re
import signal

import numpy as np
import pytest
from harness import BUILD, Launch, RunFolder, make_rows, run, train, write_h5, write_rows
from test_reference import CASES, assert_matches_pytorch

MOCK_GPU = {"executable": BUILD / "tests" / "mock_cuda" / "codistill_mock"}
REAL_LIBRARIES = BUILD / "tests" / "mock_cuda" / "codistill_real_libraries"
EVERYTHING = "--hidden 16 --batch-size 32 --distill weights --distill-overlap --distill-every 4 --dropout 0.1"

pytestmark = pytest.mark.skipif(
    not REAL_LIBRARIES.exists(), reason="needs a CPU build, the CUDA toolkit, cuDNN and NCCL"
)


@pytest.mark.parametrize("name", CASES)
def test_reference_case_over_nccl(name, tmp_path):
    summary = assert_matches_pytorch(name, tmp_path, 2, **MOCK_GPU).summary
    assert (summary["transport"], summary["device"]) == ("nccl", "gpu")
    assert summary["matrix_library"] == "cuBLAS 99.8.7", "the version that was loaded, not the header's"


@pytest.mark.parametrize("name", ["lamb-linear", "logit", "weights-overlap"])
def test_reference_case_staged_through_mpi(name, tmp_path):
    assert assert_matches_pytorch(name, tmp_path, 2, "--transport mpi", **MOCK_GPU).summary["transport"] == "mpi"


def test_reproducible_runs_over_nccl_give_the_same_bits(data, tmp_path):
    options = f"--data {data} --hidden 16 --batch-size 30 --steps 8 --optimizer lamb --clip-norm 0.3 --reproducible"
    alone, shared = (train(tmp_path / str(ranks), options, ranks, **MOCK_GPU) for ranks in (1, 3))
    assert shared.summary["transport"] == "nccl"
    assert shared.hashes == alone.hashes


def test_checkpoints_move_between_cpu_and_gpu(data, test_data, tmp_path):
    options = f"--data {data} --test-data {test_data} {EVERYTHING} --validation-fraction 0.2"
    unbroken = train(tmp_path / "cpu", f"{options} --steps 27", 2)
    train(tmp_path / "mixed", f"{options} --steps 9", 2)
    train(tmp_path / "mixed", f"{options} --steps 18 --evaluators 1", 5, **MOCK_GPU)
    mixed = train(tmp_path / "mixed", f"{options} --steps 27", 2)
    for team in (0, 1):
        for name, values in unbroken.weights(team).items():
            np.testing.assert_allclose(mixed.weights(team)[name], values, rtol=0, atol=1e-5)
    expected, actual = ({line["step"]: line for line in run.metrics if line["team"] == 1} for run in (unbroken, mixed))
    assert actual[15]["test_loss"] == pytest.approx(expected[15]["test_loss"], abs=1e-5)


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_data_that_does_not_fit_comes_from_the_host_with_the_same_result(dtype, tmp_path):
    x, y = make_rows(rows=20_000, features=40)
    path = write_h5(tmp_path / "large.h5", x=(x * 20 + 128).astype(dtype), y=y)
    options = f"train --data {path} --test-data {path} --hidden 8 --steps 30 --normalize standard --json"
    roomy = run(f"{options} --out {tmp_path}/roomy", **MOCK_GPU)
    tight = run(f"{options} --out {tmp_path}/tight", env={"MOCK_CUDA_FREE_BYTES": "1000000"}, **MOCK_GPU)
    assert "batches come from the host" in tight.stderr
    assert "batches come from the host" not in roomy.stderr
    for field in ("weights_hash", "test_loss"):
        assert json.loads(tight.stdout)["teams"][0][field] == json.loads(roomy.stdout)["teams"][0][field]


def test_precision_reaches_the_gemms_and_weights_stay_float32(data, tmp_path):
    options = f"--data {data} --hidden 16 --optimizer sgd --lr 0.1 --steps 5"
    weights = {
        precision: train(tmp_path / precision, f"{options} --precision {precision}", **MOCK_GPU).weights()
        for precision in ("fp32", "tf32", "bf16")
    }
    tf32, bf16 = (
        np.abs(weights[p]["layers.1.weight"] - weights["fp32"]["layers.1.weight"]).max() for p in ("tf32", "bf16")
    )
    assert 0 < tf32 < bf16 < 1e-2
    assert (weights["bf16"]["layers.1.weight"].view("u4") & 0xFFFF).any()


def cards_of(result):
    return [int(card, 16) for card in re.findall(r'"gpu": "GPU-([0-9a-f]{8})"', result.stdout)]


def test_ranks_take_the_visible_gpus_in_turn_and_may_share_one(tmp_path):
    result = run(f"check --quick --json --dir {tmp_path}", 3, env={"CUDA_VISIBLE_DEVICES": "5,2"}, **MOCK_GPU)
    assert cards_of(result) == [5, 2, 5]
    assert json.loads(result.stdout)["transport"] == "nccl"
    assert any("ranks 0 and 2 share GPU" in line for line in result.lines("warning: "))


def test_each_rank_may_see_only_its_own_gpu(tmp_path):
    wrapper = tmp_path / "gpus-per-task"
    wrapper.write_text(
        f'#!/bin/sh\nCUDA_VISIBLE_DEVICES=$((3 + OMPI_COMM_WORLD_RANK)) exec {MOCK_GPU["executable"]} "$@"\n'
    )
    wrapper.chmod(0o755)
    result = run(f"check --quick --json --dir {tmp_path}", 4, executable=wrapper)
    assert cards_of(result) == [3, 4, 5, 6]
    assert "codistill works on 4 GPUs" in result.stdout
    assert "share GPU" not in result.stderr


@pytest.mark.parametrize(
    ("call", "nth", "code", "cause"),
    [
        ("ncclCommInitRankConfig", 1, 4, "network error"),
        ("ncclAllGather", 7, 4, "network error"),
        ("cublasLtMatmul", 20, 1, "failed to launch"),
        ("cudaMallocHost", 1, 2, "out of memory"),
    ],
)
def test_an_error_names_rank_host_gpu_and_call(call, nth, code, cause, data, tmp_path):
    env = {"MOCK_CUDA_FAIL": f"{call} 1 {nth}"}
    result = run(f"train --data {data} --out {tmp_path} --hidden 8 --epochs 50", 2, code, env=env, **MOCK_GPU)
    assert re.search(rf"{call} failed on GPU 1 of node \S+ \(rank 1\): .*{cause}", result.error)


def test_a_failed_transfer_is_reported_while_the_host_waits_to_send_a_batch(tmp_path):
    large = write_rows(tmp_path / "large.h5", rows=20_000)
    env = {"MOCK_CUDA_FAIL": "ncclAllGather 1 5", "MOCK_CUDA_FREE_BYTES": "1000000"}
    result = run(f"train --data {large} --out {tmp_path}/run --hidden 8 --accumulate 8", 2, 4, env=env, **MOCK_GPU)
    assert "batches come from the host" in result.stderr
    assert "ncclAllGather failed on GPU 1" in result.error


def test_a_rank_whose_kernels_wait_for_a_stuck_peer_is_not_blamed(tmp_path):
    large = write_rows(tmp_path / "large.h5", rows=20_000)
    # In the sixth step: the first line of metrics has ended the warm-up, and the next is not due.
    env = {"MOCK_CUDA_HANG": "cublasLtMatmul 1 220", "MOCK_CUDA_FREE_BYTES": "1000000"}
    arguments = f"train --data {large} --out {tmp_path}/run --hidden 8 --accumulate 8 --log-every 4 --timeout 3s"
    error = run(arguments, 2, 4, env=env, **MOCK_GPU).error
    assert re.match(r"error: rank 1 \(.*\) has made no progress .* Rank 0 waits in .a transfer between GPUs", error)


def test_a_failed_transfer_ends_evaluators_and_check_with_its_own_message(data, tmp_path):
    arguments = f"train --data {data} --test-data {data} --out {tmp_path}/run --hidden 8 --evaluators 2"
    error = run(arguments, 3, 4, env={"MOCK_CUDA_FAIL": "ncclBroadcast 2 1"}, **MOCK_GPU).error
    assert "ncclBroadcast failed on GPU 2" in error
    error = run(f"check --quick --dir {tmp_path}", 2, 4, env={"MOCK_CUDA_FAIL": "ncclAllReduce 1 1"}, **MOCK_GPU).error
    assert 'the probe "all-reduce" failed' in error and "ncclAllReduce failed on GPU 1" in error


def test_a_failed_exchange_of_frozen_weights_between_teams_is_reported(data, tmp_path):
    arguments = f"train --data {data} --out {tmp_path} {EVERYTHING} --freeze layers.0 --steps 1000"
    error = run(arguments, 2, 4, env={"MOCK_CUDA_FAIL": "ncclSend 1 1"}, **MOCK_GPU).error
    assert "ncclSend or ncclRecv failed on GPU 1" in error


def test_an_old_nccl_is_refused_unless_it_is_not_needed(data, tmp_path):
    arguments, old = f"train --data {data} --out {tmp_path} --steps 1", {"MOCK_CUDA_NCCL_VERSION": "22105"}
    assert "NCCL 2.21.5 was loaded" in run(arguments, 2, 1, env=old, **MOCK_GPU).error
    run(f"{arguments} --transport mpi", 2, env=old, **MOCK_GPU)


def test_ranks_that_are_bound_to_one_core_get_a_warning(data, tmp_path):
    one_core = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    for command in (f"train --data {data} --out {tmp_path}/run --steps 1", f"check --quick --dir {tmp_path}"):
        assert "ranks 0 and 1 can use only one core" in run(command, 2, prefix=one_core, **MOCK_GPU).stderr
        assert ("only one core" in run(command, 2, **MOCK_GPU).stderr) == (len(os.sched_getaffinity(0)) == 1)


def test_a_network_error_names_the_rank_that_is_gone(data, tmp_path):
    env = {"MOCK_CUDA_STOP": "ncclAllGather 3 1", "MOCK_CUDA_FAIL": "ncclAllGather 1 2000"}
    never = "--log-every 1e6 --eval-every 1e6 --checkpoint-every 1e6"
    result = run(
        f"train --data {data} --out {tmp_path} --teams 2 --hidden 2 --steps 1e6 {never}", 4, 4, env=env, **MOCK_GPU
    )
    assert re.match(r"error: rank 3 \(node \S+\) stopped answering by step \d+. .* ncclAllGather failed", result.error)


def test_a_failure_while_the_peers_keep_their_communicators_open_keeps_its_message(data, tmp_path):
    wrapper = tmp_path / "short-of-memory"
    limit = '[ "$OMPI_COMM_WORLD_RANK" = 1 ] && ulimit -v 900000'
    wrapper.write_text(f'#!/bin/sh\n{limit}\nexec {MOCK_GPU["executable"]} "$@"\n')
    wrapper.chmod(0o755)
    arguments = f"train --data {data} --out {tmp_path}/run --hidden 10000,10000 --steps 1 --timeout 10s"
    result = run(arguments, 2, 2, executable=wrapper, env={"MALLOC_ARENA_MAX": "2", "OMP_NUM_THREADS": "1"})
    assert "GPU 1" in result.error and "out of memory" in result.error


def test_a_model_too_large_for_the_gpu_is_refused(data, tmp_path):
    arguments = f"train --data {data} --out {tmp_path}/run --hidden 1000,1000"
    result = run(arguments, expect=2, env={"MOCK_CUDA_FREE_BYTES": "9000000"}, **MOCK_GPU)
    assert re.search(r"GPU 0 of node \S+ has 9.0 MB free", result.error)
    assert not (tmp_path / "run").exists()


def test_signals_and_the_watchdog_work_as_over_mpi(data, tmp_path):
    arguments = f"train --data {data} --out {tmp_path} {EVERYTHING} --steps 10000000 --checkpoint-every 50 --timeout 3s"
    for number, code in ((signal.SIGUSR1, 75), (signal.SIGSTOP, 4)):
        before = RunFolder(tmp_path).checkpoints
        with Launch(arguments, 4, **MOCK_GPU) as launch:
            launch.wait_until(lambda before=before: RunFolder(tmp_path).checkpoints != before)
            os.kill(launch.rank_pids()[3], number)
            result = launch.finish(code)
    assert re.match(r"error: rank 3 \(node \S+, team 1\) has been silent", result.error)


def test_with_the_real_libraries_and_no_gpu_it_says_so_and_ckpt_still_works(data, tmp_path):
    options = {"executable": REAL_LIBRARIES, "env": {"CUDA_VISIBLE_DEVICES": ""}}
    for ranks in (None, 2):
        error = run(f"train --data {data} --out {tmp_path}/run", ranks, 1, **options).error
        assert "built for GPUs, but finds none on node" in error
        assert "CUDA_VISIBLE_DEVICES" in error and "login node" in error
    assert not (tmp_path / "run").exists()
    assert "finds none" in run(f"check --quick --dir {tmp_path}", expect=1, **options).error
    train(tmp_path / "run", f"--data {data} --steps 2")
    assert "valid" in run(f"ckpt verify {tmp_path}/run", **options).stdout
    assert run("--version", **options).stdout.startswith("codistill ")
