"""Two hosts on this machine, joined by a fast link."""

import contextlib
import json
import signal
import time
from pathlib import Path

import pytest
from bad_node import GRACE, TIMEOUT, finish_in_time
from harness import UNIT, Launch, run, train
from hosts import launch_options, two_hosts


def is_running(pid):
    with contextlib.suppress(OSError):
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


@pytest.fixture
def cluster(tmp_path):
    """The far host, and the options that start ranks 0 and 1 on "alpha" and ranks 2 and 3 on "beta"."""
    with two_hosts() as (near, far):
        yield far, launch_options(near, far, tmp_path, slots=2)


def test_check_and_train_work_across_hosts_and_a_cut_link_names_the_lost_one(cluster, data, tmp_path):
    far, options = cluster
    report = json.loads(run(f"check --json --dir {tmp_path}", 4, **options).stdout)
    assert report["verdict"] == f"codistill works on 4 {UNIT}s"
    assert [rank["host"] for rank in report["environment"]] == ["alpha", "alpha", "beta", "beta"]
    assert [link["nodes"] for link in report["speed"]["links"]] == [["alpha", "beta"]]

    arguments = f"--data {data} --hidden 16 --distill logit --checkpoint-every 50"
    across = train(tmp_path / "across", f"{arguments} --steps 20", 4, **options)
    assert across.hashes == train(tmp_path / "local", f"{arguments} --steps 20", 4).hashes

    longer = f"train --out {across.path} {arguments} --steps 100000000 --timeout {TIMEOUT}s"
    with Launch(longer, 4, **options) as launch:
        launch.wait_until(lambda: len(across.checkpoints) > 1)
        ranks = launch.rank_pids(also_among=far.pids()).values()
        far.run("ip link set wire down")
        deadline = time.monotonic() + TIMEOUT + GRACE
        result = finish_in_time(launch, expect=None)
        while any(map(is_running, ranks)):
            assert time.monotonic() < deadline, "a rank outlives the job"
            time.sleep(0.01)
    # An mpirun that goes on waiting for the lost host is killed.
    assert len(ranks) == 4 and result.code in (4, -signal.SIGKILL)
    assert "rank 2 (node beta, team 1) and rank 3 (node beta, team 1) have been silent" in result.error
    assert "alpha" not in result.error and "The newest checkpoint is" in result.stderr
