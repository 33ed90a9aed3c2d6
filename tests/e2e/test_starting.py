"""What a node may lack when a job starts, and the one document of `check --json` however early the job fails."""

import json
import os
import socket

import pytest
from bad_node import bad
from harness import MPIRUN, Launch, open_mpi_version, run
from resuming import ONE_TEAM


def test_a_job_of_one_rank_shares_no_session_folder(tmp_path):
    # Where a job that ends could take the folder away, there is a file.
    for host in {socket.gethostname(), socket.gethostname().split(".")[0]}:
        (tmp_path / f"ompi.{host}.{os.getuid()}").touch()
    before = set(tmp_path.iterdir())
    run(f"train --out {tmp_path}/run {ONE_TEAM}", env={"TMPDIR": str(tmp_path)})
    assert set(tmp_path.iterdir()) == {*before, tmp_path / "run"}


def over_tcp(limits):
    return {"prefix": [MPIRUN, "-n", "6", "prlimit", f"--nofile={limits}"], "env": {"OMPI_MCA_btl": "tcp,self"}}


def test_too_few_descriptors_are_raised_or_named(tmp_path):
    # Enough to start MPI, but not to connect to every rank.
    few = 26 if open_mpi_version() < 5 else 22
    run(f"train --out {tmp_path}/soft {ONE_TEAM} --timeout 2s", **over_tcp(f"{few}:1000"))
    error = run(f"train --out {tmp_path}/hard {ONE_TEAM} --timeout 2s", expect=None, **over_tcp(f"{few}:{few}")).error
    assert "Raise `ulimit -n`" in error and "link" not in error


@pytest.mark.parametrize(
    ("fault", "probe"),
    [
        (bad("MPI_Init_thread", "stop", rank=0), "start"),
        (bad("MPI_Isend", "stop", rank=0), "start"),
        (bad("MPI_Isend", "stop", rank=0, after=4), "start"),
    ],
    ids=["before MPI starts", "before the first probe", "in the first probe"],
)
def test_check_prints_one_document_when_rank_0_stops_early(fault, probe, tmp_path):
    # As it is by default, mpirun wakes the stopped rank a second before it kills it.
    env = {**fault["env"], "OMPI_MCA_odls_base_sigkill_timeout": "1"}
    with Launch("check --quick --json --timeout 1s", 3, cwd=tmp_path, fault=fault["fault"], env=env) as launch:
        result = launch.finish(4)
    document = json.loads(result.stdout)
    assert (document["ok"], document["ranks"], document["failure"]["probe"]) == (False, 3, probe)
    assert document["failure"]["error"] in result.error
