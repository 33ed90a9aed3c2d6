"""jobs/check.sbatch under a real Slurm."""

import pytest
from harness import BUILD, EXECUTABLE, ROOT, UNIT, skip_on_gpus
from slurm_cluster import running_cluster

SCRIPT = ROOT / "jobs" / "check.sbatch"


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


def test_the_script_checks_its_ranks(slurm, tmp_path):
    job = slurm.submit("--ntasks=2", SCRIPT, "--quick", "--dir", tmp_path, env={"CODISTILL": str(EXECUTABLE)})
    assert slurm.finish(job)["JobState"] == "COMPLETED", slurm.log(job)
    assert f"codistill works on 2 {UNIT}s" in slurm.log(job)


@pytest.mark.parametrize("name", ["check_gpu", "train_gpu"])
def test_the_scripts_for_gpus_give_each_rank_several_cores(name, slurm, tmp_path):
    program = tmp_path / "codistill"
    program.write_text('#!/bin/sh\necho "$1 on $SLURM_CPUS_PER_TASK cores"\n')
    program.chmod(0o755)
    # This cluster has no GPU to ask for.
    script = tmp_path / "job"
    script.write_text((ROOT / f"jobs/{name}.sbatch").read_text().replace("#SBATCH --gpus-per-node=4\n", ""))
    job = slurm.submit(script, env={"CODISTILL": str(program)})
    assert slurm.finish(job)["JobState"] == "COMPLETED", slurm.log(job)
    assert slurm.log(job).splitlines() == [f"{name.removesuffix('_gpu')} on 4 cores"] * 4


def test_a_stopped_rank_fails_the_job_and_is_named(slurm, tmp_path):
    skip_on_gpus()
    program = tmp_path / "codistill"
    fault = f"LD_PRELOAD={BUILD}/tests/faults/bad_node.so BAD_CALL=MPI_Irecv BAD_SIZE=8560"
    fault += " BAD_AFTER=1 BAD_ACTION=stop BAD_RANK=1"
    program.write_text(f'#!/bin/sh\n{fault} exec {EXECUTABLE} "$@"\n')
    program.chmod(0o755)
    job = slurm.submit("--ntasks=2", SCRIPT, "--timeout", "2s", "--dir", tmp_path, env={"CODISTILL": str(program)})
    facts, log = slurm.finish(job), slurm.log(job)
    assert facts["JobState"] == "FAILED"
    assert "Failing probe: broadcast" in log and log.count("error: rank 1 (node ") == 1
