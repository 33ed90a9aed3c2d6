"""Hosts on this machine: network namespaces with their own host names, and a link between two of them."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ADDRESSES = ("192.0.2.1", "192.0.2.2")


class Host:
    """It exists for as long as the process that holds its namespaces."""

    def __init__(self, name):
        self.name = name
        script = f"hostname {name} && ip link set lo up && echo ready && exec cat"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.holder.stdout.readline() == b"ready\n"
        self.enter = ["nsenter", "--target", str(self.holder.pid), "--net", "--uts"]

    def run(self, script):
        return subprocess.check_output([*self.enter, "sh", "-ec", script], text=True)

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

    def traffic(self):
        """The bytes that its `wire` has received and sent."""
        line = next(
            line for line in Path(f"/proc/{self.holder.pid}/net/dev").read_text().splitlines() if "wire:" in line
        )
        fields = line.split(":")[1].split()
        return int(fields[0]), int(fields[8])

    def close(self):
        """Ends what the test started here: a daemon that is cut off outlives its mpirun."""
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.holder.communicate()


@contextlib.contextmanager
def delayed_wire(near, far, seconds):
    """Not every kernel has netem, so a process carries the packets."""
    command = [*near.enter, sys.executable, "-B", Path(__file__).with_name("delay_line.py"), str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as line:
        assert line.stdout.readline() == b"ready\n"
        near.run(f"ip link set far netns {far.holder.pid}; ip link set near name wire")
        far.run("ip link set far name wire")
        try:
            yield
        finally:
            line.kill()


@contextlib.contextmanager
def two_hosts(rate=None, delay=None):
    """Yields "alpha" and "beta", joined by a `wire`. In each direction it has tc's `rate`, and `delay` seconds."""
    trial = subprocess.run("unshare --net --uts ip link add type veth", shell=True, capture_output=True, text=True)
    if trial.returncode != 0:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no network namespaces: {trial.stderr}")
    with contextlib.ExitStack() as stack:
        near, far = (stack.enter_context(contextlib.closing(Host(name))) for name in ("alpha", "beta"))
        if delay:
            stack.enter_context(delayed_wire(near, far, delay))
        else:
            near.run(f"ip link add wire type veth peer name wire netns {far.holder.pid}")
        for host, address in zip((near, far), ADDRESSES, strict=True):
            host.run(f"ip address add {address}/24 dev wire; ip link set wire up")
            if rate:
                host.run(f"tc qdisc add dev wire root tbf rate {rate} burst 64kb latency 400ms")
        # The kernel takes up to a second to report a carrier, and Open MPI 6 ignores a link without one.
        for host in (near, far):
            host.run("timeout 30 sh -c 'while ip -brief link show wire | grep -q DOWN; do sleep 0.02; done'")
        yield near, far


def launch_options(near, far, folder, slots):
    """For `Launch`: they start `slots` ranks on the near host, and the others on the far one."""
    remote_shell = folder / "remote-shell"
    remote_shell.write_text(f'#!/bin/sh\nshift\nexec {" ".join(far.enter)} sh -c "$*"\n')
    remote_shell.chmod(0o755)
    (folder / "hosts").write_text(f"{near.name} slots={slots}\n{far.name} slots={slots}\n")
    env = {
        "OMPI_MCA_btl": "self,tcp",
        "OMPI_MCA_btl_tcp_if_include": "wire",
        "PRTE_MCA_rmaps_default_mapping_policy": "slot",
        "OMPI_MCA_if_base_do_not_resolve": "1",
    }
    env["OMPI_MCA_plm_rsh_agent"] = env["PRTE_MCA_plm_ssh_agent"] = str(remote_shell)
    env["OMPI_MCA_orte_default_hostfile"] = env["PRTE_MCA_prte_default_hostfile"] = str(folder / "hosts")
    return {"prefix": near.enter, "env": env}
