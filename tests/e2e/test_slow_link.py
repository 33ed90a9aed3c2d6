"""Teams on two hosts, over a link that is slow but healthy."""

import numpy as np
import pytest
from harness import Launch, RunFolder, run, write_h5
from hosts import launch_options, two_hosts

# 3.2 MB of weights take 2.6 s, and so do as many logits.
RATE, MODEL = "10mbit", "--hidden 880,880 --steps 1 --timeout 1.5s"


@pytest.mark.parametrize(
    ("ranks", "method"),
    [
        (2, "--sync average"),
        (4, "--sync diloco --sync-every 1 --sync-delay 0"),
        (2, "--distill weights"),
        (2, "--distill logit --data wide.h5 --hidden 2 --batch-size 200"),
    ],
)
def test_a_transfer_that_outlasts_the_timeout_ends_and_flows_both_ways_at_once(ranks, method, data, tmp_path):
    write_h5(tmp_path / "wide.h5", x=np.ones((200, 2), "f4"), y=np.full((200, 4000), 0.5, "f4"))
    arguments = f"train --out run {MODEL} {method}" + ("" if "--data" in method else f" --data {data}")
    with two_hosts(RATE) as (near, far):
        with Launch(arguments, ranks, cwd=tmp_path, **launch_options(near, far, tmp_path, ranks // 2)) as launch:
            launch.wait_until(lambda: max(near.traffic()) > 2_400_000)
            slower_direction = min(near.traffic())
            launch.finish()
        assert min(near.traffic()) > 3_100_000
    assert slower_direction > 1_200_000 and RunFolder(tmp_path / "run").summary["steps"] == 1


def test_a_link_that_is_cut_during_a_transfer_still_ends_the_job(data, tmp_path):
    arguments = f"train --out run --data {data} {MODEL} --sync average"
    with (
        two_hosts(RATE) as (near, far),
        Launch(arguments, 2, cwd=tmp_path, **launch_options(near, far, tmp_path, 1)) as job,
    ):
        job.wait_until(lambda: min(near.traffic()) > 500_000)
        far.run("ip link set wire down")
        assert "rank 1 (node beta, team 1) has been silent" in job.finish(None, timeout=30).error


def test_starting_and_saving_take_few_exchanges(data, tmp_path):
    """Between two ranks, each message that rank 0 sends in turn costs at most half a round trip."""

    def messages(checkpoint_every):
        options = f"--data {data} --test-data {data} --sync average --steps 11 --checkpoint-every {checkpoint_every}"
        env = {"COUNT_MESSAGES": "1", "NODE_NAMES": "1"}
        result = run(
            f"train --out {tmp_path}/{checkpoint_every} {options} --eval-every 11", 2, fault="bad_node", env=env
        )
        return int(result.lines("other messages: 0 ")[0].split()[-1])

    one_checkpoint, eleven = messages(11), messages(1)
    assert (eleven - one_checkpoint) / 10 <= 11 and one_checkpoint <= 75
