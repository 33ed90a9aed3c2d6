"""The GoogleTest harness itself: a failure on any one rank must fail the suite and be seen."""

import os
import subprocess

from harness import BUILD, MPI_ENVIRONMENT, MPIRUN


def run_probe(name):
    command = [MPIRUN, "-n", "3", BUILD / "tests" / "test_core", "--gtest_also_run_disabled_tests", "--gtest_color=no"]
    return subprocess.run(
        [*command, f"--gtest_filter=DISABLED_Harness.{name}"],
        env={**os.environ, **MPI_ENVIRONMENT},
        capture_output=True,
        text=True,
        timeout=60,
    )


def test_a_failure_on_the_last_rank_fails_the_suite_and_frees_the_ranks_that_wait_for_it():
    result = run_probe("LastRankFailsWhileOthersWait")
    assert result.returncode == 1
    assert "[ rank 2 ] DISABLED_Harness.LastRankFailsWhileOthersWait failed" in result.stderr
    assert "only the last rank says this" in result.stderr


def test_a_test_that_lacks_its_ranks_is_skipped_visibly():
    result = run_probe("NeedsManyRanks")
    assert result.returncode == 0
    assert "needs 99 ranks" in result.stdout
    assert "[  SKIPPED ] 1 test" in result.stdout
