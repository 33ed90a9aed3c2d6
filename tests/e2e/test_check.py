"""`codistill check`: on a healthy machine, and with each probe's fault planted on one rank."""

import json
import os

import pytest
from bad_node import NAMED_NODES, PIECE, TIMEOUT, bad, blamed, finish_after_strike
from harness import UNIT, Launch, cached, run

SINGLE_DEVICE = "codistill works on a single device only"


def results(report):
    outcomes = {probe["name"]: probe["result"] for probe in report["probes"]}
    if outcomes["convolution"] == "skipped":
        assert cached("CODISTILL_MATMUL") == "cblas", "any other build has a library's convolution to compare"
        del outcomes["convolution"]
    return outcomes


def test_alone_it_prints_a_table_and_a_verdict_and_leaves_nothing(tmp_path):
    result = run("check --quick", cwd=tmp_path)
    lines = result.stdout.splitlines()
    assert lines[-1] == f"codistill works on 1 {UNIT}"
    assert any("Adam step" in line and "passed" in line for line in lines)
    assert any("team exchange" in line and "needs an even number of ranks" in line for line in lines)
    assert any("matrix rate" in line and "--quick" in line for line in lines)
    assert result.stderr == ""
    assert list(tmp_path.iterdir()) == []


def test_json_has_every_probe_rank_and_figure(tmp_path):
    report = json.loads(run(f"check --json --dir {tmp_path}", 4, **NAMED_NODES).stdout)
    assert (report["ok"], report["verdict"], report["failure"]) == (True, f"codistill works on 4 {UNIT}s", None)
    assert set(results(report).values()) == {"passed"}
    stages = list(dict.fromkeys(probe["stage"] for probe in report["probes"]))
    assert stages == ["environment", "one device", "all ranks", "storage", "speed"]
    assert [rank["host"] for rank in report["environment"]] == ["node0", "node1", "node2", "node3"]
    assert all(name in report["environment"][0]["versions"] for name in ["codistill", "Kokkos", "MPI", "HDF5"])
    speed = report["speed"]
    assert len(speed["matrix_gflops"]) == 4 and min(speed["matrix_gflops"]) > 0
    assert len({tuple(link["nodes"]) for link in speed["links"]}) == 6
    assert len(speed["all_reduce"]) == 5
    for size in speed["all_reduce"]:
        assert size["bus_bytes_per_second"] == pytest.approx(1.5 * size["bytes"] / size["seconds"])
    assert list(tmp_path.iterdir()) == []


# The sizes single out one probe's call on four ranks. These two are the last pieces of 70,000 floats, and of a
# quarter of them.
OF_ALL, OF_A_QUARTER = 70_000 % PIECE, 17_500 % PIECE
FAULTS = [
    ("start", 4, "MPI_ERR_INTERN", bad("MPI_Irecv", "fail", rank=2, size=32)),
    ("linear layer", 1, "is -3", bad("gemm", "corrupt", rank=2)),
    ("Adam step", 1, "is 0.501", bad("gemm", "corrupt", rank=2, size=8)),
    ("matrix product", 1, "the gemm of", bad("gemm", "corrupt", rank=2, size=61 * 131, after=7)),
    ("send and receive", 4, "from rank 1 on node node1", bad("MPI_Irecv", "corrupt", rank=2, size=OF_ALL)),
    ("barrier", 4, "left the barrier", bad("barrier", "skip", rank=2)),
    ("broadcast", 4, "is 5.25", bad("MPI_Irecv", "corrupt", rank=2, size=OF_ALL, after=2)),
    ("all-reduce", 4, "is 18.25", bad("MPI_Irecv", "corrupt", rank=2, size=OF_A_QUARTER, after=3)),
    ("all-reduce", 4, "MPI_Irecv failed: MPI_ERR_INTERN", bad("MPI_Irecv", "fail", rank=2, size=OF_A_QUARTER)),
    ("reduce-scatter", 4, "is 10.75", bad("MPI_Reduce_local", "corrupt", rank=2, size=17500, after=3)),
    ("all-gather", 4, "from rank 0", bad("MPI_Irecv", "corrupt", rank=2, size=OF_A_QUARTER, after=9)),
    ("shutdown and restart", 4, "after the restart", bad("MPI_Irecv", "corrupt", rank=2, size=6, after=3)),
    ("data-parallel step", 4, "reduced gradient", bad("MPI_Reduce_local", "corrupt", rank=2, size=32)),
    ("team exchange", 4, "other team's logit", bad("MPI_Irecv", "corrupt", rank=2, size=256)),
    ("checkpoint", 3, "reads back differently", bad("pwrite", "corrupt", rank=2)),
]


@pytest.mark.parametrize(("probe", "code", "words", "fault"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_planted_fault_fails_its_probe_and_names_its_rank(probe, code, words, fault, tmp_path):
    result = run(f"check --quick --json --dir {tmp_path}", 4, expect=code, **fault)
    report = json.loads(result.stdout)
    failure = report["failure"]
    assert (failure["probe"], blamed(failure["error"])) == (probe, [2])
    assert words in failure["error"] and failure["error"] in result.error
    assert failure["likely_causes"] and not report["ok"] and report["exit_code"] == code
    outcomes = list(results(report).values())
    place = outcomes.index("failed")
    assert set(outcomes[:place]) <= {"passed"} and set(outcomes[place + 1 :]) == {"not run"}
    assert (report["verdict"] == SINGLE_DEVICE) == (code == 4 and probe != "start")
    assert list(tmp_path.iterdir()) == []


def test_the_text_closes_with_the_probe_the_error_and_the_causes(tmp_path):
    fault = bad("MPI_Irecv", "corrupt", rank=1, size=35_000 % PIECE, after=1)
    closing = run("check --quick", 2, expect=4, cwd=tmp_path, **fault).stdout.split("\n\n")[-1].splitlines()
    assert closing[:4] == [
        SINGLE_DEVICE,
        "  Failing probe: all-reduce",
        "  Error: rank 1 (node node1): the sum is 11.25 at element 30720, but should be 11",
        "  Likely causes:",
    ]


@pytest.mark.parametrize(
    ("probe", "code", "culprit", "fault"),
    [
        ("linear layer", 1, 1, bad("gemm", "hang", rank=1)),
        ("all-reduce", 4, 0, bad("MPI_Irecv", "hang", rank=0, size=23_334 % PIECE)),
        ("checkpoint", 4, 0, bad("pwrite", "stop", rank=0)),
    ],
    ids=["a kernel hangs", "a collective hangs", "rank 0 stops"],
)
def test_a_probe_that_does_not_return_meets_its_deadline(probe, code, culprit, fault, tmp_path):
    with Launch(f"check --quick --json --timeout {TIMEOUT}s --dir {tmp_path}", 3, **fault) as launch:
        result = finish_after_strike(launch, code)
    failure = json.loads(result.stdout)["failure"]
    assert (failure["probe"], blamed(failure["error"]), blamed(result.error)) == (probe, [culprit], [culprit])
    assert list(tmp_path.iterdir()) == []


def test_a_wrong_convolution_is_found(tmp_path):
    fault = bad("primitive", "skip", rank=1, size=3)  # A convolution has three arguments, and a reorder two.
    document = json.loads(run(f"check --quick --json --dir {tmp_path}", 2, expect=None, **fault).stdout)
    if any(probe["note"] == "this build has only the plain one" for probe in document["probes"]):
        pytest.skip("needs oneDNN")
    assert (document["exit_code"], document["failure"]["probe"], document["failure"]["ranks"]) == (
        1,
        "convolution",
        [1],
    )
    assert "the output of a 3x3 convolution in oneDNN" in document["failure"]["error"]


def test_a_missing_folder_is_a_storage_failure(tmp_path):
    result = run(f"check --quick --dir {tmp_path}/absent", 2, expect=3)
    assert f"there is no folder {tmp_path}/absent" in result.error
    assert f"codistill works on 2 {UNIT}s, but cannot keep checkpoints" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_a_slow_rank_is_named(tmp_path):
    result = run("check", 2, cwd=tmp_path, **bad("gemm", 0.05, rank=1, size=384 * 384))
    assert [blamed(line) for line in result.lines("warning: ") if "GFLOP/s" in line] == [[1]]


def test_a_slow_link_is_named(tmp_path):
    result = run("check", 3, cwd=tmp_path, **bad("MPI_Isend", 0.3, rank=2, peer=1, size=4_000_000 % PIECE))
    assert any("the link between nodes node1 and node2" in line for line in result.lines("warning: "))


def test_ranks_on_one_core_and_differing_builds_get_warnings(tmp_path):
    core = min(os.sched_getaffinity(0))
    fault = bad("MPI_Get_library_version", "corrupt", rank=1)
    del fault["env"]["NODE_NAMES"]
    result = run("check --quick", 2, cwd=tmp_path, prefix=["taskset", "-c", str(core)], **fault)
    shared, builds = result.lines("warning: ")
    assert f"ranks 0 and 1 share 1 core ({core})" in shared and "the builds differ" in builds
    assert "Other MPI" in result.lines("  rank 1: ")[0] and "Other MPI" not in result.lines("  rank 0: ")[0]


@pytest.mark.parametrize("timeout", ["soon", "0", "-3s"])
def test_a_bad_timeout_is_refused(timeout):
    assert "--timeout" in run(f"check --timeout={timeout}", expect=2).error


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(
    ("rank_variable", "size_variable", "advice"),
    [("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "srun --mpi=pmix"), ("PMI_RANK", "PMI_SIZE", "Use the mpirun of")],
    ids=["srun without PMIx", "another MPI's launcher"],
)
def test_worlds_of_one_are_refused_once(command, rank_variable, size_variable, advice, data, tmp_path):
    arguments = "check" if command == "check" else f"train --data {data} --out run"
    first, second = (
        Launch(arguments, cwd=tmp_path, env={rank_variable: rank, size_variable: "2"}) for rank in ["0", "1"]
    )
    with first, second:
        error = first.finish(2).error
        assert second.finish(2).stderr == ""
    assert "2 separate jobs of one rank" in error and advice in error
    assert list(tmp_path.iterdir()) == []
