"""Two hosts on this machine: network namespaces with their own host names, joined by a veth pair."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from bad_node import GRACE, TIMEOUT, finish_in_time
from harness import UNIT, Launch, run, train


class Host:
    """It exists for as long as the process that holds its namespaces."""

    def __init__(self, name):
        script = f"hostname {name} && ip link set lo up && echo ready && exec cat"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.holder.stdout.readline() == b"ready\n"
        self.enter = ["nsenter", "--target", str(self.holder.pid), "--net", "--uts"]

    def run(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def pids(self):
        """A daemon here need not stay a descendant of its mpirun."""
        namespace = os.readlink(f"/proc/{self.holder.pid}/ns/net")
        assert namespace != os.readlink("/proc/self/ns/net")
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "ns/net") == namespace:
                    found.append(int(process.name))
        return found

    def close(self):
        """Ends what the test started here: a daemon that is cut off outlives its mpirun."""
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.holder.communicate()


def is_running(pid):
    with contextlib.suppress(OSError):
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


@pytest.fixture
def cluster(tmp_path):
    """The far host, and the options that start ranks 0 and 1 on "alpha" and ranks 2 and 3 on "beta"."""
    trial = subprocess.run("unshare --net --uts ip link add type veth", shell=True, capture_output=True, text=True)
    if trial.returncode != 0:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no network namespaces: {trial.stderr}")
    with contextlib.closing(Host("alpha")) as near, contextlib.closing(Host("beta")) as far:
        near.run(f"ip link add wire type veth peer name wire netns {far.holder.pid}")
        for number, host in enumerate([near, far], 1):
            host.run(f"ip address add 192.0.2.{number}/24 dev wire; ip link set wire up")
        remote_shell = tmp_path / "remote-shell"
        remote_shell.write_text(f'#!/bin/sh\nshift\nexec {" ".join(far.enter)} sh -c "$*"\n')
        remote_shell.chmod(0o755)
        (tmp_path / "hosts").write_text("alpha slots=2\nbeta slots=2\n")
        env = {
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": "wire",
            "PRTE_MCA_rmaps_default_mapping_policy": "slot",
            "OMPI_MCA_if_base_do_not_resolve": "1",
        }
        env["OMPI_MCA_plm_rsh_agent"] = env["PRTE_MCA_plm_ssh_agent"] = str(remote_shell)
        env["OMPI_MCA_orte_default_hostfile"] = env["PRTE_MCA_prte_default_hostfile"] = str(tmp_path / "hosts")
        yield far, {"prefix": near.enter, "env": env}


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
