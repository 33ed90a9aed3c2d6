"""A real Slurm. It has no authentication, so its nodes live in network namespaces of their own."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import MPI_ENVIRONMENT, descendants
from hosts import ADDRESSES, two_hosts
from resuming import require

# The process namespace ends the daemons and all their jobs together with this command.
ISOLATED = "unshare --pid --fork --mount-proc --kill-child"
# PMIx names a folder in TmpFS after each job. In /tmp, an earlier cluster's folder would fail a job of that number.
CONFIGURATION = """\
ClusterName=test
SlurmctldHost={controller}
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=10
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/local
TmpFS={home}/local
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/local/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillOnBadExit=1
KillWait=30
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""
START = """\
ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
slurmctld -D -c > controller.log 2>&1 &
slurmd -D > node.log 2>&1 &
echo isolated
read -r _
"""
# What is in `local` and in shared memory is the node's own.
START_NODE = """\
mount -t tmpfs none local && mount -t tmpfs none /dev/shm || exit
[ "$(hostname)" != alpha ] || slurmctld -D -c > controller.log 2>&1 &
slurmd -D > "$(hostname).log" 2>&1 &
echo isolated
read -r _
"""


class Cluster:
    def __init__(self, home, holder, env):
        self.home, self.holder, self.env = home, holder, env

    def call(self, *command, env=None, check=True):
        """Runs a command in the cluster's network."""
        enter = ["nsenter", f"--target={self.holder.pid}", "--net", "--uts"]
        done = subprocess.run(
            [*enter, *map(str, command)],
            env={**self.env, **(env or {})},
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def submit(self, *arguments, env=None):
        return self.call("sbatch", "--parsable", "--output=%j.log", *arguments, env=env).stdout.strip()

    def facts(self, job):
        words = self.call("scontrol", "show", "job", job).stdout.split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def rank_pid(self, rank):
        """Of the one job that is running."""
        for pid in descendants(self.holder.pid):
            with contextlib.suppress(OSError):
                if f"PMIX_RANK={rank}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    return pid
        raise AssertionError(f"rank {rank} is not running")

    def log(self, job):
        path = self.home / f"{job}.log"
        return path.read_text() if path.exists() else ""

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "\n".join(log.read_text() for log in self.home.glob("*.log"))
            time.sleep(0.1)

    def finish(self, job):
        """Waits for the job's end, and returns its facts. A job that was requeued need not sit out its hold."""

        def has_ended():
            facts = self.facts(job)
            state = facts["JobState"]
            if state == "PENDING" and facts["Reason"] == "BeginTime":
                # The node refuses a launch in the same second in which it has ended the job's last one.
                time.sleep(1.1)
                self.call("scontrol", "update", f"JobId={job}", "StartTime=now", check=False)
            return state not in ("PENDING", "RUNNING", "COMPLETING")

        self.wait_until(has_ended)
        return self.facts(job)


def configure(home, controller, addresses):
    """Returns the environment of Slurm's commands. `addresses` has each node's."""
    require("command -v slurmctld && command -v slurmd && command -v sbatch && command -v ip", "slurm-wlm and iproute2")
    require(f"{ISOLATED} true", "the right to make namespaces")
    for name in ("state", "local"):
        (home / name).mkdir()
    nodes = "\n".join(f"NodeName={name} NodeAddr={address} CPUs=16" for name, address in addresses.items())
    (home / "slurm.conf").write_text(CONFIGURATION.format(home=home, controller=controller, nodes=nodes))
    (home / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SBATCH", "SRUN"))}
    return env | {**MPI_ENVIRONMENT, "SLURM_CONF": str(home / "slurm.conf")}


@contextlib.contextmanager
def daemons(command, home, env):
    with subprocess.Popen(command, env=env, cwd=home, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"isolated\n"
        yield holder


def once_idle(cluster):
    cluster.wait_until(lambda: cluster.call("sinfo", "-h", "-o", "%T", check=False).stdout == "idle\n")
    if "pmix" not in cluster.call("srun", "--mpi=list").stdout:
        pytest.skip("this Slurm is built without PMIx, as in Debian sid, so it cannot start Open MPI's ranks")
    return cluster


@contextlib.contextmanager
def running_cluster(home):
    """Of one node."""
    env = configure(home, "localhost", {socket.gethostname().split(".")[0]: "127.0.0.1"})
    env["OMPI_MCA_oob_tcp_if_include"] = "lo"
    with daemons([*ISOLATED.split(), "--net", "sh", "-c", START], home, env) as holder:
        yield once_idle(Cluster(home, holder, env))


@contextlib.contextmanager
def cluster_of_two_nodes(home):
    """Yields it, and its first host. The controller runs there too."""
    env = configure(home, f"alpha({ADDRESSES[0]})", dict(zip(("alpha", "beta"), ADDRESSES, strict=True)))
    env |= {"OMPI_MCA_btl_tcp_if_include": "wire", "OMPI_MCA_if_base_do_not_resolve": "1"}
    with two_hosts() as hosts, contextlib.ExitStack() as stack:
        commands = [[*host.enter, *ISOLATED.split(), "sh", "-c", START_NODE] for host in hosts]
        holders = [stack.enter_context(daemons(command, home, env)) for command in commands]
        yield once_idle(Cluster(home, holders[0], env)), hosts[0]
